"""One turn of a device's loop: listen to the sources and sensors, decide, and switch."""

import math
import threading
import time
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple, Protocol

from synergy_ml.base.errors import SynergyError
from synergy_ml.base.launcher import own_rank
from synergy_ml.core.events import EnergyStep, Event, Reading
from synergy_ml.core.notices import Code, Notices
from synergy_ml.core.settings import LeverName, Setting
from synergy_ml.devices.actuator import Actuator
from synergy_ml.devices.device import Usage, optional
from synergy_ml.devices.timeline import Point
from synergy_ml.governor.governor import Governor
from synergy_ml.governor.history import Switch
from synergy_ml.governor.levers import Lever, PowerLimitLever
from synergy_ml.keeper.clock_table import ClockTable
from synergy_ml.keeper.lending import in_words

TICK_S = 0.05

_NO_CLOCKS = ClockTable.of([Setting(1, 0)])
_IGNORED_READINGS = 20  # in a row, before the governor gives up


class Batch(NamedTuple):
    events: list[Event]
    complete_s: float  # every activity before this moment has been told


class Source(Protocol):
    def poll(self, now_s: float, usage: Usage | None) -> Batch:
        """In the device's thread. `usage` is given whenever the counters were read anew."""


class EnergySensor(Protocol):
    def steps(self, start_s: float, end_s: float) -> list[Point]: ...


class Control:
    """`lock` guards the governor and whatever the sources keep. Only one thread calls `tick`.

    `agree` takes this device's wish and gives the setting to take, where devices move together.
    """

    def __init__(
        self,
        actuator: Actuator,
        sensor: EnergySensor,
        *,
        clock: Callable[[], float] = time.monotonic,
        seed: int | None = None,
    ) -> None:
        self.actuator, self.device, self.sensor, self.clock = (
            actuator,
            actuator.device,
            sensor,
            clock,
        )
        self.clocks = optional(self.device.clocks)
        self.clock_lever = Lever(self.clocks or _NO_CLOCKS)
        self.limit_lever: PowerLimitLever | None = None
        if (allowed := actuator.power_limits) and allowed.nearest(1) < allowed.found_w:
            self.limit_lever = PowerLimitLever(self.clocks or _NO_CLOCKS, allowed)
        lever = self.limit_lever if self.limit_lever and actuator.lock_refusal else self.clock_lever
        self.governor = Governor(lever, actuator.dwell_s, seed)
        self.counters = self.device.activity_counters()
        self.agree: Callable[[Setting | None], Setting | None] = lambda wish: wish
        self.lock = threading.RLock()
        self.sources: list[Source] = []
        self.listeners: list[Notices] = []
        self.refusal: str | None = None  # once set, the device stays untouched
        self._told: list[Event] = []
        self._has_failed = self._lever_was_named = False
        self._busy: float | None = None
        self._counted_s = self._metered_s = clock()
        self._ready_s = -math.inf
        self._ignored = 0

    def tick(self) -> None:
        now_s = self.clock()
        usage = self._read_counters(now_s)
        reading = self._read_status(now_s, usage)
        with self.lock:
            batches = [source.poll(now_s, usage) for source in self.sources]
            events = [event for batch in batches for event in batch.events]
            events += [
                *reading,
                *self._energy_steps(min([now_s, *(b.complete_s for b in batches)])),
            ]
            wanted, self._told = self._step(events + self._told, now_s), []
        wanted = self.agree(wanted)
        if wanted and now_s < self._ready_s:
            return
        self._take(None if self.refusal else wanted)

    def insist_on(self, name: LeverName) -> None:
        """Hold `lock`."""
        self._lever_was_named = True
        lever = self.clock_lever if name == "clock" else self.limit_lever
        if not lever:
            self.stop("refused", "It has no power limit that may be lowered. Leave the lever out.")
        elif lever is not self.governor.lever:
            self.governor.take_lever(lever)

    def tell(self, event: Event) -> None:
        """From any thread. It is heard at the next turn."""
        with self.lock:
            self._told.append(event)

    def untouch(self) -> None:
        self._take(None)

    def close(self) -> None:
        self.untouch()
        self.actuator.release()
        self.counters.close()

    def stop(self, code: Code, refusal: str) -> None:
        """From now on it only measures and advises."""
        self.refusal = self.refusal or refusal
        for notices in list(self.listeners):
            notices.warn(code, f"The GPU stays untouched. {self.refusal}")

    def _step(self, events: Sequence[Event], now_s: float) -> Setting | None:
        try:
            return None if self._has_failed else self.governor.step(events, now_s)
        except Exception as error:  # the user's program goes on
            self._has_failed = True
            self.stop("failed", f"The governor failed: {error!r}.")
            return None

    def _take(self, setting: Setting | None) -> None:
        if setting == self.actuator.setting:
            return
        try:
            change = self.actuator.request(setting, waits=False)
        except (SynergyError, OSError) as error:
            self.stop("refused", str(error))
            return
        self._ready_s = self.clock() + change.wait_s
        if change.refusal:
            if not (change.is_unsupported and self._falls_back(setting, change.refusal)):
                self.stop("refused", change.refusal)
        elif change.applied:
            with self.lock:
                self.governor.history.add(Switch(change.start_s, change.end_s, setting))

    def _falls_back(self, lock: Setting | None, cause: str) -> bool:
        """Whether the power limit takes over from a lock that the governor itself had chosen."""
        with self.lock:
            lever, governor = self.limit_lever, self.governor
            if not lever or self._lever_was_named or not governor.has_chosen(lock):
                return False
            if not (lock and lock.core_mhz):
                return False
            governor.take_lever(lever)
        for notices in list(self.listeners):
            notices.note("clock", f"{cause} The power limit is used instead.")
        return True

    def _read_counters(self, now_s: float) -> Usage | None:
        if now_s < self._counted_s + self.counters.every_s - TICK_S / 2:
            return None
        self._counted_s = now_s
        usage = self.counters.read()
        self._busy = usage.busy if usage else None
        return usage

    def _read_status(self, now_s: float, usage: Usage | None) -> list[Event]:
        if now_s < self.governor.history.since_s:
            return []
        status, setting = self.device.status(), self.actuator.setting
        verdict = "held" if self._busy == 0 else self.actuator.held(status)
        if setting:  # each miss brings on a window, which must not end the count
            self._ignored = self._ignored + 1 if verdict == "ignored" else 0
        if self._ignored > _IGNORED_READINGS and not own_rank():  # ranks get their fastest wish
            seen = f"it ran at {status.core_mhz},{status.mem_mhz} MHz"
            if setting and not setting.core_mhz:
                seen = "another tool has raised the limit"
            cause, self._ignored = f"{in_words(setting)} was set, but did NOT hold: {seen}.", 0
            if not self._falls_back(setting, cause):
                self.stop("not-held", cause)
        elif verdict == "throttled":
            for notices in list(self.listeners):
                notices.note(
                    "not-held",
                    "A clock did NOT hold, as under a power cap. Nothing was learned from it.",
                )
        dram = usage.dram_active if usage else None
        core_mhz = None if status.idle else status.core_mhz
        return [Reading(now_s, setting, verdict == "held", core_mhz, self._busy, dram)]

    def _energy_steps(self, until_s: float) -> list[Event]:
        """Some sensors step every millisecond. Those steps are joined."""
        points: list[Point] = []
        for point in self.sensor.steps(self._metered_s, until_s):
            if not points or point.fault or point.time_s - points[-1].time_s >= 0.015:
                points.append(point)
        self._metered_s = points[-1].time_s if points else self._metered_s
        return [
            EnergyStep(before.time_s, after.time_s, after.total_j - before.total_j)
            for before, after in pairwise(points)
            if not after.fault and after.total_j > before.total_j
        ]
