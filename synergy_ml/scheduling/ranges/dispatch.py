"""Drives a balancer: on real devices through threads, or on simulated ones in simulated time."""

import heapq
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from functools import partial

from synergy_ml.base.errors import SynergyError
from synergy_ml.scheduling.node import DeviceWork
from synergy_ml.scheduling.ranges.balancing import Balancer

# Runs a package on a device. It may stop early once the third argument, if given, returns True.
RunPackage = Callable[[str, range, Callable[[], bool] | None], None]


def dispatch(
    balancer: Balancer, threads: Mapping[str, Executor], run: RunPackage
) -> dict[str, DeviceWork]:
    """Returns once every result is stored, even if a robbed device has not stopped yet."""
    worked: dict[str, DeviceWork] = defaultdict(DeviceWork)
    running: dict[Future[None], tuple[str, float]] = {}
    while not balancer.is_done:
        for name, package in balancer.hand_out().items():
            robbed = partial(balancer.stored.__contains__, package)
            stop = robbed if balancer.may_be_robbed(name) else None
            start_s = time.monotonic()
            running[threads[name].submit(run, name, package, stop)] = name, start_s
        if not running:
            causes = "; ".join(f"{name}: {each.failure}" for name, each in worked.items())
            raise SynergyError(f"Every device failed, and no array was changed. {causes}")
        for future in wait(running, return_when=FIRST_COMPLETED).done:
            name, start_s = running.pop(future)
            worked[name].add((start_s, time.monotonic()))
            if error := future.exception():
                worked[name].failure = str(error) or repr(error)
                balancer.fail(name)
            else:
                _store(balancer, name, worked[name])
    for name, start_s in running.values():
        worked[name].add((start_s, time.monotonic()))
    return dict(worked)


def simulate(
    balancer: Balancer, seconds: Callable[[str, range], float]
) -> tuple[float, dict[str, DeviceWork]]:
    """The run's time and what each device did, if `seconds` is what a package takes."""
    worked: dict[str, DeviceWork] = defaultdict(DeviceWork)
    running: list[tuple[float, str, float]] = []
    now_s = 0.0
    while not balancer.is_done:
        for name, package in balancer.hand_out().items():
            heapq.heappush(running, (now_s + seconds(name, package), name, now_s))
        now_s, name, start_s = heapq.heappop(running)
        worked[name].add((start_s, now_s))
        _store(balancer, name, worked[name])
    for _, name, start_s in running:
        worked[name].add((start_s, now_s))
    return now_s, dict(worked)


def _store(balancer: Balancer, name: str, did: DeviceWork) -> None:
    slabs = len(balancer.running[name])
    did.work += slabs * balancer.finish(name)
