"""Runs programs on the stand-in GPU in virtual time, under the real sources and governor.

A program is an ordinary function. It calls `machine.work` and `machine.wait`, and the governor
takes its turns meanwhile. Only the keeper, the meter's hunt for steps and the threads are left out.
"""

import math
import tempfile
import time
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple
from weakref import WeakSet

import pytest
from greenlet import getcurrent, greenlet

from synergy_ml.devices.actuator import Actuator
from synergy_ml.devices.timeline import Timeline
from synergy_ml.governor import driver
from synergy_ml.governor.control import TICK_S, Control
from synergy_ml.keeper import nvml
from tests.standin.fixtures import installed
from tests.standin.loads import Board
from tests.standin.nvml import build

START_S = 1000.0


class Totals(NamedTuple):
    time_s: float
    energy_j: float
    untouched_s: float
    untouched_j: float

    def since(self, earlier):
        return Totals(*(now - then for now, then in zip(self, earlier, strict=True)))

    @property
    def time_ratio(self):
        return self.time_s / self.untouched_s

    @property
    def energy_ratio(self):
        return self.energy_j / self.untouched_j


class _Actuator(Actuator):
    def __init__(self, device, machine):
        super().__init__(device)
        self._now_s, self.sleep = machine.clock, machine.pause
        self._found_mw = self.power_limits and 1000 * self.power_limits.found_w

    def _write(self, setting, waits):
        handle = self.device._handle
        if any(each and each.power_limit_w for each in (setting, self.setting)):
            limit_mw = 1000 * (setting.power_limit_w if setting else 0) or self._found_mw
            nvml.call("nvmlDeviceSetPowerManagementLimit", handle, limit_mw)
        if setting and setting.core_mhz:
            nvml.call("nvmlDeviceSetGpuLockedClocks", handle, setting.core_mhz, setting.core_mhz)
        elif self.setting and self.setting.core_mhz:
            nvml.call("nvmlDeviceResetGpuLockedClocks", handle)
        return 0.0, self._now_s()


class _Meter:
    def __init__(self, device, machine):
        self._timeline, self._device, self._machine = Timeline("counter"), device, machine
        self._counter_j, self.steps = device.energy_j(), self._timeline.inner_points
        self._timeline.add_step(machine.now_s // 0.1 * 0.1, 0.0, 0.0, None)
        self.task = machine.every(
            lambda: 0.1 * (math.floor(machine.now_s * 10 + 1e-6) + 1), self._read
        )
        self._moments = WeakSet()
        self.keep = self._moments.add

    def _read(self):
        earlier_j, self._counter_j = self._counter_j, self._device.energy_j()
        self._timeline.add_step(self._machine.now_s, self._counter_j - earlier_j, 0.0, None)
        if self._timeline.is_full:
            self._timeline.thin(moment.time_s for moment in self._moments)

    def wait_until(self, moment_s):
        while self._timeline.points[-1].time_s < moment_s:
            self._machine.pause(0.1)

    def energy(self, start_s, end_s, estimate=False):
        self.wait_until(end_s)
        return self._timeline.energy(start_s, end_s)


class _Driver(driver.Driver):
    def __init__(self, device, machine):
        self._machine, self._stack, self._turns = machine, ExitStack(), 0
        self.meter = _Meter(device, machine)
        actuator = _Actuator(device, machine)
        self.control = Control(actuator, self.meter, clock=machine.clock, seed=machine.seed)
        self._woken = SimpleNamespace(is_set=False, wait=self._wait)
        self._task = machine.every(lambda: machine.now_s + TICK_S, self._turn)
        machine.controls.append(self.control)

    def _wait(self, seconds):
        if not self._woken.is_set:
            self._machine.pause(seconds)
        return self._woken.is_set

    def _turn(self):
        self._give_way()
        self._is_turning, self._woken.is_set = True, False
        self.control.tick()
        self._turns, self._is_turning = self._turns + 1, False

    def wake(self):
        if self._task in self._machine.due_s and not getattr(self, "_is_turning", False):
            self._machine.due_s[self._task], self._woken.is_set = self._machine.now_s, True

    def catch_up(self):
        turns = self._turns + 1 + getattr(self, "_is_turning", False)
        while self._turns < turns:
            self.wake()
            self._machine.pause(1e-6 if self._turns + 1 == turns else 1e-3)

    def _stop(self):
        for task in (self._task, self.meter.task):
            del self._machine.due_s[task]
            task.parent = getcurrent()
            task.throw()  # a greenlet that waits is never collected
        self.control.close()


class Machine:
    def __init__(self, standin, board, seed, **traits):
        self.now_s, self.seed, self.controls = START_S, seed, []
        self._standin, self.gpus = standin, standin.gpus
        self.gpu, self.due_s = self.gpus[0], {}
        self._waited_s = 0.0
        for number, gpu in enumerate(self.gpus):
            board.install(gpu, seed=8 * seed + number, **traits)

    def clock(self):
        return self.now_s

    def every(self, next_s, action):
        def repeat():
            while True:
                self.pause(next_s() - self.now_s)
                action()

        task = greenlet(repeat)
        self.due_s[task] = self.now_s
        return task

    def pause(self, seconds):
        """Lets whichever task is due first go on."""
        self.due_s[getcurrent()] = self.now_s + seconds
        task = min(self.due_s, key=self.due_s.__getitem__)
        self.now_s = max(self.now_s, self.due_s[task])
        self._standin.set_time(self.now_s)
        if task is not getcurrent():
            task.switch()

    def work(self, load, seconds, gpus=None):
        """Launches so many untouched seconds of a load, or of each GPU's own, and waits."""
        gpus = gpus or [self.gpu]
        for gpu in gpus:
            if load and getattr(gpu, "following", None) is not load:
                gpu.follow(load)
                gpu.following = load
            gpu.launch(seconds)
        while (left_s := max(gpu.launch(0) for gpu in gpus)) > 0:
            switching_s = min(gpu.switched_s - self.now_s for gpu in gpus)
            self.pause(max(min(left_s, 0.02 if switching_s <= 0 else switching_s), 1e-9))

    def wait(self, seconds):
        """Time on the host, which no clock changes."""
        self._waited_s += seconds
        self.pause(seconds)

    def totals(self):
        """The truth so far, for the first GPU."""
        gpu, waited_s = self.gpu, self._waited_s
        energy_j, idle_j = gpu.energy_j(), waited_s * gpu.idle_w
        return Totals(self.now_s, energy_j, gpu.untouched_s + waited_s, gpu.untouched_j + idle_j)


class RealTimeMachine(Machine):
    """The same, with the keeper, the meter and the threads."""

    now_s = property(lambda _: time.monotonic(), lambda *_: None)

    def pause(self, seconds):
        time.sleep(seconds)

    def totals(self):
        """The host's time between steps would have passed untouched too."""
        gpu, now_s = self.gpu, self.now_s
        energy_j, idle_s = gpu.energy_j(), now_s - gpu.busy_s
        return Totals(
            now_s, energy_j, gpu.untouched_s + idle_s, gpu.untouched_j + idle_s * gpu.idle_w
        )


@cache
def _library():
    folder = tempfile.TemporaryDirectory()
    return build(Path(folder.name)), folder


@contextmanager
def virtual_machine(board=None, *, seed=0, gpus=1, cache_dir=None, real_time=False, **traits):
    """`traits` are those of `Board.install`. Nothing is learned from an earlier machine."""
    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory() as folder:
        patch.setenv("SYNERGY_CACHE_DIR", str(cache_dir or folder))
        with installed(
            _library()[0], Path(folder), patch, gpus, START_S * (not real_time)
        ) as standin:
            if real_time:
                yield RealTimeMachine(standin, board or Board(), seed, **traits)
                return
            machine = Machine(standin, board or Board(), seed, **traits)
            patch.setattr(driver, "Driver", lambda device: _Driver(device, machine))
            patch.setattr(driver, "_drivers", {})
            yield machine
