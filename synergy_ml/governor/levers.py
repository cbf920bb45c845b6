"""The settings that a governor may take, and how far each lowers the clock."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from synergy_ml.core.curves import Floats
from synergy_ml.core.settings import Setting
from synergy_ml.governor.priors import generic_power, generic_time
from synergy_ml.governor.response import KNOTS
from synergy_ml.keeper.clock_table import ClockTable

_LIMIT_STEP = 0.015
_PEAK_OVER_MEAN_POWER = 1.15  # a limit acts on peaks, so it begins above the mean
_DROP_FOR_POWER = 1.2  # in the recorded sweeps, the clock falls by 0.5 to 0.9 of what power does


@dataclass(frozen=True)
class Untouched:
    """How the untouched device ran some work."""

    core_mhz: float
    power_w: float | None = None


class Lever:
    """`settings` starts with None, for untouched, and then falls."""

    name: Literal["clock", "power-limit"] = "clock"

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
        return math.log(max(core, self.default.mem_mhz / setting.mem_mhz, 1.0))

    def prior(self, untouched: Untouched) -> tuple[Floats, Floats]:
        """The logarithms of time and of power at the knots, for any work."""
        time = generic_time(KNOTS)
        return time, generic_power(KNOTS, time)


class PowerLimitLever(Lever):
    """A limit acts through the clock that the device can hold under it."""

    name = "power-limit"

    def __init__(self, clocks: ClockTable, least_w: int, found_w: int) -> None:
        super().__init__(clocks)
        self._found_w = found_w
        steps = np.arange(1, math.log(found_w / least_w) / _LIMIT_STEP)
        limits_w = {*np.round(found_w * np.exp(-_LIMIT_STEP * steps)).astype(int).tolist(), least_w}
        lower = sorted(limits_w - {found_w}, reverse=True)
        self.settings = [None, *(Setting(0, self.default.mem_mhz, watts) for watts in lower)]

    def share(self, setting: Setting | None) -> float:
        return setting.power_limit_w / self._found_w if setting else math.inf

    def drop(self, setting: Setting | None, untouched: Untouched) -> float:
        if not (setting and setting.power_limit_w):
            return super().drop(setting, untouched)
        return _DROP_FOR_POWER * max(math.log(self._peak_w(untouched) / setting.power_limit_w), 0)

    def prior(self, untouched: Untouched) -> tuple[Floats, Floats]:
        peak_w = self._peak_w(untouched)
        power = np.minimum(
            math.log(peak_w / (untouched.power_w or peak_w)) - KNOTS / _DROP_FOR_POWER, 0
        )
        time, by_clock = super().prior(untouched)
        return np.interp(-power, -by_clock, time), power

    def _peak_w(self, untouched: Untouched) -> float:
        return min(_PEAK_OVER_MEAN_POWER * (untouched.power_w or math.inf), self._found_w)
