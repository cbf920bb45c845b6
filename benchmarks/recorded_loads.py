"""Recorded sweeps as loads of the stand-in GPU, on the kinds of board that it can be."""

from dataclasses import replace

import numpy as np

from synergy_ml.tables.sweep_reader import read_sweeps
from tests.standin.loads import Board, Load

_H200_CAPPED_MHZ = 1760
_DENSE = 20  # a sweep with more clocks shows its measuring noise, which a GPU would not repeat

BOARDS = {
    "V100": (
        "v100-pcie-kernels.csv",
        Board("Tesla V100-PCIE-32GB", 135, 1380, 15, 1230, 1380, has_gpm=False),
    ),
    "A100, which states 1095 MHz": (
        "a100-apps.csv",
        Board("NVIDIA A100-SXM4-40GB", 210, 1410, 15, 1095, 1410, has_gpm=False),
    ),
    "GeForce, below its highest clock": (
        "rtx8000-kernels.csv",
        Board("NVIDIA GeForce RTX 2080 Ti", 300, 2100, 15, 2100, 1710, has_gpm=False),
    ),
    "GPU with no model": ("a100-stages.csv", Board()),
    "H200 at its power cap": ("h200-amber.csv", Board("NVIDIA H200", 345, 1980, 15, 1980, 1980)),
}

# Training jobs that were recorded by power limit.
LIMITED_BOARDS = {
    "V100 jobs": (
        "v100-pcie-limits.csv",
        Board("Tesla V100-PCIE-32GB", 135, 1380, 15, 1230, 1380, limit_w=250, has_gpm=False),
    ),
    "A40 jobs": (
        "a40-limits.csv",
        Board("NVIDIA A40", 210, 1740, 15, 1740, 1740, limit_w=300, has_gpm=False),
    ),
}


def recorded_loads(path, *, smooth=True):
    loads = []
    for kernel in read_sweeps(path).kernels:
        own = kernel.mem_mhz == kernel.mem_mhz.max()
        mhz, time_s = kernel.core_mhz[own].astype(float), kernel.time_s[own]
        power_w = kernel.energy_j[own] / time_s
        if smooth and len(mhz) > _DENSE:
            time_s, power_w = (
                np.exp(np.polynomial.Polynomial.fit(np.log(mhz), np.log(y), 5)(np.log(mhz)))
                for y in (time_s, power_w)
            )
            time_s = np.maximum.accumulate(time_s[::-1])[::-1]
        dram_active = np.nan_to_num(kernel.dram_active[own][-1], nan=0.3)
        loads.append(Load(mhz, time_s, power_w, float(dram_active), kernel.name))
    return loads


def cases(data, *, smooth=True):
    """Each kind of board, with each of its loads."""
    for kind, (table, board) in BOARDS.items():
        for load in recorded_loads(data / table, smooth=smooth):
            limit_w = int(load.at(_H200_CAPPED_MHZ)[1]) if "cap" in kind else board.limit_w
            yield kind, replace(board, limit_w=limit_w), load


def limited_cases(data):
    """The jobs that draw more than the least limit, and whose time and power are monotonic.

    No clocks were recorded. Each limit is given one that falls with the job's speed and, less
    steeply, with its power. The job's peaks at that clock are the limit.
    """
    for kind, (table, board) in LIMITED_BOARDS.items():
        for job in read_sweeps(data / table).kernels:
            limit_w, time_s, power_w = job.power_limit_w, job.time_s, job.energy_j / job.time_s
            is_monotonic = (np.diff(time_s) <= 0).all() and (np.diff(power_w) > 0).all()
            if is_monotonic and power_w[-1] > limit_w[0]:
                mhz = board.boost_mhz * time_s[-1] / time_s * (power_w / power_w[-1]) ** 0.3
                own = replace(board, least_limit_w=int(limit_w[0]), limit_w=int(limit_w[-1]))
                yield kind, own, Load(mhz, time_s, power_w, 0.3, job.name, limit_w.astype(float))
