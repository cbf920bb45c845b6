"""Our own timings on Hopper boards: the launches with their features, and models made from them."""

import tempfile
from collections import Counter
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from timed_launches import build_launches

from synergy_ml.analysis.extract import extract_features
from synergy_ml.core.features import KernelFeatures
from synergy_ml.modeling.launch_time import DeviceRates, demands
from synergy_ml.modeling.model import describe
from synergy_ml.modeling.physics import Clocks, Kernels, TimeShape
from synergy_ml.modeling.physics_fit import fit_timing
from synergy_ml.tables.sweep_reader import read_sweeps

MEASURED = Path(__file__).with_name("measured")
LONGEST_S = 0.005  # in a longer launch, the clock recovers
_SHAPE_CLOCKS = np.array([0.4, 0.5, 0.6, 0.68, 0.76, 0.88, 1.0])
_LAUNCHES_SHARE = 0.75  # of the prior; whole programs have the rest


@dataclass(frozen=True)
class Launch:
    name: str
    origin: str
    kind: str
    features: KernelFeatures

    @property
    def is_everyday(self):
        return self.origin in ("everyday", "triton")


@cache
def launches():
    """By name, as they were compiled and launched."""
    found = {}
    with tempfile.TemporaryDirectory() as folder:
        for each in build_launches(Path(folder)):
            args = {at: a.item() for at, a in enumerate(each.args) if not isinstance(a, str)}
            sizes = {"args": args, "grid": each.grid, "block": each.block}
            (features,) = extract_features(each.ptx, kernel=each.entry, **sizes)
            found[each.name] = Launch(each.name, each.origin, each.kind, features)
    return found


@cache
def timings(model):
    """The board's rows by launch. Where it was timed again, later tables fill the gaps."""
    table = pd.DataFrame(columns=["top_s"])
    for path in sorted(MEASURED.glob(f"{model}-two-clocks*.csv"), key=lambda path: path.stem):
        table = table.combine_first(pd.read_csv(path, index_col="launch"))
    return table[table.index.isin(launches()) & (table.top_s < LONGEST_S)].astype(float)


def _power_readings(model):
    """By launch: watts under steady load, and the clock that the GPU then held."""
    readings = {}
    for path in sorted(MEASURED.glob(f"{model}-default-*.csv")):
        for k in read_sweeps(path).kernels:
            readings[f"suite_{k.name}"] = k.energy_j[0] / k.time_s[0], k.achieved_core_mhz[0]
    for name, row in timings(model).iterrows():
        if row.get("power_w", 0) > 0 and row.top_s > 5e-5:  # the host keeps up with no shorter
            readings.setdefault(name, (row.power_w, row.steady_mhz))
    return {name: reading for name, reading in readings.items() if name in launches()}


def with_launches(programs, board, power, dram_w, costs, without_kind=None):
    """Adds the launches whose power was read on this board to the kernels of whole programs.

    Each has the curve that `launch_time` gives it, bent to pass through its measured point.
    """
    readings, measured = _power_readings(board.model), timings(board.model)
    chosen = [launches()[name] for name in readings if launches()[name].kind != without_kind]
    device, logs, dram_active = DeviceRates.of(board.hardware(), board.core_mhz), [], []
    for launch in chosen:
        own = demands(describe(launch.features, board.l2_mib * 2**20).values, device, costs)
        time_s = own.time_s(costs, _SHAPE_CLOCKS)
        logs.append(np.log(time_s / time_s[-1]))
        dram_active.append(own.dram * costs.dram_efficiency / time_s[-1])
        if launch.name in measured.index:
            row = measured.loc[launch.name]
            core = row.capped_mhz / row.top_mhz
            gap = np.log(row.capped_s / row.top_s) - np.interp(core, _SHAPE_CLOCKS, logs[-1])
            logs[-1] += gap * np.minimum(np.log(_SHAPE_CLOCKS) / np.log(core), 1)
    dram_active, clocks = np.array(dram_active), Clocks(_SHAPE_CLOCKS, np.ones(len(_SHAPE_CLOCKS)))
    timing, _ = fit_timing(np.array(logs), dram_active, clocks)
    power_w, held_mhz = np.array([readings[each.name] for each in chosen]).T
    held = Clocks(held_mhz[:, None] / board.core_mhz, np.ones(1))
    work_w = ((power_w[:, None] - power.background_w(held)) * timing.time_ratio(held))[:, 0]
    memory_w = np.clip(dram_w * dram_active, 0, np.maximum(work_w, 0))
    core_w = np.maximum(work_w - memory_w, 0) / power.voltage(held.core)[:, 0] ** 2
    kinds = Counter(each.kind for each in chosen)
    weight = np.array([kinds[each.kind] ** -0.5 * (1 + 2 * each.is_everyday) for each in chosen])
    weight *= _LAUNCHES_SHARE / weight.sum()
    programs = replace(programs, weight=programs.weight * (1 - _LAUNCHES_SHARE))
    return Kernels(
        TimeShape(*map(np.concatenate, zip(programs.timing, timing, strict=True))),
        np.r_[programs.core_w, core_w],
        np.r_[programs.memory_w, memory_w],
        np.r_[programs.dram_active, dram_active],
        np.zeros((len(programs) + len(chosen), 0)),
        np.r_[programs.weight, weight],
    )
