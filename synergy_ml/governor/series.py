"""Gathers one quantity of some work into samples, and sorts out those that cannot be trusted."""

import math
from collections import defaultdict, deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

from synergy_ml.core.curves import Floats
from synergy_ml.core.settings import Setting
from synergy_ml.governor.response import KNOTS, Excess, Response, Scatter

BySetting = Mapping[Setting | None, float]
AtKnots = Callable[[BySetting], Floats]

_WARM_UP_SAMPLES = 14
_UNDERRATED = 12  # a variance from a few pairs can be off by less than this
_HIDDEN_DRIFT = 12  # in a second, for each unit of variance
_SKEW = 0.5  # of the variance: by so much a mean logarithm lies below the mean's
_SURPRISING = 4.5  # standard deviations
_SCATTER_IN_CYCLE, _SCATTER_OF_CUT_STEPS = 3.0, 1.5


def add_to(totals: dict[Setting | None, float], shares: BySetting, amount: float) -> None:
    for setting, share in shares.items():
        totals[setting] += share * amount


@dataclass
class Sample:
    """`amount` over `units` was observed, during `observed_s`. More than that may be `spent`."""

    spent: dict[Setting | None, float] = field(default_factory=lambda: defaultdict(float))
    observed_s: dict[Setting | None, float] = field(default_factory=lambda: defaultdict(float))
    seconds: float = 0.0
    amount: float = 0.0
    units: float = 0.0
    switching_s: float = 0.0
    spoiled: bool = False

    @property
    def is_clean(self) -> bool:
        return len(self.observed_s) == 1 and not (self.switching_s or self.spoiled)

    def ends_before(self, shares: BySetting) -> bool:
        """Whether what follows is at other settings, and had better be a sample of its own."""
        return bool(self.units) and shares.keys() != self.spent.keys()

    def spend(self, shares: BySetting, seconds: float, amount: float) -> None:
        add_to(self.spent, shares, amount)
        self.seconds += seconds

    def observe(
        self, shares: BySetting, switching: float, seconds: float, amount: float, units: float
    ) -> None:
        add_to(self.observed_s, shares, seconds)
        self.switching_s += switching * seconds
        self.amount += amount
        self.units += units


@dataclass(frozen=True)
class Quantity:
    slope_doubt: float
    least_change: float  # a smaller step in the level is followed as a drift
    slopes: tuple[float, float]  # the least and the greatest of the curve, whatever the work
    warm_up: float = 0.0  # how far the level may move in each of the first samples


class Series:
    """`most_drop` gives the greatest drop that a setting can have brought of late."""

    def __init__(
        self,
        quantity: Quantity,
        expected: Floats,
        at_knots: AtKnots,
        most_drop: Callable[[Setting], float],
    ) -> None:
        self._quantity, self._at_knots, self._most_drop = quantity, at_knots, most_drop
        self._scatter, self._scatter_factor = Scatter(), 1.0
        self.sees_stalls = True  # not where samples lag, or the moment of a switch is vague
        self.stalls: deque[float] = deque(maxlen=9)  # what the latest switches added
        self._warm_up_samples = _WARM_UP_SAMPLES
        self.restart(expected, Sample())

    def restart(self, expected: Floats, sample: Sample) -> None:
        self.response, self.sample = Response(expected, self._quantity.slope_doubt), sample
        self.suspect = 0.0  # by how much the last sample missed, if that was surprising
        self.measured = self.worst = 0.0  # spent in trusted samples, and its greatest excess
        self._least_of_unit = math.inf  # of the variances that its samples were weighed by
        self.unmeasured, self.written_off = Excess(), 0.0

    @property
    def excess(self) -> Excess:
        return self.response.excess + self.unmeasured + self.guess(self.sample.spent)

    def close_sample(self) -> bool:
        """Whether the work has changed: two samples in a row have surprised on one side."""
        sample, self.sample = self.sample, Sample()
        earlier, stall = self.suspect, 0.0
        if sample.units > 0 and sample.amount > 0 and not sample.spoiled:
            stall = self._observe(sample)
        if sample.spoiled or self.suspect:
            self.write_off(sample)
        else:
            spent = self._at_knots(sample.spent)
            self.response.spend(spent, stall)
            self.measured += float(spent.sum())
            self.worst += stall + self._excess_at(self._quantity.slopes[1], sample.spent)
        return self.suspect != earlier and self.suspect * earlier > 0

    def expect_cycle(self) -> None:
        """Samples beat against a cycle, so neighbours agree better than samples at large do."""
        self._scatter, self._scatter_factor = Scatter(), _SCATTER_IN_CYCLE

    def expect_cut_steps(self) -> None:
        """Neighbours that hold parts of one step share its noise, and so seem to agree."""
        self._scatter_factor = max(self._scatter_factor, _SCATTER_OF_CUT_STEPS)

    def write_off(self, sample: Sample) -> None:
        """Count what it has spent so far as unmeasured."""
        self.unmeasured += self.guess(sample.spent)
        self.written_off += sum(sample.spent.values())
        sample.spent.clear()

    def guess(self, spent: BySetting) -> Excess:
        """The excess of what was spent on work that may not be the work that was measured."""
        low, high = self._quantity.slopes
        curve = np.clip(self.response.curve, low * KNOTS, high * KNOTS)
        expected = float(-np.expm1(-curve) @ self._at_knots(spent))
        least, most = self._excess_at(low, spent), self._excess_at(high, spent)
        return Excess(expected, 0.0, max(expected - least, 0.0), max(most - expected, 0.0))

    def _excess_at(self, slope: float, spent: BySetting) -> float:
        return -sum(
            amount * math.expm1(-slope * self._most_drop(setting))
            for setting, amount in spent.items()
            if setting
        )

    def _doubt_the_level(self, sample: Sample, scatter: float) -> None:
        """Earlier samples may have been a warm-up, hidden a drift, or agreed only by chance."""
        drift = min(_HIDDEN_DRIFT * scatter / self._scatter_factor, self._quantity.warm_up)
        self.response.doubt_level(drift**2 * sample.seconds)
        if self._warm_up_samples:
            self._warm_up_samples -= 1
            self.response.doubt_level(self._quantity.warm_up**2)
        of_unit = scatter * sample.units
        if of_unit > _UNDERRATED * self._least_of_unit:
            self.response.doubt_level(scatter)
            self._least_of_unit = of_unit
        self._least_of_unit = min(self._least_of_unit, of_unit)

    def _observe(self, sample: Sample) -> float:
        """Returns how much of it a switch added, by making the device stand still."""
        seconds, value = sum(sample.observed_s.values()), math.log(sample.amount / sample.units)
        shares = self._at_knots(sample.observed_s) / seconds
        if sample.is_clean:
            self._scatter.add(value, sample.units, next(iter(sample.observed_s)))
        switching = min(sample.switching_s / seconds, 1.0)
        mixing = shares @ KNOTS**2 - (shares @ KNOTS) ** 2  # logarithms do not quite average
        scatter = self._scatter_factor * self._scatter.variance(sample.units)
        variance = scatter + switching**2 + mixing**2
        self._doubt_the_level(sample, scatter)
        self.response.skew += (_SKEW * scatter / self._scatter_factor - self.response.skew) / 5
        miss, spread = self.response.miss(shares, value, variance)
        if abs(miss) > max(_SURPRISING * spread, self._quantity.least_change):
            self.suspect = miss
            return 0.0
        self.suspect = 0.0
        self.response.observe(
            shares, value, variance, sample.seconds, is_sharp=variance < 5 * scatter
        )
        if not (switching and self.sees_stalls) or spread > 2 * switching:
            return 0.0
        self.stalls.append(sample.amount * min(max(-math.expm1(-miss), -switching), switching))
        return self.stalls[-1]
