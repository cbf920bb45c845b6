"""Programs for a virtual machine, and what became of them."""

import random
import tempfile
from contextlib import closing, contextmanager
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

import synergy_ml as sy
from synergy_ml.commands.governing import Governing
from synergy_ml.core.notices import Notices
from synergy_ml.devices.discovery import find_devices
from synergy_ml.sources.requests import parse_request
from synergy_ml.sources.watched.frames import LAUNCH
from tests.standin.situations import random_program
from tests.standin.virtual import Totals, virtual_machine


class Run(NamedTuple):
    whole: Totals
    second_half: Totals
    worst_time_ratio: float  # had it ended after any step from the tenth second on
    report: object

    @property
    def intervals_hold(self):
        (time_low, time_high), (low, high) = (
            self.report.tuning.time_interval,
            self.report.tuning.energy_interval,
        )
        time, energy = self.whole.time_ratio, self.whole.energy_ratio
        return time_low - 1e-9 <= time <= time_high + 1e-9 and low - 1e-9 <= energy <= high + 1e-9


def steady(load, step_s=0.1):
    return lambda number, elapsed_s: (load, step_s)


@contextmanager
def _through_tune(machine, **request):
    with sy.tune(device=0, **request) as tuning:

        def step(load, seconds):
            machine.work(load, seconds)
            tuning.step()

        yield step, tuning


@contextmanager
def _through_phases(machine, lever, **request):
    with sy.Queue(device=0, lever=lever) as queue:

        def step(load, seconds):
            with queue.phase("step", **request):
                machine.work(load, seconds)

        yield step, queue


@contextmanager
def _through_counters(machine, **request):
    gpus = find_devices(range(len(machine.gpus)))
    governing = Governing(gpus, parse_request(**request), Notices())
    with closing(governing):
        yield (
            lambda load, seconds: machine.work(load, seconds, machine.gpus),
            SimpleNamespace(report=lambda: governing.reports()[0]),
        )


def watched_launch(machine, governing, kernel, load, seconds, gpus=None):
    """The library tells of it as it is asked for, and as it ends. Every launch has one size."""
    machine.launches = getattr(machine, "launches", 0) + 1
    record = np.zeros(1, LAUNCH)
    record["kernel"], record["number"] = kernel, machine.launches
    record["start_ns"] = machine.now_s * 1e9
    for is_done in (False, True):
        if is_done:
            machine.work(load, seconds, gpus)
            record["end_ns"] = machine.now_s * 1e9
        for session in governing.sessions[: len(gpus or [0])]:
            governing.hear(session.device, record.copy())


@contextmanager
def _through_launches(machine, **request):
    gpus = find_devices(range(len(machine.gpus)))
    governing = Governing(gpus, parse_request(**request), Notices())

    def step(load, seconds):
        for kernel, share in enumerate((0.6, 0.3, 0.1) if seconds > 0.01 else (1,)):
            watched_launch(machine, governing, kernel, load, share * seconds, machine.gpus)

    with closing(governing):
        yield step, SimpleNamespace(report=lambda: governing.reports()[0])


WAYS = {
    "tune": _through_tune,
    "phases": _through_phases,
    "counters": _through_counters,
    "launches": _through_launches,
}


def run(
    steps, *, way="tune", seconds=60, target="MIN_ENERGY", max_slowdown=0.05, lever=None, **machine
):
    """`steps(number, elapsed_s)` gives each step's load and untouched time, before noise.

    `way` is one of `WAYS`, or a function like theirs.
    """
    noise, chance = machine.get("noise", 0.01), random.Random(machine.get("seed", 0))
    with virtual_machine(**machine) as virtual:
        with WAYS.get(way, way)(virtual, target=target, max_slowdown=max_slowdown, lever=lever) as (
            step,
            source,
        ):
            start, middle, worst, number = virtual.totals(), None, 1.0, 0
            while (so_far := virtual.totals().since(start)).time_s < seconds:
                if so_far.time_s >= seconds / 2:
                    middle = middle or virtual.totals()
                if so_far.time_s >= 10:
                    worst = max(worst, so_far.time_ratio)
                load, step_s = steps(number, so_far.time_s)
                step(load, step_s * chance.lognormvariate(0, noise))
                number += 1
            end = virtual.totals()
        return Run(
            so_far, end.since(middle or start), max(worst, so_far.time_ratio), source.report()
        )


def run_random(compute, memory, seed, **machine):
    """A random program, in one of the ways. Half follow a run that stored what suited `memory`."""
    steps, seconds, words = random_program(compute, memory, seed)
    options = {"way": list(WAYS)[seed % len(WAYS)], "seed": seed, **machine}
    with tempfile.TemporaryDirectory() as folder:
        if seed // len(WAYS) % 2:
            run(steady(memory), seconds=3, max_slowdown=None, cache_dir=folder, **options)
        return run(
            steps, seconds=seconds, cache_dir=folder, **options
        ), f"{options['way']}; {words}"
