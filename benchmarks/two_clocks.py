"""Times kernels at a Hopper GPU's top clock and at about 1500 MHz, with no setting changed.

    python -m benchmarks.two_clocks RUNS.jsonl [--budget-s 170] [--table TABLE.csv]

Large matrix products hold the GPU at its power cap, so it lowers its own clock, and the clock stays
there for a short kernel between them. A one-thread kernel reads the true clock on both sides. The
products also empty the caches. Needs CuPy, PyTorch, Triton and nvcc. NVML is only read.

A line is added to RUNS.jsonl for each launch. Launches that are in it already are not repeated.
The table has their medians, as in `measured/`; with a budget of 0 it is made without a GPU.
"""

import argparse
import csv
import json
import multiprocessing
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from benchmarks.timed_launches import BUFFER_WORDS, HERE, Launch, build_launches

BATCH = 60  # launches that share one warm-up
REPEATS_AT_TOP, REPEATS_AT_CAP = 5, 11
PRODUCTS_BETWEEN, PRODUCTS_TO_WARM_UP = 12, 1300
CLOCK_READING_NS, PAUSE_NS = 40_000, 6_000_000
SENSOR_STEP_S = 0.21  # GPM's counters were seen to be renewed only every 200 ms
LONGEST_S = 0.04
# Each buffer's `Content` in timing.cu. Indices come first, out of reach of a write that overruns.
BUFFERS = {"index": 3, "start": 4, "near": 5, "in": 1, "p": 2, "q": 2} | dict.fromkeys("xzwy", 0)
GPM_METRICS = {
    "sm_active": 2,
    "occupancy": 3,
    "integer_active": 4,
    "tensor_active": 5,
    "dram_active": 10,
    "fp64_active": 11,
    "fp32_active": 12,
    "fp16_active": 13,
}
STEADY_COLUMNS = ("steady_mhz", "steady_s", "power_w", *GPM_METRICS)


class Gpu:
    """All work goes to the default stream, which CuPy and PyTorch share."""

    def __init__(self) -> None:
        import cupy
        import pynvml
        import torch

        self.cupy, self.nvml, self.torch = cupy, pynvml, torch
        pynvml.nvmlInit()
        self.name = torch.cuda.get_device_name()
        self.factors = torch.randn(3, 8192, 8192, device="cuda", dtype=torch.bfloat16).unbind()
        helpers = cupy.RawModule(code=(HERE / "timed_kernels/timing.cu").read_text())
        self.read_clock, self.fill = map(helpers.get_function, ("read_clock", "fill"))
        memory = cupy.zeros((len(BUFFERS) + 2, BUFFER_WORDS), np.uint32)
        self.buffers = {name: memory[row] for row, name in enumerate(BUFFERS, 1)}
        self.refill(BUFFERS)
        self.modules: dict = {}
        self.kernels: dict = {}

    def refill(self, names) -> None:
        for seed, (name, content) in enumerate(BUFFERS.items()):
            if name in names:
                args = self.buffers[name], np.int32(content), np.uint32(seed * BUFFER_WORDS)
                self.fill((BUFFER_WORDS // 256,), (256,), args)

    def load(self, launch: Launch) -> dict:
        """Also runs it once, so that a fault shows here."""
        if launch.ptx not in self.modules:
            cubin = str(launch.ptx.with_suffix(".cubin"))
            self.modules[launch.ptx] = self.cupy.RawModule(path=cubin)
        kernel = self.kernels[launch.name] = self.modules[launch.ptx].get_function(launch.entry)
        if launch.dynamic_shared_bytes:
            kernel.max_dynamic_shared_size_bytes = launch.dynamic_shared_bytes
        self.refill(launch.buffers)
        seconds = self.seconds(self.timed(launch))
        if seconds > LONGEST_S:
            raise RuntimeError(f"it takes {seconds:.3f} s")
        shared_bytes = kernel.shared_size_bytes + launch.dynamic_shared_bytes
        return {"registers": kernel.num_regs, "shared_bytes": shared_bytes}

    def timed(self, launch: Launch, repeats: int = 1) -> tuple:
        args = tuple(self.buffers[each] if isinstance(each, str) else each for each in launch.args)
        start, end = self.cupy.cuda.Event(), self.cupy.cuda.Event()
        start.record()
        for _ in range(repeats):
            self.kernels[launch.name](
                launch.grid, launch.block, args, shared_mem=launch.dynamic_shared_bytes
            )
        end.record()
        return start, end

    def seconds(self, events: tuple) -> float:
        events[1].synchronize()
        return self.cupy.cuda.get_elapsed_time(*events) / 1e3

    def multiply(self, times: int) -> None:
        left, right, result = self.factors
        for _ in range(times):
            self.torch.mm(left, right, out=result)

    def samples(self, launches: Sequence[Launch], *, capped: bool) -> list[list[list[float]]]:
        """Seconds, and MHz before and after. Nothing waits, so the GPU is never left idle."""
        repeats = REPEATS_AT_CAP if capped else REPEATS_AT_TOP
        mhz = self.cupy.zeros((len(launches), repeats, 2), np.float32)
        events = []
        self.multiply(PRODUCTS_TO_WARM_UP * capped)
        for row, launch in enumerate(launches):
            self.refill(launch.buffers)
            for repeat in range(repeats):
                before, after = mhz[row, repeat, :1], mhz[row, repeat, 1:]
                self.multiply(PRODUCTS_BETWEEN if capped else 1)
                if not capped:
                    self.read_clock((1,), (1,), (before, np.int32(PAUSE_NS)))
                self.read_clock((1,), (1,), (before, np.int32(CLOCK_READING_NS)))
                events.append(self.timed(launch))
                self.read_clock((1,), (1,), (after, np.int32(CLOCK_READING_NS)))
        seconds = np.reshape([self.seconds(each) for each in events], (-1, repeats, 1))
        return np.concatenate([seconds.round(9), mhz.get().astype(float).round(1)], 2).tolist()

    def counters(self, launch: Launch, launch_s: float) -> dict:
        """Over launches back to back, at whatever clock the GPU then holds."""
        nvml = self.nvml
        handle = nvml.nvmlDeviceGetHandleByPciBusId(self.cupy.cuda.Device().pci_bus_id)
        repeats = int(0.005 / max(launch_s, 1e-5)) + 1
        query = nvml.c_nvmlGpmMetricsGet_t()
        query.version, query.numMetrics = nvml.NVML_GPM_METRICS_GET_VERSION, len(GPM_METRICS)
        samples = query.sample1, query.sample2 = [nvml.nvmlGpmSampleAlloc() for _ in range(2)]
        for place, metric in enumerate(GPM_METRICS.values()):
            query.metrics[place].metricId = metric
        self.refill(launch.buffers)
        running, batches_s = self.timed(launch, repeats), []
        for sample in samples:  # a sample is up to one step old, so the load starts a step earlier
            until_s = time.perf_counter() + SENSOR_STEP_S
            while time.perf_counter() < until_s:
                earlier, running = running, self.timed(launch, repeats)
                batches_s.append(self.seconds(earlier))
            nvml.nvmlGpmSampleGet(handle, sample)
        (power,) = nvml.nvmlDeviceGetFieldValues(handle, [nvml.NVML_FI_DEV_POWER_INSTANT])
        found = {
            "steady_mhz": nvml.nvmlDeviceGetClockInfo(handle, nvml.NVML_CLOCK_SM),
            "steady_s": float(np.mean(batches_s[len(batches_s) // 2 :])) / repeats,
            "power_w": power.value.uiVal / 1e3,
        }
        nvml.nvmlGpmMetricsGet(query)
        for sample in samples:
            nvml.nvmlGpmSampleFree(sample)
        return found | {name: query.metrics[i].value / 100 for i, name in enumerate(GPM_METRICS)}


def append(path: Path, launch: Launch, found: dict) -> None:
    with path.open("a") as file:
        print(json.dumps({"name": launch.name, **found}), file=file)


def measure(launches: list[Launch], path: Path, deadline_s: float) -> None:
    """A fault spoils the CUDA context. It is recorded, and a new process goes on with the rest."""
    gpu, found = Gpu(), {}
    for launch in launches:
        try:
            found[launch.name] = {"device": gpu.name, **gpu.load(launch)}
        except Exception as error:
            append(path, launch, {"error": str(error)})
            print(f"{launch.name}: {error}", flush=True)
            gpu.cupy.cuda.Device().synchronize()
    launches = [each for each in launches if each.name in found]
    while launches and (room := int((deadline_s - time.time() - 3) / 0.4)) > 0:
        batch, launches = launches[: min(BATCH, room)], launches[min(BATCH, room) :]
        time.sleep(0.5)  # for the clock to recover
        for launch, samples in zip(batch, gpu.samples(batch, capped=False), strict=True):
            found[launch.name]["top"] = samples
            if launch.origin in ("limits", "suite"):  # `sweep` reads the suite's counters
                continue
            try:
                found[launch.name] |= gpu.counters(launch, samples[-1][0])
            except Exception as error:
                found[launch.name]["no_counters"] = repr(error)
        for launch, samples in zip(batch, gpu.samples(batch, capped=True), strict=True):
            append(path, launch, found[launch.name] | {"capped": samples})
        print(f"{len(launches)} launches left. The last: {found[batch[-1].name]}", flush=True)


def summary(run: dict) -> dict:
    """The clock at the cap varies, so each sample is moved to its median along a power law."""
    top, capped = np.array(run["top"]), np.array(run["capped"])
    top_s, top_mhz, mhz = np.median(top[:, 0]), np.median(top[:, 1:]), capped[:, 1:].mean(axis=1)
    slope = np.median(np.log(capped[:, 0] / top_s) / np.log(top_mhz / mhz))
    row = {
        "top_mhz": top_mhz,
        "top_s": top_s,
        "capped_mhz": np.median(mhz),
        "capped_s": top_s * (top_mhz / np.median(mhz)) ** slope,
    }
    steady = {key: run[key] for key in STEADY_COLUMNS if key in run}
    return {"launch": run["name"]} | {key: f"{value:.5g}" for key, value in (row | steady).items()}


def write_table(runs: Path, table: Path) -> None:
    rows = [summary(r) for r in map(json.loads, runs.read_text().splitlines()) if "capped" in r]
    with table.open("w", newline="") as file:
        columns = list(dict.fromkeys(key for row in rows for key in row))
        writer = csv.DictWriter(file, columns, lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)


def measure_all(runs: Path, deadline_s: float) -> None:
    runs.touch()
    with tempfile.TemporaryDirectory() as folder:
        launches, left = build_launches(Path(folder)), None
        while time.time() < deadline_s - 10:
            done = {json.loads(line)["name"] for line in runs.read_text().splitlines()}
            earlier, left = left, [each for each in launches if each.name not in done]
            if not left or (earlier and len(left) == len(earlier)):
                break
            print(f"{len(left)} launches in {deadline_s - time.time():.0f} s", flush=True)
            worker = multiprocessing.get_context("spawn").Process(
                target=measure, args=(left, runs, deadline_s)
            )
            worker.start()
            worker.join(deadline_s + 10 - time.time())
            worker.kill()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path)
    parser.add_argument("--budget-s", type=float, default=170, help="stop after about this long")
    parser.add_argument("--table", type=Path)
    options = parser.parse_args()
    if options.budget_s:
        measure_all(options.runs, time.time() + options.budget_s)
    if options.table:
        write_table(options.runs, options.table)


if __name__ == "__main__":
    main()
