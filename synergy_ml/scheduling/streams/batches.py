"""A device's tasks for one iteration, and the running of them."""

import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from synergy_ml.scheduling.node import Span
from synergy_ml.scheduling.streams.relations import Cell


@dataclass(eq=False)
class Task:
    name: str
    run: Callable[[str], Any]
    flops: float | None
    bytes: float | None
    future: Future[Any] = field(default_factory=Future)
    failed_on: set[str] = field(default_factory=set)


@dataclass(eq=False)
class TaskBatch:
    device: str
    kind: str
    waiting: deque[Task]
    time_limit_s: float | None = None
    done: list[Task] = field(default_factory=list)
    failure: tuple[Task, Exception] | None = None
    span: Span = (0.0, 0.0)

    def run(self, interrupted: threading.Event) -> None:
        """Stops at the first task that fails. Those that it did not reach stay in `waiting`."""
        start_s = time.monotonic()
        while self.waiting and not (self.failure or interrupted.is_set()):
            task = self.waiting.popleft()
            if not (task.future.running() or task.future.set_running_or_notify_cancel()):
                continue
            try:
                result = task.run(self.device)
            except Exception as error:
                self.failure = task, error
            except BaseException as ending:
                task.future.set_exception(ending)
                self.span = start_s, time.monotonic()
                raise
            else:
                self.done.append(task)
                task.future.set_result(result)
            if self.time_limit_s and time.monotonic() - start_s >= self.time_limit_s:
                break
        self.span = start_s, time.monotonic()

    def reading(self, energy_j: float | None) -> Cell:
        def mean(values: list[float | None]) -> float | None:
            known = [value for value in values if value is not None]
            return fmean(known) if known else None

        return Cell(
            (self.span[1] - self.span[0]) / len(self.done),
            energy_j and energy_j / len(self.done),
            mean([task.flops for task in self.done]),
            mean([task.bytes for task in self.done]),
        )
