"""One loop's, queue's or program's use of a device, from its opening to its report."""

import math
import os
import socket
import time
from collections.abc import Iterable, Mapping
from dataclasses import replace

from synergy_ml.core.curves import Curve
from synergy_ml.core.events import Upcoming
from synergy_ml.core.notices import Notice, Notices
from synergy_ml.core.reports import DeviceTotal, Row, Tuning
from synergy_ml.core.settings import Setting
from synergy_ml.core.targets import Choice, choose
from synergy_ml.core.work import Work
from synergy_ml.devices.device import Device
from synergy_ml.devices.energy import Energy
from synergy_ml.devices.history import Moment
from synergy_ml.governor import driver
from synergy_ml.governor.advice import known_curve, known_limit_curve, measured_runs
from synergy_ml.governor.effects import measured_effect
from synergy_ml.governor.learner import Learner
from synergy_ml.governor.levers import PowerLimitLever
from synergy_ml.keeper.limits import LEAST_DWELL_S
from synergy_ml.report.runs import Report
from synergy_ml.sources import learned
from synergy_ml.sources.goals import Goals

COUPLED = (
    "This is one of several ranks, which could hide each other's slowdown. "
    "So time is taken to follow the clock."
)


class Session:
    """Hold `control.lock` for `curve`, `core_mhz` and `report`."""

    def __init__(self, device: Device, notices: Notices, goals: Goals, signal: str) -> None:
        self.device, self.notices, self.goals, self.signal = device, notices, goals, signal
        self.driver = driver.join(device, notices)
        self.control, self.meter = self.driver.control, self.driver.meter
        goals.power_limits = self.control.actuator.power_limits
        self.learners: dict[Work, Learner] = {}
        self.opened = self._now()
        self.closed: Moment | None = None
        self.pid = os.getpid()
        self._switches = -self.control.governor.history.count

    def add(self, work: Work) -> Work:
        with self.control.lock:
            if work.lever and work.target:
                self.control.insist_on(work.lever)
            self.learners[work] = self.control.governor.learner(work)
        if work.asks and (refusal := self.control.actuator.refusal or self.control.refusal):
            self.control.stop("refused", refusal)
        return work

    def energy(self, *, waits: bool) -> Energy:
        """Of the whole device so far. Without waiting, it ends at the sensor's latest step."""
        start_s, end_s = (
            self.opened.time_s,
            self.closed.time_s if self.closed else self.control.clock(),
        )
        if not (waits or self.closed):
            steps = self.meter.steps(max(start_s, end_s - 5), end_s)
            end_s = steps[-1].time_s if steps else start_s
        if end_s <= start_s:
            return Energy(time_s=0.0)
        energy = self.meter.energy(start_s, end_s, estimate=True)
        if waits and not self.closed:
            self.driver.catch_up()
        if energy.energy_j is None and self.device.vendor != "none":
            self.notices.warn("sensor", f"{self.device.id}: {' '.join(energy.notes)}")
        return energy

    def close(self) -> None:
        """Its sources have told of all their work. Restores the device, unless others use it."""
        control = self.control
        self.closed = self._now()
        try:
            if len(control.listeners) == 1:
                control.tell(Upcoming(Work(""), math.inf))
            self.driver.catch_up()
            self.meter.wait_until(self.closed.time_s)
            self.driver.catch_up()
        finally:
            with control.lock:
                control.governor.forget(self.learners)
            self.driver.leave(self.notices)
            self._switches += control.governor.history.count
        for work, file in self.goals.files.items():
            learner = self.learners.get(work)
            has_locked = learner and any(each and each.core_mhz for each in learner.probed)
            if learner and has_locked and (untouched := self._untouched(learner)):
                learned.remember(file, work.name, measured_runs(learner, untouched))

    def core_mhz(self, work: Work | None, setting: Setting | None) -> int | None:
        """What the work, or else the device, was seen to run at under this setting."""
        own = work and self.learners[work].seen.core_mhz(setting)
        return own or self.control.governor.seen.core_mhz(setting)

    def curve(self, work: Work, untouched_mhz: int | None = None) -> Curve | None:
        if work.target and isinstance(lever := self.learners[work].lever, PowerLimitLever):
            return known_limit_curve(self.learners[work], lever)
        if not (work.target and self.control.clocks):
            return None
        untouched_mhz = (
            untouched_mhz or self.core_mhz(work, None) or self.control.clocks.highest_mhz
        )
        return known_curve(self.learners[work], self.control.clock_lever, untouched_mhz)

    def report(self, energy: Energy, kernels: Iterable[Row], phases: Iterable[Row]) -> Report:
        control, device, history = self.control, self.device, self.control.governor.history
        switches = self._switches + (0 if self.closed else history.count)
        is_known = device.vendor != "none"
        report = Report(
            host=socket.gethostname(),
            pid=self.pid,
            start_unix_s=time.time() - control.clock() + self.opened.time_s,
            time_s=energy.time_s,
            device=DeviceTotal(
                id=device.id if is_known else None,
                name=device.name if is_known else None,
                default=control.clocks.default.to_json() if control.clocks else None,
                energy_j=energy.energy_j,
                uncertainty_j=energy.uncertainty_j,
                method=energy.method,
            ),
            model=self.goals.model_in_use.name if self.goals.model_in_use else None,
            applied=switches > 0,
            refusal=control.refusal,
            switches=switches,
            switch_s=history.switch_s,
            tuning=self._tuning(energy, switches),
            kernels=tuple(kernels),
            phases=tuple(phases),
        )
        return replace(report, notices=(*self.notices.all, *self._remarks(report)))

    def _tuning(self, energy: Energy, switches: int) -> Tuning:
        governor, learners = self.control.governor, list(self.learners.values())
        usual = governor.seen.usual
        effect: Mapping[str, object] = {}
        if self.device.vendor != "replay" or not switches:
            effect = measured_effect(learners, energy.time_s, energy.energy_j)
        return Tuning(
            id=None if self.device.vendor == "none" else self.device.id,
            signal=self.signal,
            lever=governor.lever.name,
            core_mhz=governor.seen.core_mhz(usual),
            power_limit_w=(usual and usual.power_limit_w) or None,
            untouched_mhz=governor.seen.core_mhz(None),
            switches=switches,
            advice=None if switches else self._advice(),
            **effect,  # type: ignore[arg-type]
        )

    def _advice(self) -> Choice | None:
        times_s = {work: sum(each.seconds.values()) for work, each in self.learners.items()}
        work = max(
            (w for w in times_s if w.target and times_s[w]), key=times_s.__getitem__, default=None
        )
        curve = self.curve(work) if work else None
        return (
            choose(curve, work.target, work.max_slowdown)
            if work and work.target and curve
            else None
        )

    def _remarks(self, report: Report) -> Iterable[Notice]:
        wishes = report.tuning.advice or any(
            row.wanted for row in (*report.kernels, *report.phases)
        )
        if wishes and not report.applied:
            cause = "" if report.refusal else self.device.clock_refusal()
            cause = "No work ran long enough for a switch to pay." if cause is None else cause
            yield Notice(
                "advice", f"Nothing was applied, and the choices are advice. {cause}".strip()
            )
        if wishes and (dwell_s := self.control.actuator.dwell_s) > LEAST_DWELL_S:
            yield Notice("clock", f"This site keeps each clock for at least {dwell_s:g} s.")
        if (model := self.goals.model_in_use) and model.card.estimated and not report.applied:
            yield Notice("model", f"The model {model.name} rests on no sweep of its device.")
        if any(work.bursts for work in self.learners) and report.applied:
            yield Notice("progress", "The work came in bursts, so the GPU's busy time was capped.")
        if self.device.caveat:
            yield Notice("sensor", self.device.caveat)

    def _untouched(self, learner: Learner) -> Setting | None:
        core_mhz, clocks = self.core_mhz(learner.work, None), self.control.clocks
        return Setting(core_mhz, clocks.default.mem_mhz) if core_mhz and clocks else None

    def _now(self) -> Moment:
        moment = Moment(self.control.clock())
        self.meter.keep(moment)
        return moment
