"""The only way to a device's setting, and the only judge of whether it held."""

import time
import warnings
from collections import deque
from contextlib import ExitStack
from dataclasses import dataclass, replace
from statistics import median
from typing import Literal, Self

from synergy_ml.base.errors import SynergyWarning
from synergy_ml.core.settings import Setting
from synergy_ml.devices.device import Device, Status, misses_clock
from synergy_ml.keeper.client import KeeperClient
from synergy_ml.keeper.controls import read_only
from synergy_ml.keeper.errors import (
    PERMISSION_REMEDY,
    BusyError,
    DeviceError,
    NoPermissionError,
    NotGrantedError,
)
from synergy_ml.keeper.limits import LEAST_DWELL_S, site_limits

# throttled: the device ran below the setting. ignored: above it, or at another memory clock.
Verdict = Literal["held", "throttled", "ignored"]

_POLL_S = 0.002
_FIRST_PATIENCE_S = 0.6  # a switch is reported to take up to half a second
_LEAST_PATIENCE_S = 0.1


@dataclass(frozen=True)
class Change:
    """The answer to a request."""

    setting: Setting | None  # None: untouched, or the device lists no clocks
    refusal: str | None = None  # why it was not applied, and the remedy
    adjustment: str | None = None  # says so, if the setting is not the one asked for
    wait_s: float = 0.0  # nothing was done yet, and it should be asked for again after so long
    start_s: float = 0.0  # the device took the setting between these two moments
    end_s: float = 0.0
    was_seen: bool = False  # otherwise `end_s` is what switches usually take

    @property
    def applied(self) -> bool:
        return not (self.refusal or self.wait_s)


class Actuator:
    """Its device goes back to how it was found at `release`, or when the process ends."""

    dwell_s = LEAST_DWELL_S  # the least time between two switches
    refusal: str | None = None  # set where every request is known to fail

    def __init__(self, device: Device) -> None:
        self.device = device
        self.setting: Setting | None = None
        self._took_s: deque[float] = deque(maxlen=9)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    def request_clock(self, core_mhz: int, mem_mhz: int | None = None) -> Change:
        """The nearest setting that is allowed. Otherwise as `request`."""
        try:
            clocks = self.device.clocks()
        except DeviceError as error:
            return Change(None, f"It lists no clocks: {error}.")
        change = self.request(clocks.nearest(core_mhz, mem_mhz))
        return replace(change, adjustment=clocks.adjustment(core_mhz, mem_mhz))

    def request(self, setting: Setting | None, *, waits: bool = True) -> Change:
        """Returns once the device has taken it. None is untouched, which never has to wait.

        Raises BusyError if another program holds the device. Any other failure is a refusal.
        """
        if not (setting or self.setting):
            return Change(None)
        try:
            wait_s, start_s = self._write(setting, waits)
        except BusyError as error:
            message = f"{self.device.id}: {error}. Wait for it to end, or choose another GPU."
            raise BusyError(message) from None
        except DeviceError as error:
            return Change(setting, _refusal(setting, error))
        if wait_s:
            return Change(setting, wait_s=wait_s)
        earlier, self.setting = self.setting, setting
        was_seen = setting != earlier and self._await(earlier, start_s)
        end_s = self._now_s() if was_seen else max(self._now_s(), start_s + self._usual_s)
        return Change(setting, start_s=start_s, end_s=end_s, was_seen=was_seen)

    def held(self, status: Status) -> Verdict:
        """By a reading under load. Under a power limit, a lower clock is what was asked for."""
        setting = self.setting
        if not setting or status.idle:
            return "held"
        if status.mem_mhz and misses_clock(status.mem_mhz, setting.mem_mhz):
            return "ignored"
        if status.core_mhz and setting.core_mhz and misses_clock(status.core_mhz, setting.core_mhz):
            below = "held" if setting.power_limit_w else "throttled"
            return "ignored" if status.core_mhz > setting.core_mhz else below  # type: ignore[return-value]
        return "held"

    def release(self) -> None:
        """Back to untouched, and free for others. Warns of what could not be restored."""
        self.request(None)

    def _write(self, setting: Setting | None, waits: bool) -> tuple[float, float]:
        """How long to wait before asking again, or 0; and when the write began."""
        raise NotImplementedError

    def _now_s(self) -> float:
        return time.monotonic()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    @property
    def _usual_s(self) -> float:
        return median(self._took_s) if self._took_s else 0.0

    def _await(self, earlier: Setting | None, start_s: float) -> bool:
        """Whether the device was seen to take the setting. An idle one shows nothing."""
        limited = any(each and each.power_limit_w for each in (earlier, self.setting))
        patience_s = max(3 * self._usual_s, _LEAST_PATIENCE_S)
        deadline_s = self._now_s() + (patience_s if self._took_s or limited else _FIRST_PATIENCE_S)
        while self._now_s() < deadline_s:
            status = self.device.status()
            if status.idle or not status.core_mhz:
                break
            if not limited and self._shows(status, earlier):
                self._took_s.append(self._now_s() - start_s)
                return True
            self.sleep(_POLL_S)
        return False

    def _shows(self, status: Status, earlier: Setting | None) -> bool:
        has_moved = not earlier or (status.core_mhz, status.mem_mhz) != (
            earlier.core_mhz,
            earlier.mem_mhz,
        )
        return has_moved and self.held(status) == "held"


class KeeperActuator(Actuator):
    def __init__(self, device: Device) -> None:
        super().__init__(device)
        self.dwell_s = site_limits().dwell_s
        self._keeper = KeeperClient()

    def release(self) -> None:
        self.setting = None
        try:
            failures = self._keeper.close()
        except DeviceError as error:
            failures = {self.device.id: str(error)}
        for device_id, cause in failures.items():
            message = f"The clocks of {device_id} were not restored: {cause}."
            warnings.warn(f"{message} Run `synergy-ml restore`.", SynergyWarning, stacklevel=2)

    def _write(self, setting: Setting | None, waits: bool) -> tuple[float, float]:
        device = self.device
        if setting is None:
            return 0.0, self._keeper.reset(device.id)
        # Under load, memory runs at its default unasked.
        mem_mhz = None if setting.mem_mhz == device.clocks().default.mem_mhz else setting.mem_mhz
        return self._keeper.set(device.vendor, device.id, setting.core_mhz, mem_mhz, waits=waits)


class ReplayActuator(Actuator):
    def _write(self, setting: Setting | None, waits: bool) -> tuple[float, float]:
        self.device.move_to(setting or self.device.clocks().default)  # type: ignore[attr-defined]
        return 0.0, self._now_s()


class ReadOnlyActuator(Actuator):
    """It starts and contacts no keeper: one that is running has another environment."""

    def __init__(self, device: Device, refusal: str) -> None:
        super().__init__(device)
        self.refusal = refusal

    def request(self, setting: Setting | None, *, waits: bool = True) -> Change:
        unwritten = f"{self.refusal} {setting} MHz was not written."
        return Change(setting, unwritten if setting else None)


def actuator_for(device: Device) -> Actuator:
    if device.vendor == "replay":
        return ReplayActuator(device)
    if read_only():
        return ReadOnlyActuator(device, "SYNERGY_READ_ONLY is set.")
    if device.is_slice:
        return ReadOnlyActuator(device, str(device.clock_refusal()))
    return KeeperActuator(device)


class Actuators(ExitStack):
    """One for each device that is asked for. All are released together."""

    def __init__(self) -> None:
        super().__init__()
        self._by_id: dict[str, Actuator] = {}

    def of(self, device: Device) -> Actuator:
        if device.id not in self._by_id:
            self._by_id[device.id] = self.enter_context(actuator_for(device))
        return self._by_id[device.id]


def _refusal(setting: Setting | None, error: DeviceError) -> str:
    if isinstance(error, NotGrantedError):
        return f"No permission. {error}."
    if isinstance(error, NoPermissionError):
        return f"No permission. {PERMISSION_REMEDY}"
    return f"Setting {setting} MHz failed: {error}." if setting else f"Restoring failed: {error}."
