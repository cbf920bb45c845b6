"""The queue on a real GPU, which it only reads: python -m benchmarks.queue_gpu PART...

overhead  `submit` against a bare CuPy launch
step      `tuning.step()`, and what governing costs a loop that is bound by its launches
capped    the clock that is reported for a training loop at the power cap, and the true one
memory    resident memory over a million launches
energy    the mini-application's kernels against long runs of each alone
verify    `verify` of a program against itself, ten times
"""

import json
import os
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path
from statistics import median, quantiles

import numpy as np

import synergy_ml as sy
from examples import mini_app

CHECKOUT = Path(__file__).resolve().parents[1]
SAXPY = """extern "C" __global__ void saxpy(int n, float a, const float *x, float *y) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] += a * x[i];
}"""
CYCLES = """extern "C" __global__ void cycles(float *mhz) {
    unsigned long long start_ns, now_ns;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start_ns));
    long long start = clock64();
    do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now_ns));
    while (now_ns - start_ns < 40000);
    *mhz = 1e3f * (clock64() - start) / (now_ns - start_ns);
}"""


def tiny_launch():
    import cupy

    x, y = cupy.ones(256, np.float32), cupy.zeros(256, np.float32)
    return cupy.RawKernel(SAXPY, "saxpy"), (1,), (256,), (np.int32(256), np.float32(1), x, y)


def overhead(launches=20_000):
    """Timed launches and the queue's threads are inside the figure; no queue is open for `bare`."""
    import cupy

    kernel, grid, block, args = tiny_launch()
    other = cupy.RawKernel(SAXPY.replace("saxpy", "other"), "other")

    def bare_s(second):
        cupy.cuda.Device().synchronize()
        start_s = time.perf_counter()
        for _ in range(launches // 2):
            kernel(grid, block, args)
            second(grid, block, args)
        return (time.perf_counter() - start_s) / launches

    def queued_s(queue, second):
        queue.wait()
        start_s = time.perf_counter()
        for _ in range(launches // 2):
            queue.submit(kernel, grid, block, args, target="MIN_EDP")
            queue.submit(second, grid, block, args, target="MIN_EDP")
        return (time.perf_counter() - start_s) / launches

    for label, second in (("one kernel", kernel), ("two kernels in turn", other)):
        time.sleep(2)  # until an earlier queue's meter has stopped
        alone_s = median(bare_s(second) for _ in range(5))
        with sy.Queue() as queue:
            first_s = queued_s(queue, second)
            queued_s(queue, second)
            pairs = [(bare_s(second), queued_s(queue, second)) for _ in range(11)]
        low, middle, high = quantiles([queued / bare for bare, queued in pairs], n=4)
        bare_us, queued_us = (1e6 * median(side) for side in zip(*pairs, strict=True))
        row = queue.report().to_dict()["kernels"][0]
        print(
            f"{label}: bare {bare_us:.2f} us, submit {queued_us:.2f} us, ratio {middle:.2f} "
            f"(quartiles {low:.2f}, {high:.2f}); bare with no queue open {1e6 * alone_s:.2f} us; "
            f"1 launch in {row['launches'] // row['timed']} timed; "
            f"the first {launches} took {first_s * launches:.2f} s"
        )


def step(count=200_000):
    kernel, *launch = tiny_launch()

    def loop_s(call):
        start_s = time.perf_counter()
        for _ in range(count):
            call()
        return (time.perf_counter() - start_s) / count

    bare_s = median(loop_s(lambda: kernel(*launch)) for _ in range(2))
    with sy.tune(target="MIN_ENERGY", max_slowdown=0.05) as tuning:
        step_s = median(loop_s(tuning.step) for _ in range(7))
        time.sleep(0.5)
        tuned_s = median(loop_s(lambda: kernel(*launch)) for _ in range(2))
    print(
        f"step() {1e6 * step_s:.2f} us, with the governor's share; a launch {1e6 * bare_s:.2f} us "
        f"alone and {1e6 * tuned_s:.2f} us beside the governor"
    )


def capped(seconds=8):
    """The true clock is that of a kernel which counts cycles against the GPU's timer."""
    import cupy
    import torch

    layers = [torch.nn.Linear(8192, 8192, bias=False) for _ in range(4)]
    model = torch.nn.Sequential(*layers).cuda().bfloat16()
    optimizer, batch = (
        torch.optim.SGD(model.parameters(), 1e-4),
        torch.randn(8192, 8192).cuda().bfloat16(),
    )
    count_cycles, clocks_mhz, steps = (
        cupy.RawKernel(CYCLES, "cycles"),
        cupy.zeros(9999, np.float32),
        0,
    )
    model(batch).square().mean().backward()
    with sy.tune(target="MIN_ENERGY", max_slowdown=0.05) as tuning:
        end_s = time.monotonic() + seconds
        while time.monotonic() < end_s:
            loss = model(batch).square().mean()
            count_cycles((1,), (1,), (clocks_mhz[2 * steps :],))
            loss.backward()
            count_cycles((1,), (1,), (clocks_mhz[2 * steps + 1 :],))
            optimizer.step()
            loss.item()
            tuning.step()
            steps += 1
    print(tuning.report())
    print(f"counted on the GPU: {float(clocks_mhz[: 2 * steps].mean()):.0f} MHz")


def memory():
    def resident_mib():
        return (
            int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 2**20
        )

    launch, readings = tiny_launch(), []
    with sy.Queue(target="MIN_EDP") as queue:
        for _ in range(12):
            for _ in range(100_000):
                queue.submit(*launch)
            readings.append(resident_mib())
    print(f"resident MiB after each 100,000 launches: {' '.join(f'{r:.1f}' for r in readings)}")
    print(f"growth over the last million: {readings[-1] - readings[1]:+.2f} MiB")


def energy():
    import cupy

    runtime = mini_app.CupyRuntime()
    plate = mini_app.Plate(runtime, **runtime.sizes)
    with sy.Queue(target="MIN_EDP") as queue:
        for _ in range(4):
            plate.step(queue)
    print(queue.report())
    for row in queue.report().to_dict()["kernels"]:
        # Power depends on the data, so each kernel starts from that of the application's midst.
        plate = mini_app.Plate(runtime, **runtime.sizes)
        with sy.Queue() as advancing:
            plate.step(advancing)
        launch = plate.grid, (mini_app.BLOCK,), plate.arguments[row["name"]]
        count = int(2.5 * row["launches"] / row["time_s"])
        for _ in range(count // 5):
            runtime.kernels[row["name"]](*launch)
        with sy.measure(device=cupy.cuda.Device().id) as alone:
            for _ in range(count):
                runtime.kernels[row["name"]](*launch)
        in_app_j, alone_j = row["energy_j"] / row["launches"], alone.energy_j / count
        print(
            f"{row['name']:8} in the application {in_app_j:.4f} J ({row['method']}) and "
            f"{1e3 * row['time_s'] / row['launches']:.3f} ms, alone {alone_j:.4f} J and "
            f"{1e3 * alone.time_s / count:.3f} ms: energy {in_app_j / alone_j - 1:+.1%}"
        )


def verify(tries=10):
    with tempfile.TemporaryDirectory() as folder:
        program, source = f"{folder}/host", CHECKOUT / "examples/queue/cuda_host.cu"
        include = f"-I{CHECKOUT}/synergy_ml/include"
        subprocess.run(["nvcc", "-arch=native", include, source, "-o", program], check=True)
        words = [sys.executable, "-m", "synergy_ml", "verify", "--json", "--pairs", "3"]
        same = 0
        for done in range(1, tries + 1):
            output = subprocess.run([*words, "--", program, "1"], check=True, capture_output=True)
            found = json.loads(output.stdout)
            same += not found["significant"]
            changes = (
                f"{key} {found[key]['default']:.3g}, {low - 1:+.1%} to {high - 1:+.1%}"
                for key in ("time_s", "energy_j")
                for low, high in [found[key]["interval"]]
            )
            print(f"{'; '.join(changes)}; no difference in {same} of {done}")


if __name__ == "__main__":
    os.environ["SYNERGY_READ_ONLY"] = "1"
    warnings.filterwarnings("ignore", "The GPU stays untouched")
    parts = {part.__name__: part for part in (overhead, step, capped, memory, energy, verify)}
    for name in sys.argv[1:] or parts:
        parts[name]()
