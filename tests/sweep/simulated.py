"""Kernels that take a known time at the stand-in GPU's present clock."""

import time

from synergy_ml.base.progress import no_progress
from synergy_ml.devices.discovery import find_gpu
from synergy_ml.sweep.rigs import gpu_facts
from synergy_ml.sweep.session import SweepOptions, SweepSession, limited_settings
from synergy_ml.sweep.workloads import Workload

WINDOW_S = 0.03


class Batch:
    def __init__(self, duration_s, end_s):
        self.duration_s, self.end_s = duration_s, end_s

    def seconds(self):
        time.sleep(max(0, self.end_s - time.monotonic()))
        return self.duration_s


class SimulatedKernel:
    def __init__(self, gpu, cycles=0.0, memory_s=0.0, on_launch=None):
        self.gpu, self.cycles, self.memory_s, self.on_launch = gpu, cycles, memory_s, on_launch
        self.free_s = 0.0

    def __call__(self, repeats):
        if self.on_launch:
            self.on_launch()
        core_mhz = min(self.gpu.locked_core_mhz or 1410, self.gpu.cap_mhz or 1410)
        if self.gpu.limit_w < 300:
            core_mhz = find_gpu(0).status().core_mhz
        duration_s = repeats * max(self.cycles / core_mhz / 1e6, self.memory_s)
        self.free_s = max(self.free_s, time.monotonic()) + duration_s
        return Batch(duration_s, self.free_s)


def two_kernels(gpu):
    return {"compute": SimulatedKernel(gpu, 141e3), "copy": SimulatedKernel(gpu, memory_s=2e-4)}


def open_session(path, kernels, device=0, **options):
    device = find_gpu(device)
    options = SweepOptions(window_s=WINDOW_S, **options)
    session = SweepSession(
        path, gpu_facts(device), device.clocks(), kernels, options, limited_settings(device)
    )
    return session, device


def run_sweep(path, kernels, progress=no_progress, **options):
    session, device = open_session(path, kernels, **options)
    session.check_clock_control(device)
    session.measure(device, lambda names: [Workload(n, kernels[n]) for n in names], progress)
    return session
