"""How one quantity of some work, its time or its power, responds to the setting.

A setting's *drop* is ln(untouched clock / its clock). The logarithm of each sample is a level,
which is the untouched value, plus a curve over the drop that is 0 when untouched. A Kalman filter
follows both. Its state also holds the run's *excess*: what was spent beyond the untouched amount.
So each untouched window corrects the past too, and the excess has a variance.
"""

import math
from bisect import bisect_right
from collections import deque
from dataclasses import dataclass

import numpy as np

from synergy_ml.core.curves import Floats

KNOTS = np.concatenate(
    [np.arange(0, 0.1, 0.0125), np.arange(0.1, 0.3, 0.025), np.arange(0.3, 1.01, 0.05)]
)

_LEVEL, _CURVE, _EXCESS = 0, np.s_[1:-1], -1
_SLOPE_LENGTH = 0.2  # over this much drop, a curve's slope is mostly kept
_RIPPLE = 0.002  # single clocks lie off the smooth curve
_FIRST_SCATTER = 0.02
_OUTLIER = 35  # times the median square: four standard deviations
_LEAST_SCATTER = 0.001
_LEAST_WANDER = 0.0004**2  # in each second
_WANDER_MEMORY_S = 20.0
_TREND_RATES = np.array([0.3, 0.07])
_TREND_SPREADS = np.sqrt(_TREND_RATES / (2 - _TREND_RATES))


def at_knots(drop: float) -> Floats:
    """The weights that interpolate a curve at this drop."""
    place = float(np.interp(drop, KNOTS, np.arange(len(KNOTS))))
    return np.maximum(1 - abs(np.arange(len(KNOTS)) - place), 0)


def _curve_covariance() -> Floats:
    """Of a curve whose slope has a variance of 1."""
    middles, widths = (KNOTS[1:] + KNOTS[:-1]) / 2, np.diff(KNOTS)
    slopes = 0.3 + 0.7 * np.exp(-abs(middles[:, None] - middles) / _SLOPE_LENGTH)
    sums = np.tril(np.ones((len(KNOTS), len(widths))), -1) * widths
    return np.asarray(sums @ slopes @ sums.T)


_SMOOTH = _curve_covariance()


@dataclass(frozen=True)
class Excess:
    """Seconds or joules beyond the untouched amount."""

    value: float = 0.0
    variance: float = 0.0  # of the part that was measured
    below: float = 0.0  # how far the rest could lie from what was taken for it
    above: float = 0.0

    @classmethod
    def up_to(cls, extreme: float) -> "Excess":
        """Anything between 0 and this."""
        return cls(extreme / 2, 0.0, abs(extreme) / 2, abs(extreme) / 2)

    def __add__(self, other: "Excess") -> "Excess":
        return Excess(
            self.value + other.value,
            self.variance + other.variance,
            self.below + other.below,
            self.above + other.above,
        )

    def scaled(self, factor: float) -> "Excess":
        return Excess(
            self.value * factor, self.variance * factor**2, self.below * factor, self.above * factor
        )

    def interval(self, deviations: float) -> tuple[float, float]:
        margin = deviations * math.sqrt(max(self.variance, 0.0))
        return self.value - margin - self.below, self.value + margin + self.above


class Scatter:
    """The variance of a sample's logarithm, from neighbours at one setting. Outliers stay out."""

    def __init__(self) -> None:
        self._squares: deque[float] = deque(maxlen=100)  # for one unit
        self._last: tuple[float, float, object] | None = None
        self._of_unit: float | None = None

    def add(self, value: float, units: float, setting: object) -> None:
        last, self._last = self._last, (value, units, setting)
        if last and last[2] == setting:
            self._squares.append((value - last[0]) ** 2 / (1 / units + 1 / last[1]))
            ordered = sorted(self._squares)
            usual = ordered[: bisect_right(ordered, _OUTLIER * ordered[len(ordered) // 2])]
            self._of_unit = sum(usual) / len(usual)

    def variance(self, units: float) -> float:
        count = len(self._squares)
        seen = (self._of_unit or 0.0) / units
        # A few pairs can agree by chance, so they count for less, and a guess fills the rest.
        return (
            seen * (1 + 2 / (count + 1)) + (_FIRST_SCATTER / (count + 1)) ** 2 + _LEAST_SCATTER**2
        )


class Response:
    def __init__(self, expected: Floats, slope_doubt: float) -> None:
        size = len(KNOTS) + 2
        self._state, self._covariance = np.zeros(size), np.zeros((size, size))
        self._state[_CURVE] = expected
        ripple = np.minimum(_RIPPLE, KNOTS / 5) ** 2
        self._covariance[_CURVE, _CURVE] = slope_doubt**2 * _SMOOTH + np.diag(ripple)
        self._covariance[_LEVEL, _LEVEL] = 1e4
        self._trends = np.zeros(len(_TREND_RATES))
        self._wander = self._under_settings = 0.0
        self.bias = 0.0  # an error that all samples at one setting may share
        self.skew = 0.0  # the same, because a sample of unequal units tends to end with a long one
        self.unproven = 0.0  # what was spent under settings since the last window
        self._drop = 0.0  # the latest that was not untouched
        self.samples = 0

    @property
    def level(self) -> float:
        return float(self._state[_LEVEL])

    @property
    def level_doubt(self) -> float:
        return math.sqrt(self._covariance[_LEVEL, _LEVEL])

    @property
    def curve(self) -> Floats:
        return self._state[_CURVE]

    @property
    def doubt(self) -> Floats:
        """The curve's standard deviation."""
        return np.sqrt(np.maximum(self._covariance.diagonal()[_CURVE], 0))

    @property
    def excess(self) -> Excess:
        shared = (self.bias + self.skew) * self._under_settings
        variance = self._covariance[_EXCESS, _EXCESS] + 2 * shared**2
        return Excess(float(self._state[_EXCESS]), float(variance))

    def expect(self, curve: Floats) -> None:
        """Replace the expected curve, while all samples have been untouched."""
        self._state[_CURVE] = curve

    def doubt_level(self, variance: float) -> None:
        self._covariance[_LEVEL, _LEVEL] += variance

    def miss(self, shares: Floats, value: float, variance: float) -> tuple[float, float]:
        """How far a sample lies from what was expected, and how far it usually would."""
        row = self._row(shares)
        return value - float(row @ self._state), math.sqrt(row @ self._covariance @ row + variance)

    def observe(
        self, shares: Floats, value: float, variance: float, seconds: float, *, is_sharp: bool
    ) -> None:
        """`shares` says how its time was spread over the knots. Only a sharp one shows a drift."""
        row, drop = self._row(shares), float(shares @ KNOTS)
        miss, spread = self.miss(shares, value, variance)
        if self.samples:
            self._let_wander(
                drop, seconds, self._trend(miss / spread) * spread**2 if is_sharp else 0
            )
        gain = self._covariance @ row
        gain_scale = 1 / (row @ gain + variance)
        self._state += gain * (gain_scale * miss)
        self._covariance -= np.outer(gain, gain * gain_scale)
        self._drop = drop or self._drop
        self.samples += 1

    def spend(self, amounts: Floats, stall: float) -> None:
        """So much was spent at each knot, and `stall` of it went to switching."""
        untouched = amounts * np.exp(-self.curve)
        total = float(untouched.sum())
        self._state[_EXCESS] += amounts.sum() - total + stall
        self._covariance[_EXCESS] += untouched @ self._covariance[_CURVE]
        self._covariance[:, _EXCESS] += self._covariance[:, _CURVE] @ untouched
        self.unproven += (under_settings := total - float(untouched[0]))
        self._under_settings += under_settings

    def _row(self, shares: Floats) -> Floats:
        return np.concatenate([[1.0], shares, [0.0]])

    def _trend(self, surprise: float) -> float:
        """Samples that keep missing on one side show that the work drifts."""
        self._trends += _TREND_RATES * (surprise - self._trends)
        return max(float(np.max(self._trends**2 - (2.5 * _TREND_SPREADS) ** 2)), 0.0)

    def _let_wander(self, drop: float, seconds: float, jump: float) -> None:
        self._wander += (jump - self._wander * min(seconds, _WANDER_MEMORY_S)) / _WANDER_MEMORY_S
        variance = jump + (self._wander + _LEAST_WANDER) * seconds
        self._covariance[_LEVEL, _LEVEL] += variance
        if self._drop or drop:
            # Under a lock, a drift may as well be in what the lock costs. Untouched, it may have
            # begun at any time since the last window, hidden by a change of the level.
            direction = np.zeros(len(self._state))
            direction[_CURVE] = np.minimum(KNOTS / max(drop or self._drop, 0.05), 1.5)
            if not drop:
                direction[_LEVEL], direction[_EXCESS] = -1, self.unproven / 2
            self._covariance += variance / 2 * np.outer(direction, direction)
