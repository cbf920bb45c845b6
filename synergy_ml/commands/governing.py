"""Governs the GPUs of a program that tells nothing of itself, by their counters."""

import math
from collections.abc import Sequence
from dataclasses import replace

from synergy_ml.base.launcher import own_rank
from synergy_ml.core.notices import Notices
from synergy_ml.core.reports import Tuning
from synergy_ml.devices.device import Device
from synergy_ml.devices.energy import Energy
from synergy_ml.governor.control import TICK_S
from synergy_ml.governor.effects import over_whole_run
from synergy_ml.governor.together import move_together
from synergy_ml.report.runs import Report
from synergy_ml.sources.counters import Counters
from synergy_ml.sources.goals import Goals
from synergy_ml.sources.requests import Request
from synergy_ml.sources.session import COUPLED, Session


class Governing:
    """From its making until `close`. Several GPUs move together."""

    def __init__(
        self,
        gpus: Sequence[Device],
        request: Request,
        notices: Notices,
        *,
        is_coupled: bool = False,
    ) -> None:
        """`is_coupled`: they wait for GPUs that are not among them."""
        self.sessions = [Session(gpu, notices, Goals(gpu, notices), "counters") for gpu in gpus]
        self._sources = []
        for session in self.sessions:
            control, work = session.control, session.add(session.goals.work("all", request))
            session.goals.files.clear()  # a command's work has no name to be found by again
            work.lag_s = control.counters.lag_s + TICK_S * (len(gpus) > 1)
            if is_coupled or own_rank():
                work.measurable = False
                notices.note("progress", COUPLED)
            self._sources.append(Counters(work, control.clock(), control.counters))
        move_together([session.control for session in self.sessions])
        for session, source in zip(self.sessions, self._sources, strict=True):
            with session.control.lock:
                session.control.sources.append(source)

    def reports(self) -> list[Report]:
        """So far, without waiting for a device."""
        found = []
        for session in self.sessions:
            energy = session.energy(waits=False)
            with session.control.lock:
                found.append(session.report(energy, [], []))
        return found

    def close(self) -> None:
        for session, source in zip(self.sessions, self._sources, strict=True):
            if not session.closed:
                with session.control.lock:
                    session.control.sources.remove(source)
                    session.control.agree = lambda wish: wish
                session.close()


def whole_run(reports: Sequence[Report], whole: Energy) -> Tuning:
    """Of one device, which these governed in turn. The rest of the run was untouched.

    Of reports that overlap, as those of ranks on one device, the earliest counts.
    """
    parts, until_s = [], -math.inf
    for report in sorted(reports, key=lambda each: each.start_unix_s):
        if report.start_unix_s + report.time_s / 2 > until_s:
            parts.append(report)
            until_s = report.start_unix_s + report.time_s
    longest = max(parts, key=lambda each: (bool(each.tuning.untouched_mhz), each.time_s))
    spans = [(each.tuning, each.time_s, each.device.energy_j) for each in parts]
    return replace(
        longest.tuning,
        switches=sum(each.switches for each in parts),
        **over_whole_run(spans, whole.time_s, whole.energy_j),
    )
