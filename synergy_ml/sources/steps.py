"""A loop's steps, as activities."""

import math
from collections import deque
from collections.abc import Callable

from synergy_ml.core.events import Activity, Event, Upcoming
from synergy_ml.core.notices import Notices
from synergy_ml.core.work import Work
from synergy_ml.devices.device import Usage
from synergy_ml.governor.control import Batch
from synergy_ml.sources.pace import Pace

_JOINED_S = 0.02  # shorter steps are told together
_IDLE_S = 1.0  # beyond the last step's time, after which a resting device has no step under way
_GROUP_S = 0.4  # the device's busy time is taken over so long at least

# When something ended, and how many units it was, if known. A Work in their place is what follows.
Mark = tuple[float, float | Work | None]


class Steps:
    """The program's thread appends to `marks`.

    Where the device waits between steps, their rate may be set by clients, and would not show a
    slowdown. A step's time is then the device's busy time, unless `may_be_paced` is cleared.
    """

    def __init__(
        self, work: Work, paused: Work, start_s: float, notices: Notices, lag_s: float
    ) -> None:
        self.may_be_paced = True
        self.marks: deque[Mark] = deque([(start_s, work)])
        self.count = 0
        self._work = self._running = work
        self._paused = paused
        self._notices, self._lag_s = notices, lag_s
        self._told_s = self._group_s = self._read_s = start_s
        self._units = self._step_s = 0.0
        self._ended_s = self._worked_s = start_s
        self._has_rested = False  # within the present step
        self._busy: deque[tuple[float, float, float]] = deque(maxlen=4096)  # from, to, share
        self._pace = Pace(5)

    def poll(self, now_s: float, usage: Usage | None) -> Batch:
        if usage:
            self._busy.append((self._read_s, now_s, usage.busy))
            self._read_s = now_s
            self._worked_s = now_s if usage.busy else self._worked_s
        events: list[Event] = []
        left = len(self.marks)
        while left and not (self._work.bursts and self.marks[0][0] > self._read_s):
            end_s, units = self.marks.popleft()
            left -= 1
            if isinstance(units, Work):
                self._turn_to(events.append, end_s, units)
            else:
                self._end_step(events.append, end_s, units, is_last=not left)
        if self._running is not self._work:
            self._tell(events.append, now_s, "unknown")
        elif not self._work.bursts and self._is_resting:  # so that the device is let go
            ended_s = self._ended_s
            self._turn_to(events.append, now_s, self._paused)
            self._has_rested, self._ended_s = True, ended_s
        elif not self._work.bursts:
            self._tell(events.append, now_s, "timed")
        elif not left and self._read_s > self._told_s + 4 * _GROUP_S:
            self._tell(events.append, self._read_s, "timed", 0)
        return Batch(events, self._told_s)

    @property
    def _is_resting(self) -> bool:
        return self._read_s > max(self._worked_s, self._ended_s) + self._step_s + _IDLE_S

    def _turn_to(self, tell: Callable[[Event], None], start_s: float, work: Work) -> None:
        self._tell(tell, start_s, "unknown")
        self._running, self._has_rested = work, False
        self._group_s = self._ended_s = start_s
        tell(Upcoming(work, math.inf))

    def _end_step(
        self, tell: Callable[[Event], None], end_s: float, units: float | None, *, is_last: bool
    ) -> None:
        self.count += 1
        self._step_s, self._ended_s = end_s - self._ended_s, end_s
        if self._has_rested:
            self._turn_to(tell, end_s, self._work)
            return
        if units is None:
            self._tell(tell, end_s, "unknown")
            return
        try:
            units = float(units)
        except (TypeError, ValueError, RuntimeError):
            units = math.nan
        if not 0 <= units < math.inf:
            message = "step(work=...) takes a number of at least 0. Other steps are not measured."
            self._notices.warn("progress", message)
            self._tell(tell, end_s, "unknown")
            return
        self._units += units
        ends_group = end_s >= self._group_s + _GROUP_S
        if self._work.bursts and not ends_group:
            return
        if is_last or ends_group or end_s >= self._told_s + _JOINED_S:
            self._tell(tell, end_s, "timed" if self._running is self._work else "unknown")
        if ends_group:
            self._judge_pace(self._group_s, end_s)
            self._group_s = end_s

    def _tell(
        self, tell: Callable[[Event], None], end_s: float, kind: str, units: float | None = None
    ) -> None:
        start_s, end_s = self._told_s, max(end_s, self._told_s)
        if units is None:
            units, self._units = self._units, 0.0
        duty = self._busy_share(start_s, end_s) if self._running.bursts else None
        tell(Activity(self._running, kind, start_s, end_s, units, 1.0 if duty is None else duty))  # type: ignore[arg-type]
        self._told_s = end_s

    def _busy_share(self, start_s: float, end_s: float) -> float | None:
        covered_s = busy_s = 0.0
        for from_s, to_s, share in reversed(self._busy):
            if to_s <= start_s:
                break
            overlap_s = max(min(to_s, end_s) - max(from_s, start_s), 0.0)
            covered_s, busy_s = covered_s + overlap_s, busy_s + overlap_s * share
        return busy_s / covered_s if covered_s else None

    def _judge_pace(self, start_s: float, end_s: float) -> None:
        if self.may_be_paced and (share := self._busy_share(start_s, end_s)) is not None:
            self._pace.add(share, is_long=end_s - start_s > 3 * _GROUP_S)
            self._work.bursts = self._pace.is_bursty
            self._work.lag_s = self._lag_s * self._work.bursts
