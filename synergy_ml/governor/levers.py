"""The settings that a governor may take, and how far each lowers the clock."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from synergy_ml.core.curves import Floats
from synergy_ml.core.settings import LeverName, Setting
from synergy_ml.governor.priors import generic_power, generic_time
from synergy_ml.governor.response import KNOTS
from synergy_ml.keeper.clock_table import ClockTable
from synergy_ml.keeper.limits import PowerLimits

_LIMIT_STEP = 0.015
_PEAKS_OVER_MEAN, _BULK_OVER_MEAN = 2.0, 1.1
_DROP_FOR_PEAKS, _DROP_FOR_BULK = 0.3, 0.7
_STEEPEST = 3.0
_TIME_FOR_POWER = 0.6  # under 1, so that a lower limit is worth a try
_WAVERING = 0.04  # of the clock under a limit
_SHARPNESS = 16  # of the bend where a limit begins to lower the mean power


@dataclass(frozen=True)
class Untouched:
    """How the untouched device ran some work."""

    core_mhz: float
    power_w: float | None = None
    steepness: float = 1.0  # of the clock's fall under a power limit


class Lever:
    """`settings` starts with None, for untouched, and then falls."""

    name: LeverName = "clock"

    def __init__(self, clocks: ClockTable) -> None:
        self.default, self.highest_mhz = clocks.default, clocks.highest_mhz
        own = [each for each in clocks.settings if each.mem_mhz == clocks.default.mem_mhz]
        self.settings: list[Setting | None] = [None, *sorted(own, reverse=True)]

    @cached_property
    def places(self) -> dict[Setting | None, int]:
        return {setting: place for place, setting in enumerate(self.settings)}

    @cached_property
    def core_mhz(self) -> Floats:
        """Of each setting; 0 where it locks none."""
        return np.array([each.core_mhz if each else 0.0 for each in self.settings])

    @cached_property
    def most_w(self) -> Floats:
        """Of each setting; infinite where it sets no limit."""
        return np.array([(each and each.power_limit_w) or math.inf for each in self.settings])

    def share(self, setting: Setting | None) -> float:
        """Of the most that the device can have, by which unlike devices are compared."""
        return setting.core_mhz / self.highest_mhz if setting else math.inf

    def at_share(self, share: float) -> Setting | None:
        """The lowest setting that has so much."""
        return next(each for each in reversed(self.settings) if self.share(each) >= share)

    def drop(self, setting: Setting | None, untouched: Untouched) -> float:
        """ln(untouched clock / this one's): the most that the logarithm of time can rise."""
        if setting is None:
            return 0.0
        core = untouched.core_mhz / (setting.core_mhz or untouched.core_mhz)
        return math.log(max(core, self.default.mem_mhz / (setting.mem_mhz or 1), 1.0))

    def worst_drop(self, setting: Setting | None, untouched: Untouched) -> float:
        """The same, whatever the work turns into."""
        return self.drop(setting, untouched)

    def prior(self, untouched: Untouched) -> tuple[Floats, Floats]:
        """The logarithms of time and of power at the knots, for any work."""
        time = generic_time(KNOTS)
        return time, generic_power(KNOTS, time)


class PowerLimitLever(Lever):
    """A limit acts through the clock that the device can hold under it, which depends on the work.

    So `drop` is only what is expected of work that draws as much as this one: little while the
    limit clips its peaks, and much once it lies below the mean.
    """

    name = "power-limit"

    def __init__(self, clocks: ClockTable, allowed: PowerLimits) -> None:
        super().__init__(clocks)
        self._found_w = allowed.found_w
        limits_w = {allowed.nearest(round(watts)) for watts in self._ladder_w}
        lower = sorted(limits_w - {allowed.found_w}, reverse=True)
        self.found = Setting(0, self.default.mem_mhz, allowed.found_w)
        self.settings = [None, *(Setting(0, self.default.mem_mhz, watts) for watts in lower)]

    def share(self, setting: Setting | None) -> float:
        return setting.power_limit_w / self._found_w if setting else math.inf

    def drop(self, setting: Setting | None, untouched: Untouched) -> float:
        if not (setting and setting.power_limit_w):
            return super().drop(setting, untouched)
        return float(self._expected_drop(np.array(setting.power_limit_w), untouched))

    def worst_drop(self, setting: Setting | None, untouched: Untouched) -> float:
        """The work may turn into one that draws all that the device allows."""
        return self.drop(setting, replace(untouched, power_w=None))

    def steepness(self, setting: Setting, untouched: Untouched, seen_mhz: int) -> float:
        """Greater than it was, if the clock under this limit fell further than was thought
        possible. That happens near a device's static power, which no clock lowers."""
        worst, seen = self.worst_drop(setting, untouched), math.log(untouched.core_mhz / seen_mhz)
        is_steeper = worst and seen > worst + _WAVERING
        return min(untouched.steepness * (seen / worst if is_steeper else 1), _STEEPEST)

    def prior(self, untouched: Untouched) -> tuple[Floats, Floats]:
        limits_w = self._ladder_w
        demand = (untouched.power_w or self._found_w) / limits_w
        clipped = -np.log1p(demand**_SHARPNESS) / _SHARPNESS
        power = np.interp(KNOTS, self._expected_drop(limits_w, untouched), clipped - clipped[0])
        return np.minimum(
            -power * _TIME_FOR_POWER * untouched.steepness, generic_time(KNOTS)
        ), power

    @property
    def _ladder_w(self) -> Floats:
        return np.asarray(self._found_w * np.exp(-np.arange(0, 3, _LIMIT_STEP)))

    def _expected_drop(self, limits_w: Floats, untouched: Untouched) -> Floats:
        found_w, mean_w = self._found_w, untouched.power_w or math.inf
        peaks, bulk = (
            np.maximum(np.log(min(over_mean * mean_w, found_w) / limits_w), 0)
            for over_mean in (_PEAKS_OVER_MEAN, _BULK_OVER_MEAN)
        )
        return np.asarray(untouched.steepness * (_DROP_FOR_PEAKS * peaks + _DROP_FOR_BULK * bulk))
