"""Sweeps of a made-up GPU. Its laws are written apart from the model's, and differ in detail."""

import csv

import numpy as np

from synergy_ml.core.curves import TimedRun
from synergy_ml.core.settings import Setting

DEFAULT = Setting(1400, 1000)
CORES = tuple(range(600, 1401, 100))
KNEE_MHZ = 1000
COLUMNS = ["kernel", "core_mhz", "mem_mhz", "time_s", "energy_j"]


def run(memory, core_mhz, mem_mhz=1000, activity=1.0):
    """`memory` is the kernel's DRAM time over its core time, at the default."""
    core_s, memory_s = 1400 / core_mhz, memory * 1000 / mem_mhz
    time_s = max(core_s, memory_s) + 0.15 * min(core_s, memory_s)
    volts = 0.7 + 0.3 * max(0, core_mhz - KNEE_MHZ) / 400
    energy_j = (30 + 15 * volts + 0.02 * mem_mhz) * time_s + 150 * activity * volts**2 + 50 * memory
    return TimedRun(Setting(core_mhz, mem_mhz), time_s, energy_j, 0.9 * memory_s / time_s)


def rows(kernels=16, cores=CORES, mems=(1000,), noise=0.003, seed=0, features=True):
    random, table = np.random.default_rng(seed), []
    for number, memory in enumerate(np.geomspace(0.1, 2.4, kernels) * random.uniform(0.9, 1.1)):
        activity, size = random.uniform(0.6, 1.2), random.uniform(0.5, 2)
        mix = {"float_add": 40, "float_mul": 40, "int_add": 10, "gl_access": round(6 * memory, 3)}
        for core_mhz in cores:
            for mem_mhz in mems:
                measured = run(memory, core_mhz, mem_mhz, activity)
                slower, hotter = np.exp(random.normal(0, noise, 2))
                time_s, energy_j = measured.time_s * slower, measured.energy_j * slower * hotter
                cells = (f"s{seed}k{number}", core_mhz, mem_mhz, time_s * size, energy_j * size)
                row = dict(zip(COLUMNS, cells, strict=True), dram_active=measured.dram_active)
                table.append(row | (mix if features else {}))
    return table


def write(path, table, preamble=""):
    with path.open("w", newline="") as file:
        file.write(preamble)
        writer = csv.DictWriter(file, list(table[0]))
        writer.writeheader()
        writer.writerows(table)
    return path
