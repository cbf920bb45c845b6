"""The meter on a real NVIDIA GPU: accuracy under a steady load, and how much it slows a program.

    python -m benchmarks.meter_gpu

Needs CuPy and about 80 seconds. It only reads the GPU's sensors.
"""

import random
import time
from collections import defaultdict, deque
from statistics import fmean, median, quantiles, stdev

import cupy

from synergy_ml.commands.measurement import measure
from synergy_ml.devices.discovery import find_gpu
from synergy_ml.devices.meter import metering, stop_meters

ROUNDS = 2
WINDOWS = 10
WINDOWS_S = (0.3, 0.25, 0.05)  # 300 ms is three whole steps, which flatters a plain difference
REFERENCE_S = 3.0
KERNEL_S = 0.02
STEP_S = 0.1
SOURCE = """
extern "C" __global__ void spin(float *out, int rounds) {
    float a = threadIdx.x, b = blockIdx.x;
    for (int i = 0; i < rounds; i++) { a = a * 0.999f + 0.5f; b = b * 0.998f + 0.25f; }
    if (a + b == -1.0f) *out = a;
}"""


class Load:
    """Keeps kernels queued, so that the GPU's load does not depend on what the host does."""

    def __init__(self):
        self._kernel = cupy.RawKernel(SOURCE, "spin")
        self._out = cupy.zeros(1, cupy.float32)
        self._queued = deque()
        self._rounds = 20_000
        for _ in range(4):
            self._rounds = int(self._rounds * min(KERNEL_S / self.run(1), 20)) + 1

    def _launch(self):
        self._kernel((4224,), (256,), (self._out, cupy.int32(self._rounds)))

    def run(self, kernels):
        cupy.cuda.Device().synchronize()
        start_s = time.perf_counter()
        for _ in range(kernels):
            self._launch()
        cupy.cuda.Device().synchronize()
        return time.perf_counter() - start_s

    def launch_empty(self, kernels):
        arguments = (self._out, cupy.int32(1))
        for _ in range(kernels):
            self._kernel((1,), (32,), arguments)

    def cover(self, time_s):
        while self._queued and self._queued[0].done:
            self._queued.popleft()
        while len(self._queued) * KERNEL_S < time_s * 1.2 + 0.6:
            self._launch()
            self._queued.append(cupy.cuda.Event())
            self._queued[-1].record()


def next_step(gpu):
    before_j = gpu.energy_j()
    while True:
        time_s, energy_j = time.monotonic(), gpu.energy_j()
        if energy_j != before_j:
            return time_s, energy_j


def reference_w(gpu, load):
    """From one step of the counter to another, by polling, without the meter."""
    stop_meters()
    load.cover(REFERENCE_S)
    start_s, start_j = next_step(gpu)
    time.sleep(REFERENCE_S - 0.05)
    end_s, end_j = next_step(gpu)
    return (end_j - start_j) / (end_s - start_s)


def differences_w(gpu, window_s):
    """A plain difference, and Zeus 0.16's: the same, or, with `approx_instant_energy`, the present
    power if that is zero."""
    start_s, start_j = time.monotonic(), gpu.energy_j()
    time.sleep(window_s)
    power_w, end_s, end_j = gpu.power_w(), time.monotonic(), gpu.energy_j()
    plain_w = (end_j - start_j) / (end_s - start_s)
    return {"plain difference": plain_w, "Zeus's method": plain_w or power_w}


def spin(time_s):
    end_s = time.monotonic() + time_s
    while time.monotonic() < end_s:
        pass


def pauses(load, chance):
    for _ in range(WINDOWS):
        load.cover(0.5)
        time.sleep(chance.uniform(0, 0.1))
        yield


def accuracy(gpu, load):
    chance, errors, within = random.Random(0), defaultdict(list), []
    reference_w(gpu, load)  # warms the GPU
    before_w = reference_w(gpu, load)
    for _ in range(ROUNDS):
        powers_w, blocks = defaultdict(list), []
        for window_s in WINDOWS_S:  # no meter runs, since its readings could change theirs
            for _ in pauses(load, chance):
                for name, power_w in differences_w(gpu, window_s).items():
                    powers_w[window_s, name].append(power_w)
        cases = [(window_s, "measure()", time.sleep) for window_s in WINDOWS_S]
        for window_s, name, wait in [*cases, (0.3, "measure(), Python busy", spin)]:
            for _ in pauses(load, chance):
                with measure(device=gpu.id, synchronize=False) as block:
                    wait(window_s)
                blocks.append((window_s, name, block))
        for window_s, name, block in blocks:
            powers_w[window_s, name].append(block.devices[0].mean_power_w)
        after_w = reference_w(gpu, load)
        print(f"reference: {before_w:.1f} W before, {after_w:.1f} W after", flush=True)
        true_w, before_w = fmean([before_w, after_w]), after_w
        for case, values_w in powers_w.items():
            errors[case] += [None if each is None else abs(each / true_w - 1) for each in values_w]
        within += [
            abs(block.energy_j - true_w * block.time_s) <= block.uncertainty_j
            for _, _, block in blocks
            if block.energy_j
        ]
    print(f"{'window':<8}{'method':<24}{'median':>8}{'worst':>8}  within 2%  unknown")
    for (window_s, name), all_errors in sorted(errors.items(), key=lambda case: -case[0][0]):
        known = [error for error in all_errors if error is not None]
        figures = f"{median(known):8.2%}{max(known):8.2%}" if known else " " * 16
        good = f"{sum(error <= 0.02 for error in known)}/{len(all_errors)}"
        unknown = len(all_errors) - len(known)
        print(f"{window_s * 1000:3.0f} ms  {name:<24}{figures}{good:>11}{unknown:>9}")
    print(f"inside the stated uncertainty: {sum(within)}/{len(within)}", flush=True)


def slowdown(gpu, name, program, pairs):
    ratios = []
    for pair in range(pairs):
        times_s = {}
        for metered in (True, False) if pair % 2 else (False, True):
            stop_meters()
            with metering([gpu] if metered else []):
                program()  # meanwhile, a new meter learns the counter's period
                times_s[metered] = program()
        ratios.append(times_s[True] / times_s[False] - 1)
    low, middle, high = quantiles(ratios)
    print(f"slowdown, {name}: {middle:+.2%} (quartiles {low:+.2%}, {high:+.2%})", flush=True)


def launch_slowdown(gpu, load):
    """Whole runs of empty kernels scatter by far more than 1%. But the meter is awake only around
    the counter's steps, so launches in that half of each period are counted against the other."""
    shares = {True: [], False: []}
    for metered in (True, False) * 8:
        stop_meters()
        step_s = next_step(gpu)[0]
        with metering([gpu] if metered else []):
            time.sleep(0.5)
            batches, end_s = [0, 0], time.monotonic() + 10 * STEP_S
            while (now_s := time.monotonic()) < end_s:
                batches[0.25 < (now_s - step_s) / STEP_S % 1 <= 0.75] += 1
                load.launch_empty(10)
        near, far = batches
        shares[metered].append(2 * far / (near + far) - 1)
    for metered, name in ((True, "with the meter"), (False, "control, without it")):
        error = stdev(shares[metered]) / len(shares[metered]) ** 0.5
        print(f"slowdown, empty kernels, {name}: {fmean(shares[metered]):+.2%} +/- {error:.2%}")


def costs(gpu):
    stop_meters()
    start_s = time.monotonic()
    with metering([gpu]):
        print(f"a new meter is ready after {time.monotonic() - start_s:.3f} s")
        time.sleep(0.6)
        used_s = time.process_time()
        time.sleep(2)
        print(f"the meter uses {(time.process_time() - used_s) / 2:.1%} of a core")
        start_s = time.monotonic()
        for _ in range(20):
            with measure(device=gpu.id):
                pass
        print(f"an empty block takes {(time.monotonic() - start_s) / 20 * 1000:.2f} ms")


def main():
    gpu, load = find_gpu(), Load()
    print(f"{gpu.name}; all figures are measured", flush=True)
    accuracy(gpu, load)
    slowdown(gpu, "20 ms kernels", lambda: load.run(20), pairs=4)
    launch_slowdown(gpu, load)
    costs(gpu)


if __name__ == "__main__":
    main()
