"""Which work lies ahead, so that short pieces share a setting and long ones get their own.

Work is cut into stretches. One begins when some work returns after an absence. The stretch that
followed its last return is the forecast for this one.
"""

import math
from collections import defaultdict

from synergy_ml.core.work import Work

Mix = dict[Work, float]  # seconds

_MEMORY_S = 20.0
_MOST_IN_MIX = 12


class Forecast:
    """Its own time is the device's busy time."""

    def __init__(self) -> None:
        self.running: Work | None = None
        self._now_s = self._stretch_start_s = self._running_until_s = 0.0
        self._opener: Work | None = None
        self._stretch: Mix = defaultdict(float)
        self._overall: Mix = defaultdict(float)
        self._overall_s = 0.0
        self._seen_s: dict[Work, float] = {}
        self._followed: dict[Work, Mix] = {}

    @property
    def overall(self) -> Mix:
        return _shares(self._overall)

    def ran(self, work: Work, seconds: float) -> None:
        self._now_s += seconds
        self._seen_s[work] = self._now_s
        self._stretch[work] += seconds
        self._overall[work] += seconds
        self._overall_s += seconds
        if self._overall_s > _MEMORY_S:
            self._overall_s /= 2
            for mix in (self._overall, self._stretch):
                if sum(mix.values()) > _MEMORY_S / 2:
                    mix.update({each: part_s / 2 for each, part_s in mix.items()})

    def begin(self, work: Work, expected_s: float, hold_s: float) -> bool:
        """Whether this is news. `hold_s` is the shortest stretch that is worth a setting."""
        self.running, self._running_until_s = work, self._now_s + expected_s
        away_s = self._now_s - self._seen_s.get(work, -math.inf)
        self._seen_s[work] = self._now_s
        is_due = self._now_s - self._stretch_start_s >= hold_s / 2 or not self._opener
        if opens := away_s >= hold_s / 2 and is_due:
            if self._opener:
                self._followed[self._opener] = self._stretch
            self._opener, self._stretch_start_s = work, self._now_s
            self._stretch = defaultdict(float)
        return opens or expected_s >= hold_s

    def ahead(self, hold_s: float) -> tuple[Mix, float]:
        """The shares of the work to come, and how long that is expected to go on."""
        elapsed_s, left_s = self._now_s - self._stretch_start_s, self._running_until_s - self._now_s
        forecast = self._followed.get(self._opener, {}) if self._opener else {}
        forecast_s = sum(forecast.values())
        if self.running and left_s >= hold_s:
            own_s = forecast.get(self.running, 0.0) - elapsed_s
            return {self.running: 1.0}, max(left_s, own_s, self._stretch.get(self.running, 0.0))
        if self.running in forecast and elapsed_s < 1.25 * forecast_s:
            return _shares(forecast), forecast_s
        # With no forecast, what has gone on for some time is taken to go on as long again.
        return _shares(self._stretch) or ({self.running: 1.0} if self.running else {}), elapsed_s

    def has_lasted(self, seconds: float) -> bool:
        """Whether the present stretch has gone on for nearly so long."""
        return self._now_s - self._stretch_start_s >= seconds - 0.1

    def forget(self, work: Work) -> None:
        self._followed.pop(work, None)
        for table in (self._stretch, self._overall, self._seen_s, *self._followed.values()):
            table.pop(work, None)
        self.running = None if self.running is work else self.running
        self._opener = None if self._opener is work else self._opener


def _shares(mix: Mix) -> Mix:
    """The greatest first. The accounts answer for those that are left out."""
    greatest = sorted(mix.items(), key=lambda item: -item[1])[:_MOST_IN_MIX]
    total_s = sum(seconds for _, seconds in greatest)
    return {work: seconds / total_s for work, seconds in greatest if seconds > 0}
