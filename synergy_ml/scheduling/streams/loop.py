"""Algorithm 1: iterations, in each of which every device works on one type of task."""

import threading
import time
from collections import deque
from collections.abc import Mapping
from concurrent.futures import Executor, wait
from dataclasses import dataclass

from synergy_ml.launch.interface import DeviceFailedError
from synergy_ml.scheduling.faults import Health
from synergy_ml.scheduling.node import DeviceWork, Node
from synergy_ml.scheduling.streams.batches import Task, TaskBatch
from synergy_ml.scheduling.streams.planning import Backlog, Planner
from synergy_ml.scheduling.streams.queues import Queues
from synergy_ml.scheduling.streams.relations import Relations
from synergy_ml.scheduling.streams.tuning import BlockTuner

_POLL_S = 0.05
_SENSOR_LAG_S = 0.15  # by then the step that ends a batch is in, and reading it does not wait
_KEPT_ITERATIONS = 1000


@dataclass(frozen=True)
class Iteration:
    purpose: str  # "tuning", "balancing" or "retry"
    work: Mapping[str, tuple[str, int, float]]  # by device: task type, tasks done, seconds


@dataclass(frozen=True)
class Parts:
    """What a stream keeps from one run to the next."""

    node: Node
    queues: Queues
    relations: Relations
    planner: Planner
    tuner: BlockTuner
    update: float


class StreamLoop:
    def __init__(self, parts: Parts, threads: Mapping[str, Executor]) -> None:
        self._parts, self._queues, self._threads = parts, parts.queues, threads
        self._health = Health(parts.node.names)
        self._unread: deque[TaskBatch] = deque()
        self._retries: deque[tuple[str, Task, Exception]] = deque()
        self.worked = {name: DeviceWork() for name in parts.node.names}
        self.iterations: deque[Iteration] = deque(maxlen=_KEPT_ITERATIONS)
        self.failures: dict[str, BaseException] = {}

    def run(self, until: threading.Event | None) -> None:
        try:
            while True:
                stays_open = until is not None and not until.is_set()
                if self._retries:
                    self._retry(*self._retries.popleft())
                elif backlogs := self._queues.backlogs(self._health.working, _POLL_S * stays_open):
                    self._iterate(backlogs)
                elif not stays_open:
                    return
        finally:
            for kind, task, _ in self._retries:
                self._queues.put_back(kind, [task])

    def read_meters(self, older_than_s: float = 0.0) -> None:
        """Batches enter the table a little late, so that no device waits for a sensor."""
        parts = self._parts
        while self._unread and time.monotonic() - self._unread[0].span[1] >= older_than_s:
            batch = self._unread.popleft()
            reading = batch.reading(parts.node.work_energy_j(batch.device, batch.span))
            parts.relations.learn(batch.device, batch.kind, reading, parts.update)

    def _iterate(self, backlogs: Mapping[str, Backlog]) -> None:
        parts = self._parts
        for kind, backlog in backlogs.items():
            if not backlog.devices:
                for task in self._queues.take(kind, backlog.tasks):
                    self._give_up(task, DeviceFailedError(f"No device is left for {kind!r}."))
                return
            if new := [at for at in backlog.devices if (at, kind) not in parts.relations.cells]:
                size = parts.tuner.workload(backlog.tasks, len(new))
                batches = [
                    TaskBatch(at, kind, self._queues.take(kind, size), parts.tuner.time_s)
                    for at in new
                ]
                self._run("tuning", [batch for batch in batches if batch.waiting])
                self.read_meters()
                return
        self.read_meters(_SENSOR_LAG_S * parts.node.has_sensors)
        combination, workloads = parts.planner.plan(backlogs)
        batches = [
            TaskBatch(name, kind, self._queues.take(kind, workloads[name]))
            for name, kind in combination
            if name in workloads
        ]
        self._run("balancing", batches)
        if all(len(batch.done) == workloads[batch.device] for batch in batches):
            busy_s = {batch.device: batch.span[1] - batch.span[0] for batch in batches}
            parts.planner.review(combination, workloads, busy_s)

    def _retry(self, kind: str, task: Task, error: Exception) -> None:
        untried = set(self._health.working) - task.failed_on
        if devices := [name for name in self._queues.devices_of[kind] if name in untried]:
            self._run("retry", [TaskBatch(devices[0], kind, deque([task]))])
        else:
            self._give_up(task, error)

    def _give_up(self, task: Task, error: Exception) -> None:
        if not task.future.cancelled():
            self.failures[task.name] = error
            task.future.set_exception(error)

    def _run(self, purpose: str, batches: list[TaskBatch]) -> None:
        interrupted = threading.Event()
        running = [self._threads[batch.device].submit(batch.run, interrupted) for batch in batches]
        try:
            for future in running:
                future.result()
        finally:  # after Ctrl-C too, what has not run stays in the stream
            interrupted.set()
            wait(running)
            for batch in reversed(batches):
                self._queues.put_back(batch.kind, batch.waiting)
                self._record(batch)
        work = {b.device: (b.kind, len(b.done), b.span[1] - b.span[0]) for b in batches}
        self.iterations.append(Iteration(purpose, work))

    def _record(self, batch: TaskBatch) -> None:
        name, did = batch.device, self.worked[batch.device]
        did.add(batch.span)
        did.work += len(batch.done)
        if batch.done:
            self._health.succeeded(name)
        if batch.failure:
            task, error = batch.failure
            task.failed_on.add(name)
            self._retries.append((batch.kind, task, error))
            self._health.failed(name, error)
            did.failure = self._health.causes.get(name)
        elif batch.done:
            self._unread.append(batch)
