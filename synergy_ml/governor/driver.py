"""The one thread that drives a device's control, shared by all that use the device."""

import os
import threading
from contextlib import ExitStack

from synergy_ml.core.notices import Notices
from synergy_ml.devices.actuator import actuator_for
from synergy_ml.devices.device import Device
from synergy_ml.devices.meter import metering
from synergy_ml.governor.control import TICK_S, Control

_PATIENCE_S = 60.0  # a keeper that hangs must not hang the program
_LOOKS = 5  # at `gives_way`, within one tick


class Driver:
    """Obtained from `join`.

    A turn holds the interpreter's lock for a millisecond. A program sets `gives_way` while its
    device may be waiting for Python, and a turn is then put off, by one tick at most.
    """

    gives_way = False

    def __init__(self, device: Device) -> None:
        self._stack = ExitStack()
        (self.meter,) = self._stack.enter_context(metering([device]))
        self.control = Control(actuator_for(device), self.meter)
        self._woken, self._turned = threading.Event(), threading.Condition()
        self._begun = self._ended = 0
        self._stopping = False
        self._thread = threading.Thread(target=self._drive, name="synergy-ml governor", daemon=True)
        self._thread.start()

    def wake(self) -> None:
        self._woken.set()

    def catch_up(self) -> None:
        """Until all that the sources hold now has been heard, and acted on."""
        if self._thread.is_alive():
            with self._turned:
                turn = self._begun + 1
                self.wake()
                self._turned.wait_for(lambda: self._ended >= turn or self._stopping, _PATIENCE_S)

    def leave(self, notices: Notices) -> None:
        """The last to leave restores the device."""
        with _registry_lock:
            self.control.listeners.remove(notices)
            if not self.control.listeners:
                del _drivers[self.control.device.id]
                self._stop()

    def _stop(self) -> None:
        self._stopping = True
        self.wake()
        self._thread.join()
        with self._stack:
            self.control.close()

    def _drive(self) -> None:
        control = self.control
        while not self._stopping:
            self._woken.clear()
            self._begun += 1
            started_s = control.clock()
            try:
                control.tick()
            except Exception as error:  # the user's program goes on
                control.stop("failed", f"Governing failed: {error!r}.")
                control.untouch()
            with self._turned:
                self._ended += 1
                self._turned.notify_all()
            self._woken.wait(started_s + TICK_S - control.clock())
            self._give_way()

    def _give_way(self) -> None:
        for _ in range(_LOOKS):
            if not self.gives_way or self._woken.wait(TICK_S / _LOOKS):
                return


_drivers: dict[str, Driver] = {}
_registry_lock = threading.Lock()


def join(device: Device, notices: Notices) -> Driver:
    """`notices` hears of what goes wrong with the device, until it leaves."""
    with _registry_lock:
        if device.id not in _drivers:
            _drivers[device.id] = Driver(device)
        driver = _drivers[device.id]
        driver.control.listeners.append(notices)
        return driver


def _forget_drivers() -> None:
    """A forked child has none of their threads."""
    global _registry_lock
    _registry_lock = threading.Lock()
    _drivers.clear()


os.register_at_fork(after_in_child=_forget_drivers)
