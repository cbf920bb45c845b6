"""The cost of the `curve` method on the V100 sweeps: its fit, its file and its predictions."""

import tempfile
import time
from dataclasses import replace
from importlib import import_module
from itertools import cycle, islice
from pathlib import Path

from public_sweeps import DEVICES, parser, read_kernels

from synergy_ml.analysis.extract import extract_features
from synergy_ml.core.curves import TimedRun
from synergy_ml.core.targets import DEFAULT_TARGET
from synergy_ml.modeling.catalog import model_for_device
from synergy_ml.modeling.model import Description
from synergy_ml.modeling.training import fit

BATCH = 10_000
EXAMPLES = Path(__file__).parent.parent / "examples/kernels.cu"


def cpu_seconds(work):
    start = time.process_time()
    result = work()
    return time.process_time() - start, result


def evidence(model, kernel, probes):
    features, runs = Description(kernel.features, kernel.extractor), []
    for _ in range(probes):
        setting = model.next_probe(features, runs)
        row = kernel.index_of(setting)
        runs.append(TimedRun(setting, kernel.time_s[row], kernel.energy_j[row]))
    return features, runs


def milliseconds_each(work, cases, count):
    batch = islice(cycle(cases), count)
    return 1000 * cpu_seconds(lambda: [work(*case) for case in batch])[0] / count


def main():
    device = DEVICES["v100"]
    training, testing = read_kernels(device, parser(__doc__, ptx=False).parse_args().data)
    for module in ("curve_fit", "paper_fit"):  # so that neither fit pays for the imports
        import_module(f"synergy_ml.modeling.{module}")
    forests = replace(device.card, method="random-forest")
    curve_s, model = cpu_seconds(lambda: fit(training, device.default, device.card))
    forest_s, _ = cpu_seconds(lambda: fit(training, device.default, forests))
    print(f"Fit: curve {curve_s:.2f} s, forests {forest_s:.1f} s: {forest_s / curve_s:.0f} times")
    with tempfile.TemporaryDirectory() as folder:
        model.save(path := Path(folder) / "model.json")
        print(f"File: {path.stat().st_size / 1000:.0f} kB for {len(model.grid)} settings")

    def curve_and_choice(features, runs):
        return model.estimate(features, runs).choose(DEFAULT_TARGET, 0.05)

    for probes in (0, 3):
        cases = [evidence(model, kernel, probes) for kernel in testing]
        each_ms = milliseconds_each(curve_and_choice, cases, BATCH)
        print(f"A curve and its choice, {probes} probes: {each_ms:.2f} ms in a batch of {BATCH:,}")
    (features,) = extract_features(EXAMPLES, kernel="saxpy", grid=1 << 18, block=256)
    each_ms = milliseconds_each(curve_and_choice, [(features, [])], BATCH // 10)
    print(f"The same from source and sizes: {each_ms:.2f} ms")
    each_ms = milliseconds_each(model_for_device, [("NVIDIA L40S",)], 50)
    print(f"Making an estimated model: {each_ms:.0f} ms")
    print(f"Picking the next probe: {milliseconds_each(model.next_probe, cases, 50):.0f} ms")


if __name__ == "__main__":
    main()
