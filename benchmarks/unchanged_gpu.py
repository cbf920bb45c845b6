"""What `run --target` and `profile` cost and see on a real NVIDIA GPU. It changes no setting.

    python -m benchmarks.unchanged_gpu [cost] [kernels] [counters] [memory] [--rounds N]

It needs nvcc, PyTorch and Triton.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

import numpy as np

from synergy_ml.analysis.ptx.demangle import readable
from synergy_ml.devices.discovery import find_gpu

PROGRAMS = Path(__file__).parent / "unchanged"
SYNERGY = [sys.executable, "-m", "synergy_ml"]
RUN = [*SYNERGY, "run", "--target", "MIN_ENERGY", "--max-slowdown", "5%", "--"]
TORCH = [sys.executable, str(PROGRAMS / "torch_loops.py")]
TORCH_LOOPS = ["training", "graph", "launch_bound", "triton_kernel"]


def _lines(command):
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{command} failed:\n{done.stderr[-3000:]}")
    return [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]


def _profiled(command, folder):
    lines = _lines([*SYNERGY, "profile", "-o", str(folder / "profile.json"), "--", *command])
    return lines, json.loads((folder / "profile.json").read_text())


def cost(static, folder, rounds):
    """The time of a step, in runs that alternate."""
    ways = {"bare": [], "run --target": RUN, "profile": [*SYNERGY, "profile", "--"]}
    times_s = defaultdict(lambda: defaultdict(list))
    for command in ([static, "iterate", "copy", "tiny"], [*TORCH, *TORCH_LOOPS]):
        for turn in range(rounds):
            for way in list(ways)[:: -1 if turn % 2 else 1]:
                for line in _lines([*ways[way], *command]):
                    times_s[line["loop"]][way].append(line["step_s"])
    for loop, own in times_s.items():
        bare_s = median(own["bare"])
        spread = np.ptp(own["bare"]) / bare_s
        ratios = ", ".join(f"{way} {median(own[way]) / bare_s - 1:+.1%}" for way in list(ways)[1:])
        print(f"{loop}: {1e6 * bare_s:.1f} us a step (bare runs span {spread:.1%}); {ratios}")


def kernels(static, folder, rounds):
    """A profile's counts and times, against CUDA events and torch.profiler in a bare run."""
    command = [static, "iterate", "copy", "tiny"]
    found = {each["name"]: each for each in _profiled(command, folder)[1]["kernels"]}
    for line in _lines(command):
        ((name, (launches, launch_s)),) = line["kernels"].items()
        own = found[name]
        print(
            f"{name}: {own['launches']} launches of {launches}; "
            f"{own['time_s'] / own['launches'] / launch_s - 1:+.1%} against events; "
            f"counted from PTX: {own['counted']}; {own['reason']}"
        )
    for loop in TORCH_LOOPS[:2] + TORCH_LOOPS[3:]:
        (line,) = _lines([*TORCH, loop, "profiler"])
        seen = _profiled([*TORCH, loop], folder)[1]["kernels"]
        found = {readable(each["entry"]): each for each in seen}
        steps = line["steps"] * 5 // 4 + (loop == "graph")
        top = sorted(line["a_step"].items(), key=lambda item: -item[1][0] * item[1][1])
        pairs = [(found[name], *theirs) for name, theirs in top if name in found][:5]
        exact = sum(own["launches"] == round(count * steps) for own, count, _ in pairs)
        errors = [
            f"{own['time_s'] / own['launches'] / mean_s - 1:+.1%}" for own, _, mean_s in pairs
        ]
        print(
            f"{loop}: of its top {len(pairs)} kernels, {exact} counted exactly; times against "
            f"torch.profiler {', '.join(errors)}; first from PTX: {seen[0]['counted']}"
        )
    for name, way in (("run --target", RUN), ("profile", [*SYNERGY, "profile", "--"])):
        lines = _lines([*way, *TORCH, "training", "graph", "profiler"])
        counts = [sum(count for count, _ in line["a_step"].values()) for line in lines]
        print(f"torch.profiler inside {name}: {counts} GPU events a step")


def counters(static, folder, rounds):
    """Steps for each unit of DRAM activity, in windows of 5 s with and without pauses."""
    import torch

    from benchmarks.unchanged.torch_loops import LOOPS

    reader, readings = find_gpu(0).activity_counters(), [(time.monotonic(), 0.0)]

    def keep_reading():
        while True:
            time.sleep(reader.every_s)
            usage, now_s, (then_s, total) = reader.read(), time.monotonic(), readings[-1]
            readings.append((now_s, total + usage.dram_active * (now_s - then_s)))

    threading.Thread(target=keep_reading, daemon=True).start()
    for name, make in LOOPS.items():
        (step, usual_steps), windows = make(), []
        for pause_share, seconds in ((0, 1.5), (0, 5), (0.05, 5), (0.3, 5), (0.3, 0.5)):
            start_s, steps = time.monotonic(), 0
            while (began_s := time.monotonic()) < start_s + seconds:
                for _ in range(usual_steps // 50):
                    step()
                torch.cuda.synchronize()
                steps += usual_steps // 50
                time.sleep(pause_share * (time.monotonic() - began_s))
            windows.append((start_s, time.monotonic(), steps))
        times_s, totals = np.array(readings).T
        each = [np.ptp(np.interp(edges, times_s, totals)) / steps for *edges, steps in windows[1:4]]
        print(
            f"{name}: progress by {type(reader).__name__} over the true rate, with pauses of 5% "
            f"{each[1] / each[0] - 1:+.1%}, and of 30% {each[2] / each[0] - 1:+.1%}"
        )


def memory(static, folder, rounds):
    lines, profile = _profiled([static, "flood"], folder)
    print(*(lines[at] for at in (0, 1, 4, -1)), sep="\n")
    print(f"profile counted {profile['kernels'][0]['launches']:,} launches. {profile['notes']}")


def main():
    parts = {each.__name__: each for each in (cost, kernels, counters, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--rounds", type=int, default=4)
    arguments = parser.parse_args()
    os.environ["SYNERGY_READ_ONLY"] = "1"
    print(f"Measured on {find_gpu(0).name}.")
    with tempfile.TemporaryDirectory() as name:
        static = str(Path(name) / "static")
        build = ["nvcc", "-O2", "-cudart=static", str(PROGRAMS / "static.cu"), "-o", static]
        subprocess.run(build, check=True)
        for part in arguments.parts:
            parts[part](static, Path(name), arguments.rounds)


if __name__ == "__main__":
    main()
