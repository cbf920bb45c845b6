"""From static features to weights over the population of possible kernels."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from synergy_ml.core.curves import Floats
from synergy_ml.core.features import PAPER_FEATURES
from synergy_ml.modeling.paper_model import shares
from synergy_ml.modeling.physics import Clocks, TimeShape
from synergy_ml.modeling.regressors import Forest

INPUTS = len(PAPER_FEATURES) + 2
_ROOFLINE_OVERLAP = 2.0
_UNFAMILIAR_SCATTER = 0.4
_UNFAMILIAR_SHARE = 0.25  # of all instructions, beyond what any training kernel had
_EDGES = (0.04, 0.12, 0.2, 0.3, 0.4, 0.48, 0.55, 0.62, 0.68, 0.74, 0.8, 0.86, 0.92, 0.96)
_CENTRES = np.convolve([0, *_EDGES, 1], [0.5, 0.5], "valid")
_OUTLIER_SHARE = 0.04  # the weight that stays with kernels whatever the features say


@dataclass(frozen=True)
class Belief:
    """The chance of each range of memory shares, and a normal distribution of log power."""

    chances: Floats
    log_power: float = 0.0
    power_scatter: float = math.inf
    unfamiliar: bool = False
    outlier_share: float = _OUTLIER_SHARE


def normal_chances(memory_share: float, scatter: float) -> Floats:
    scale = scatter * math.sqrt(2)
    return np.diff([0, *((1 + math.erf((edge - memory_share) / scale)) / 2 for edge in _EDGES), 1])


def drawn_chances(memory_shares: Floats, weight: Floats) -> Floats:
    """Each draw is split between the two nearest ranges, so that the mean does not jump."""
    ranges = np.arange(len(_CENTRES))
    places = np.interp(memory_shares, _CENTRES, ranges)
    return np.asarray(np.maximum(1 - np.abs(places - ranges[:, None]), 0) @ weight)


def roofline_share(balance: float, clocks: Clocks) -> float:
    return _shares(np.array([balance]), clocks)[0]


def _shares(balances: Floats, clocks: Clocks) -> list[float]:
    timing = TimeShape(balances, np.array([_ROOFLINE_OVERLAP]), np.zeros(1))
    return list(timing.memory_share(clocks).tolist())


def roofline_belief(balance: float, clocks: Clocks, guessed: bool) -> Belief:
    """The balance may be off by a factor, which matters most where neither part prevails."""
    factor, least_scatter = (3.0, 0.12) if guessed else (2.0, 0.07)
    lower, share, higher = _shares(balance * factor ** np.arange(-1.0, 2), clocks)
    return Belief(normal_chances(share, math.hypot((higher - lower) / 2, least_scatter)))


def regressor_inputs(counts: Mapping[str, float], share: float) -> Floats:
    """The instruction mix, the part of it that is FP64, and last the roofline's memory share."""
    total = sum(counts.get(name, 0.0) for name in PAPER_FEATURES) or 1.0
    return np.append(shares(counts), [counts.get("fp64", 0.0) / total, share])


@dataclass(frozen=True, eq=False)
class StaticRegressor:
    """A line in the roofline's share, corrected by trees as far as they proved useful."""

    intercept: float
    slope: float
    trust: float
    trees: Forest
    scatter: float  # of its errors on kernels that it had not seen

    def predict(self, inputs: Floats) -> float:
        correction = self.trust * self.trees.predict_one(inputs) if self.trust else 0.0
        return float(self.intercept + self.slope * inputs[-1] + correction)

    def to_json(self) -> dict[str, Any]:
        numbers = {
            key: round(getattr(self, key), 5) for key in ("intercept", "slope", "trust", "scatter")
        }
        return {**numbers, "trees": self.trees.to_json()}


@dataclass(frozen=True, eq=False)
class StaticRegressors:
    memory_share: StaticRegressor
    log_power: StaticRegressor
    seen: Floats  # the least and the greatest of each input in training

    def belief(self, inputs: Floats) -> Belief:
        beyond = np.maximum(np.maximum(self.seen[0] - inputs, inputs - self.seen[1]), 0)
        if beyond.sum() > _UNFAMILIAR_SHARE:
            return Belief(normal_chances(inputs[-1], _UNFAMILIAR_SCATTER), unfamiliar=True)
        memory, power = self.memory_share, self.log_power
        chances = normal_chances(memory.predict(inputs), memory.scatter)
        return Belief(chances, power.predict(inputs), power.scatter)

    def to_json(self) -> dict[str, Any]:
        learned = {
            "memory_share": self.memory_share.to_json(),
            "log_power": self.log_power.to_json(),
        }
        return {**learned, "seen": self.seen.round(3)}


class Reweighting:
    """Gives a population the distribution of a belief, and keeps all else about it."""

    def __init__(self, weight: Floats, memory_share: Floats, log_power: Floats) -> None:
        self._weight, self._log_power = weight, log_power
        self._bin = np.searchsorted(_EDGES, memory_share)
        self._power_mean = weight @ log_power
        self._power_variance = weight @ (log_power - self._power_mean) ** 2

    def weights(self, belief: Belief) -> Floats:
        weight = self._weight
        if belief.power_scatter**2 < self._power_variance:
            tilt = (self._log_power - self._power_mean) ** 2 / self._power_variance
            tilt -= ((self._log_power - belief.log_power) / belief.power_scatter) ** 2
            weight = weight * (np.exp(np.minimum(tilt / 2, 3)) + _OUTLIER_SHARE)
        wanted = belief.chances
        present = np.bincount(self._bin, weight, minlength=len(wanted))
        weight = weight * (wanted / (present + 1e-12))[self._bin]
        return np.asarray(
            (1 - belief.outlier_share) * weight / (weight.sum() + 1e-12)
            + belief.outlier_share * self._weight
        )
