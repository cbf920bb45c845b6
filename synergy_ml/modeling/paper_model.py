"""The method of Fan et al. (SC '23): regress absolute values on features and clocks; search."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from synergy_ml.core.curves import Band, Curve, Floats, TimedRun
from synergy_ml.core.features import PAPER_FEATURES, KernelFeatures
from synergy_ml.core.targets import Choice, Target, choice_at, least, pick, within_slowdown
from synergy_ml.modeling.model import Description, Estimate, Model
from synergy_ml.modeling.regressors import Regressor
from synergy_ml.tables.sweeps import OWN_EXTRACTOR

PAPER_METHODS = ("paper", "random-forest", "linear", "lasso", "svr")
_QUANTITIES = {
    "MAX_PERF": ("time",),
    "MIN_ENERGY": ("energy",),
    "MIN_EDP": ("edp",),
    "MIN_ED2P": ("ed2p",),
    "ES": ("time", "energy"),
    "PL": ("time", "energy"),
}
_LINEAR_WINS = ("MAX_PERF", "MIN_ED2P", "PL")  # in the paper's Table 2
_LEAST_RATIO = 0.01


def regressor_names(method: str, kind: str) -> list[str]:
    """Those that decide a kind of target, each as `algorithm/quantity`."""
    winner = "linear" if kind in _LINEAR_WINS else "random-forest"
    return [f"{winner if method == 'paper' else method}/{name}" for name in _QUANTITIES[kind]]


def needed_regressors(method: str) -> list[str]:
    return sorted({name for kind in _QUANTITIES for name in regressor_names(method, kind)})


def shares(features: Mapping[str, float]) -> Floats:
    """The ten classes as shares of their sum, so that counts and shares give the same."""
    counts = np.array([features.get(name, 0.0) for name in PAPER_FEATURES])
    total = counts.sum()
    # Shares that are only rounded stay as their authors wrote them.
    return counts if total == 0 or abs(total - 1) < 0.01 else np.asarray(counts / total)


def inputs(features: Mapping[str, float], core_mhz: Any, mem_mhz: Any) -> Floats:
    return np.column_stack([np.tile(shares(features), (len(core_mhz), 1)), core_mhz, mem_mhz])


@dataclass(frozen=True)
class PaperEstimate(Estimate):
    method: str = "paper"
    values: Mapping[str, Floats] = field(default_factory=dict)  # by regressor, at each setting

    def choose(self, target: Target, max_slowdown: float | None = None) -> Choice:
        grid, allowed = self.curve.grid, within_slowdown(self.curve, max_slowdown)
        first, *others = (self.values[name] for name in regressor_names(self.method, target.kind))
        index = (
            pick(target, grid, first, others[0], allowed) if others else least(first, grid, allowed)
        )
        return choice_at(self.curve, target, index)


@dataclass(frozen=True, eq=False, repr=False)
class PaperModel(Model):
    regressors: Mapping[str, Regressor]

    @property
    def source_note(self) -> str:
        note = f"Method {self.card.method} gives no intervals, so a slowdown cap has no margin."
        if self.card.extractor is None:
            return f"{note} It was trained without features, so every kernel gets the same answer."
        if self.card.extractor != OWN_EXTRACTOR:
            return (
                f"{note} It was trained on another extractor's features, which ours do not match."
            )
        return note

    def estimate(
        self,
        features: KernelFeatures | Description | None = None,
        measurements: Sequence[TimedRun] = (),
    ) -> Estimate:
        description, grid = self.describe(features), self.grid
        counts = description.values if description and self.card.extractor else {}
        rows = inputs(counts, *self.swept_mhz())
        values = {name: regressor.predict(rows) for name, regressor in self.regressors.items()}
        time, energy = (values[name] for name in regressor_names(self.card.method, "ES"))
        warnings: tuple[str, ...] = ()
        if min(time.min(), energy.min()) <= 0:
            warnings = ("the regressors predict a time or energy below zero: distrust the changes",)
        curve = Curve(grid, self._ratios(time), self._ratios(energy), "static")
        reason = "by its instruction mix" if counts else "no features: the typical kernel"
        return PaperEstimate(curve, reason, warnings, method=self.card.method, values=values)

    def _ratios(self, values: Floats) -> Band:
        at_default = values[self.grid.default_index]
        change = (values - at_default) / (abs(at_default) or 1.0)
        return Band.exact(np.clip(1 + change, _LEAST_RATIO, 1e6))

    def parameters_json(self) -> dict[str, Any]:
        return {name: regressor.to_json() for name, regressor in self.regressors.items()}
