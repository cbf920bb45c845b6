"""Progress by the device's own counters: the same work moves the same bytes at any clock."""

from synergy_ml.core.events import Activity, Event, Upcoming
from synergy_ml.core.work import Work
from synergy_ml.devices.device import ActivityCounters, Usage
from synergy_ml.governor.control import Batch
from synergy_ml.sources.pace import Pace

_IDLE = 0.02
_LEAST_TRAFFIC = 0.005  # of peak bandwidth; less may be the driver's own


class Counters:
    def __init__(self, work: Work, start_s: float, counters: ActivityCounters) -> None:
        self._work, self._told_s, self._counters = work, start_s, counters
        self._pace, self._is_idle = Pace(15), True

    def poll(self, now_s: float, usage: Usage | None) -> Batch:
        work, counters, start_s = self._work, self._counters, self._told_s
        events: list[Event] = []
        if usage:
            self._told_s, was_idle, self._is_idle = now_s, self._is_idle, usage.busy < _IDLE
            if not self._is_idle:
                self._pace.add(usage.busy)
                work.bursts = self._pace.is_bursty
                work.resolution = counters.resolution / max(usage.dram_active, _LEAST_TRAFFIC)
                tells = _LEAST_TRAFFIC < usage.dram_active < counters.saturation
                moved = usage.dram_active * (now_s - start_s)
                duty = usage.busy if work.bursts else 1.0
                events += [Upcoming(work)] * was_idle
                events.append(
                    Activity(work, "timed" if tells else "unknown", start_s, now_s, moved, duty)
                )
        elif now_s > start_s + 2 * counters.every_s:  # there are none, so it may be busy
            self._told_s = now_s
            events += [Upcoming(work), Activity(work, "unknown", start_s, now_s, 0)]
        return Batch(events, self._told_s)
