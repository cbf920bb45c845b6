"""A curve: one kernel's time and energy at every clock setting, relative to the default."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from synergy_ml.base.errors import InputError
from synergy_ml.core.settings import Setting

Floats = NDArray[np.float64]
Basis = Literal["static", "probed", "measured"]


@dataclass(frozen=True)
class TimedRun:
    """One run of a kernel. Runs that are compared must do the same amount of work."""

    setting: Setting
    time_s: float
    energy_j: float | None = None
    dram_active: float | None = None  # share of peak DRAM bandwidth, at this setting
    energy_uncertainty_j: float = 0.0  # beyond that of a sweep's long, steady runs


class ClockGrid:
    """The settings that a curve covers, in ascending order, and which of them is the default."""

    def __init__(self, settings: Iterable[Setting], default: Setting) -> None:
        self.settings = tuple(sorted({*settings, default}))
        self.default = default
        self.index = {setting: place for place, setting in enumerate(self.settings)}
        self.default_index = self.index[default]
        self.core_mhz = np.array([setting.core_mhz for setting in self.settings], dtype=float)
        self.mem_mhz = np.array([setting.mem_mhz for setting in self.settings], dtype=float)
        distance_mhz = abs(self.core_mhz - default.core_mhz) + abs(self.mem_mhz - default.mem_mhz)
        self.nearest_default_first = np.argsort(distance_mhz, kind="stable")

    def __len__(self) -> int:
        return len(self.settings)


@dataclass(frozen=True, eq=False)
class Band:
    """A ratio to the default at each setting of a grid, with its 90% interval."""

    expected: Floats
    low: Floats
    high: Floats

    @classmethod
    def exact(cls, ratios: Floats) -> "Band":
        return cls(ratios, ratios, ratios)


@dataclass(frozen=True, eq=False)
class Curve:
    grid: ClockGrid
    time: Band
    energy: Band
    basis: Basis

    @classmethod
    def measured(cls, grid: ClockGrid, time_s: Floats, energy_j: Floats) -> "Curve":
        time, energy = (values / values[grid.default_index] for values in (time_s, energy_j))
        return cls(grid, Band.exact(time), Band.exact(energy), "measured")

    def pareto_front(self) -> list[int]:
        """Indices of the settings that no other beats in both time and energy, fastest first."""
        front: list[int] = []
        energy = self.energy.expected
        for index in np.lexsort((energy, self.time.expected)):
            if not front or energy[index] < energy[front[-1]]:
                front.append(int(index))
        return front


def mixed_curve(
    curves: Sequence[Curve], times: Sequence[float] | None, energies: Sequence[float] | None
) -> Curve:
    """Of work that is made of these, on one grid. Their errors are taken to go together."""

    def mean(bands: list[Band], weights: Sequence[float] | None) -> Band:
        ends = [[band.expected, band.low, band.high] for band in bands]
        return Band(*np.average(ends, axis=0, weights=weights))

    time, energy = mean([c.time for c in curves], times), mean([c.energy for c in curves], energies)
    is_static = any(curve.basis == "static" for curve in curves)
    return Curve(curves[0].grid, time, energy, "static" if is_static else "probed")


def measured_curve(measurements: Iterable[TimedRun], default: Setting) -> Curve:
    """The curve of a kernel's own sweep. Repeats are averaged; runs with no energy are left out."""
    runs: dict[Setting, list[tuple[float, float]]] = {}
    for run in measurements:
        if run.energy_j:
            runs.setdefault(run.setting, []).append((run.time_s, run.energy_j))
    if default not in runs:
        raise InputError(
            f"No time and energy were measured at the default clock, {default} MHz. Measure it too."
        )
    grid = ClockGrid(runs, default)
    means = np.array([np.mean(runs[setting], axis=0) for setting in grid.settings])
    return Curve.measured(grid, *means.T)
