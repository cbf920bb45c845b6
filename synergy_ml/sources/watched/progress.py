"""Progress by launches: each is worth the time that its kernel first took, untouched, at its size.

Only the device's busy time counts, so a server's cap holds too. Where the launches do not explain
what the counters show, the counters take over.
"""

import math
from collections import defaultdict, deque
from collections.abc import Callable
from statistics import median
from typing import Literal

import numpy as np

from synergy_ml.core.events import Activity, Event, Upcoming
from synergy_ml.core.work import Work
from synergy_ml.devices.device import Usage
from synergy_ml.governor.control import Batch, Source
from synergy_ml.governor.learner import Learner
from synergy_ml.governor.series import BySetting
from synergy_ml.sources.pace import Pace
from synergy_ml.sources.queue.entries import Entry
from synergy_ml.sources.queue.work_table import WorkTable
from synergy_ml.sources.watched.frames import Launches, size_keys
from synergy_ml.sources.watched.pieces import Piece, Sized, pieces

_LATE_S = 0.1  # a launch's record may come so long after its end
_FIRST_TIMINGS = 5
_KNOWN_SHARE = 0.97  # of a piece, or it proves nothing
_AS_UNTOUCHED = 0.98
_LONG_S = 0.2
_MOST_SIZES = 50_000
_PACE_S = 0.2
_MEMORY_S, _BLIND_S, _SEEING_S = 2.0, 0.8, 0.3  # of busy time that no launch explains
_WORTH_WAKING_S = 0.1


class LaunchProgress:
    """One device's. `work_of` gives a kernel's work, and `counters` a source from a moment on."""

    def __init__(
        self, table: WorkTable, work_of: Callable[[int], Work], counters: Callable[[float], Source]
    ) -> None:
        self._table, self._session, self._work_of = table, table.session, work_of
        self._told_s = self._paced_s = self._read_s = self._session.control.clock()
        self._make_counters = counters
        self._counters: Source | None = counters(self._told_s)
        self._heard: deque[Launches] = deque()
        self._asked: deque[tuple[int, int, int, float]] = deque(maxlen=4096)
        self._timings_s: dict[int, list[float]] = {}
        self._entries: dict[Work, Entry] = {}
        self._running: Work | None = None
        self._events: list[Event] = []
        self._pace, self._paced_busy_s = Pace(9), 0.0
        self._unexplained_s = 0.0
        self._is_watched = self._is_told_ahead = self._has_lost_process = False

    def hear(self, launches: Launches) -> None:
        """From any thread."""
        self._heard.append(launches)
        if (launches["end_ns"] - launches["start_ns"]).max() > _WORTH_WAKING_S * 1e9:
            self._session.driver.wake()

    def process_ended(self) -> None:
        """From any thread. What it had asked for will never end."""
        self._has_lost_process = True

    def poll(self, now_s: float, usage: Usage | None) -> Batch:
        self._events, is_lost, self._has_lost_process = [], self._has_lost_process, False
        if heard := [self._heard.popleft() for _ in range(len(self._heard))]:
            launches, self._is_watched = np.concatenate(heard), True
            ended = launches[launches["end_ns"] > 0]
            self._take_asked(launches[launches["end_ns"] == 0], ended)
            for piece in pieces(ended, self._told_s):
                self._take_piece(piece)
        if is_lost:
            self._asked.clear()
        if self._asked:
            self._tell_running(now_s)
        self._judge_pace(now_s)
        self._choose_signal(now_s, usage)
        if self._counters:
            return self._counters.poll(now_s, usage)
        return Batch(
            self._events, max(self._told_s, now_s - (_LATE_S if self._is_told_ahead else 1))
        )

    def _take_asked(self, asked: Launches, ended: Launches) -> None:
        """Keeps the number, kernel, size and time of those that have not ended."""
        self._is_told_ahead |= len(asked) > 0
        columns = asked["number"], asked["kernel"], size_keys(asked), asked["start_ns"] / 1e9
        self._asked.extend(zip(*(each.tolist() for each in columns), strict=True))
        last = int(ended["number"].max(initial=0))
        while self._asked and len(ended) and self._asked[0][0] <= last:
            self._asked.popleft()

    def _take_piece(self, piece: Piece) -> None:
        shares = self._session.control.governor.history.shares(piece.start_s, piece.end_s)[0]
        by_work: dict[Work, list[Sized]] = defaultdict(list)
        for part in piece.parts:
            by_work[self._work_of(part.kernel)].append(part)
        whole_s = sum(part.seconds for part in piece.parts) or math.inf
        for work, parts in by_work.items():
            tally = self._entry(work).tallies[max(shares, key=shares.__getitem__)]
            tally.timed = tally.launches = tally.launches + sum(part.launches for part in parts)
            share = sum(part.seconds for part in parts) / whole_s
            self._announce(work, 0.0)
            units = self._units(self._session.learners[work], parts, shares)
            self._tell(work, piece.start_s, piece.end_s, share * piece.busy_s, units)

    def _units(self, learner: Learner, parts: list[Sized], shares: BySetting) -> float | None:
        """None if too much of it is of sizes that have not been timed untouched."""
        least = sum(  # of its time that it would have taken untouched
            share * math.exp(-learner.lever.worst_drop(setting, learner.untouched))
            if setting
            else share
            for setting, share in shares.items()
        )
        if len(self._timings_s) >= _MOST_SIZES:
            self._timings_s.clear()
        units = known_s = 0.0
        for part in parts:
            has_recurred = part.key in self._timings_s
            timings_s = self._timings_s.setdefault(part.key, [])
            if least > _AS_UNTOUCHED and part.seconds and len(timings_s) < _FIRST_TIMINGS:
                timings_s.append(least * part.seconds / part.launches)
            if has_recurred and not timings_s:
                learner.epoch.windows.bring_forward()
            # A long launch must count in any case, or no window would be made long enough for it.
            if timings_s or part.seconds > _LONG_S:
                units += part.launches * median(timings_s) if timings_s else least * part.seconds
                known_s += part.seconds
        own_s = sum(part.seconds for part in parts)
        return units * own_s / known_s if known_s > _KNOWN_SHARE * own_s else None

    def _tell_running(self, now_s: float) -> None:
        """The earliest that has not ended is taken to be running."""
        _, kernel, key, asked_s = self._asked[0]
        work, start_s, until_s = self._work_of(kernel), max(self._told_s, asked_s), now_s - _LATE_S
        self._entry(work)
        self._announce(work, median(self._timings_s.get(key) or [0.0]))
        if until_s > start_s:
            self._tell(work, start_s, until_s, until_s - start_s, 0)

    def _announce(self, work: Work, expected_s: float) -> None:
        if work is not self._running:
            self._running = work
            self._events.append(Upcoming(work, expected_s))

    def _tell(
        self, work: Work, start_s: float, end_s: float, busy_s: float, units: float | None
    ) -> None:
        duty = busy_s / (end_s - start_s) if end_s > start_s else 1.0
        kind: Literal["timed", "unknown"] = "unknown" if units is None else "timed"
        self._events.append(Activity(work, kind, start_s, end_s, units or 0, duty))
        self._table.count_time(self._entries[work], start_s, end_s, duty)
        self._told_s = end_s
        self._paced_busy_s += busy_s
        self._unexplained_s -= busy_s

    def _entry(self, work: Work) -> Entry:
        if work not in self._entries:
            work.hides_steps = True
            self._entries[work] = self._table.entry(work, None, lambda: None)
        return self._entries[work]

    def _judge_pace(self, now_s: float) -> None:
        if not self._paced_busy_s:
            self._paced_s = max(self._paced_s, now_s - 1)
        elif self._told_s > self._paced_s + _PACE_S:
            self._pace.add(self._paced_busy_s / (self._told_s - self._paced_s))
            self._paced_s, self._paced_busy_s = self._told_s, 0.0
            for work in self._entries:
                work.bursts = self._pace.is_bursty

    def _choose_signal(self, now_s: float, usage: Usage | None) -> None:
        if usage:
            span_s, self._read_s = now_s - self._read_s, now_s
            fading = math.exp(-span_s / _MEMORY_S)
            self._unexplained_s = self._unexplained_s * fading + usage.busy * span_s
        if self._counters and self._is_watched and self._unexplained_s < _SEEING_S:
            self._counters, self._session.signal = None, "launches"
            self._events += [Upcoming(self._running)] if self._running else []
        elif not self._counters and self._unexplained_s > _BLIND_S:
            self._counters, self._session.signal = self._make_counters(now_s), "counters"
            self._is_watched = False
            if self._running:
                start_s = max(self._told_s, now_s - _MEMORY_S)
                self._session.control.tell(Activity(self._running, "unknown", start_s, now_s, 0))
