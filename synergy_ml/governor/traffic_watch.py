"""Notices a change of work that shows only in the device's memory traffic."""

from collections import deque
from statistics import fmean

_CHANGED = 0.07
_LEAST_CHANGE = 0.02  # of peak bandwidth; some devices count in whole percent
_SURPRISING = 4  # usual differences between neighbours


class TrafficWatch:
    def __init__(self) -> None:
        self._steps: deque[float] = deque(maxlen=30)
        self._last: tuple[float, float] | None = None
        self._known: list[float] = []
        self._cycle: deque[float] = deque(maxlen=15)  # untouched readings, of the longest sample
        self._was_outside = False

    @property
    def untouched(self) -> float | None:
        return fmean(self._known) if self._known else None

    def restart(self) -> None:
        self._known, self._last, self._was_outside = [], None, False
        self._cycle.clear()

    def add_to_range(self, untouched: float) -> None:
        self._cycle.append(untouched)
        self._was_outside = False

    def has_left_range(self, least: float, most: float) -> bool:
        """A cycle's traffic swings, so only what it did not show untouched is a change."""
        if not self._cycle:
            return False
        low, high = min(self._cycle), max(self._cycle)
        margin = max(_CHANGED * high, _LEAST_CHANGE)
        was_outside = self._was_outside
        self._was_outside = least > high + margin or most < low - margin
        return was_outside and self._was_outside

    def has_changed(self, least: float, most: float) -> bool:
        """Give each new reading, scaled to the untouched speed by each setting that it may show."""
        last, self._last = self._last, (least, most)
        noise = fmean(list(self._steps)[:-1] or [1.0])
        if last:
            self._steps.append(max(least - last[1], last[0] - most, 0.0))
        if len(self._known) < 3 or not last:
            self._known += [(least + most) / 2] * (most <= (1 + _CHANGED / 2) * least)
            return False
        usual = fmean(self._known)
        limit = max(_CHANGED * usual, _LEAST_CHANGE, _SURPRISING * noise)
        return min(least, last[0]) > usual + limit or max(most, last[1]) < usual - limit
