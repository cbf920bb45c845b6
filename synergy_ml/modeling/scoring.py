"""How far a setting is from the optimum on a measured curve, and the best fixed clock."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from synergy_ml.core.curves import Band, ClockGrid, Curve, Floats
from synergy_ml.core.settings import Setting
from synergy_ml.core.stored_curves import StoredCurve, stored_setting
from synergy_ml.core.targets import EXPONENTS, Target, choose, pick

PLAIN_TARGETS = tuple(map(Target, ("MIN_ENERGY", "MIN_EDP", "MIN_ED2P")))
# The rows of Table 2 in Fan et al.
PAPER_TARGETS = (
    Target("MAX_PERF"),
    *PLAIN_TARGETS,
    *(Target(kind, percent) for kind in ("ES", "PL") for percent in (25, 50, 75)),
)


def objective(target: Target, time: Floats, energy: Floats) -> Floats:
    """What a choice is judged by: energy for ES_x, and time for PL_x."""
    of_energy, of_time = {**EXPONENTS, "ES": (1, 0), "PL": (0, 1)}[target.kind]
    return energy**of_energy * time**of_time


def distances(
    target: Target, grid: ClockGrid, time: Floats, energy: Floats, max_slowdown: float | None = None
) -> tuple[int, Floats]:
    """The optimum's index, and each setting's distance from it as a fraction. NaN is no row."""
    allowed = time <= (np.inf if max_slowdown is None else 1 + max_slowdown)
    best = pick(target, grid, time, np.nan_to_num(energy, nan=np.inf), allowed)
    values = objective(target, time, energy)
    # A setting past the cap can beat the optimum. That is a miss too.
    return best, np.abs(values / values[best] - 1)


@dataclass(frozen=True)
class FixedClocks:
    """The baseline: one clock for all kernels, the best that the training data knows."""

    best: Mapping[str, Setting]
    typical: Curve  # over the training kernels; it serves caps, and targets that `best` lacks

    @classmethod
    def fit(cls, grid: ClockGrid, time_s: Floats, energy_j: Floats) -> "FixedClocks":
        """The matrices are kernels by settings, with NaN where there is no row."""
        time, energy = _ratios(grid, time_s), _ratios(grid, energy_j)
        common = np.isnan(time).mean(axis=0) <= 0.5
        best = {}
        for target in PAPER_TARGETS:
            each = [
                distances(target, grid, *kernel)[1] for kernel in zip(time, energy, strict=True)
            ]
            best[str(target)] = grid.settings[
                np.where(common, np.nanmean(each, axis=0), np.inf).argmin()
            ]
        return cls(best, typical_curve(grid, time_s, energy_j))

    def setting(self, target: Target, max_slowdown: float | None) -> Setting:
        if max_slowdown is None and str(target) in self.best:
            return self.best[str(target)]
        return choose(self.typical, target, max_slowdown).setting

    def to_json(self) -> dict[str, Any]:
        best = {target: stored_setting(setting) for target, setting in self.best.items()}
        return {"best": best, "typical": StoredCurve.of(self.typical)}


def _ratios(grid: ClockGrid, values: Floats) -> Floats:
    return np.asarray(np.clip(values / values[:, [grid.default_index]], 0.01, 100))


def typical_curve(grid: ClockGrid, time_s: Floats, energy_j: Floats) -> Curve:
    """The mean over the rows of these matrices, and their spread."""
    time, energy = (
        Band(np.nanmean(ratios, axis=0), *np.nanquantile(ratios, [0.05, 0.95], axis=0))
        for ratios in (_ratios(grid, time_s), _ratios(grid, energy_j))
    )
    return Curve(grid, time, energy, "static")
