"""`TaskStream`: tasks of a few types, spread over devices by what each is seen to cost."""

import threading
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from synergy_ml.base.errors import InputError, SynergyError
from synergy_ml.base.files import StrPath
from synergy_ml.modeling.catalog import load_model
from synergy_ml.modeling.model import Model
from synergy_ml.modeling.prediction import Prediction
from synergy_ml.scheduling.faults import UnfinishedError
from synergy_ml.scheduling.node import DeviceIds, Node
from synergy_ml.scheduling.options import number, require_devices
from synergy_ml.scheduling.outcome import RunOutcome
from synergy_ml.scheduling.rows import Rows
from synergy_ml.scheduling.streams.batches import Task
from synergy_ml.scheduling.streams.loop import Iteration, Parts, StreamLoop
from synergy_ml.scheduling.streams.planning import Planner
from synergy_ml.scheduling.streams.queues import Queues
from synergy_ml.scheduling.streams.relations import Cell, Relations
from synergy_ml.scheduling.streams.rules import Rule
from synergy_ml.scheduling.streams.seeding import predicted_cell
from synergy_ml.scheduling.streams.tuning import BlockTuner
from synergy_ml.scheduling.tasks.table import read_tasks

_SHORTEST_S = 1e-9


@dataclass(frozen=True, kw_only=True)
class StreamOutcome(RunOutcome):
    iterations: tuple[Iteration, ...]  # the last thousand


class TaskStream:
    """Runs tasks on several devices, and learns what each type of task costs on each.

    devices: names of your choice, which your tasks receive.
    rule: which type a device takes next: the least `energy` or `time`, either also `-per-flop` or
        `-per-byte`. A dict gives a weighted mix.
    update: the weight of the newest measurement in the table, from 0 to 1.
    tune_tasks, tune_share, tune_s: how much a device runs of a type that is new to it: a number of
        tasks (10 by default), a share of the queue, or for a time.
    may_idle: under an energy rule, leave a device idle when the node then spends less.
    device_ids: the sensor behind each name. busy_power_w stands in where there is none.
    idle_power_w: by device, and for "host".
    """

    def __init__(
        self,
        devices: Iterable[str],
        *,
        rule: str | Mapping[str, float] = "energy",
        update: float = 0.8,
        tune_tasks: int | None = None,
        tune_share: float | None = None,
        tune_s: float | None = None,
        may_idle: bool = True,
        device_ids: DeviceIds | None = None,
        idle_power_w: Mapping[str, float] | None = None,
        busy_power_w: Mapping[str, float] | None = None,
    ) -> None:
        node = Node(
            _names(devices),
            device_ids=device_ids,
            idle_power_w=idle_power_w,
            busy_power_w=busy_power_w,
        )
        self._rule, relations = Rule(rule), Relations()
        planner = Planner(relations, self._rule, node.idle, may_idle)
        tuner = BlockTuner(tune_tasks, tune_share, tune_s)
        self._parts = Parts(
            node, Queues(), relations, planner, tuner, number(update, "update", 0, 1)
        )
        self._running = threading.Lock()

    def add(
        self,
        task_type: str,
        run: Callable[[str], Any],
        *,
        flops: float | None = None,
        bytes: float | None = None,
        devices: Iterable[str] | None = None,
    ) -> Future[Any]:
        """Queue `run(device)`, which must return only when the device has finished.

        Any thread or task may call this, also during `run`. `devices` limits the whole type.
        """
        if not (isinstance(task_type, str) and callable(run)):
            raise InputError("add takes a type's name, and a function to call as run(device).")
        node, cells = self._parts.node, self._parts.relations.cells
        for name, value in (("flops", flops), ("bytes", bytes)):
            if value is not None:
                number(value, name)
            elif name in self._rule.counts and all(
                getattr(cells.get((device, task_type)), name, None) is None for device in node.names
            ):
                raise InputError(f"The rule needs each task's {name}. Give add {name}=.")
        devices_of = self._parts.queues.devices_of
        if devices is not None:
            require_devices(allowed := _names(devices), node.names, "devices")
            devices_of[task_type] = allowed
        devices_of.setdefault(task_type, node.names)
        task = Task(task_type, run, flops, bytes)
        self._parts.queues.add(task_type, task)
        return task.future

    def run(self, *, until: threading.Event | None = None) -> StreamOutcome:
        """Work until no task waits. With `until`, keep taking new tasks until that is set."""
        node = self._parts.node
        if not self._running.acquire(blocking=False):
            raise SynergyError("The stream is already running. Tasks that you add will be run.")
        with ExitStack() as stack:
            stack.callback(self._running.release)
            stack.enter_context(node.metered())
            threads = {name: stack.enter_context(ThreadPoolExecutor(1)) for name in node.names}
            loop, start_s = StreamLoop(self._parts, threads), time.monotonic()
            loop.run(until)
            totals = node.outcome((start_s, time.monotonic()), loop.worked)
            loop.read_meters()
        outcome = StreamOutcome(**vars(totals), iterations=tuple(loop.iterations))
        if self._rule.favours_energy and not all(each.in_total for each in outcome.devices):
            note = "Where a device's energy is unknown, its power is taken as constant."
            outcome = replace(outcome, notes=(*outcome.notes, note))
        if loop.failures:
            raise UnfinishedError(loop.failures, outcome)
        return outcome

    @property
    def table(self) -> list[dict[str, Any]]:
        """A row for each device and type: the mean task's time_s, energy_j, flops and bytes."""
        cells = self._parts.relations.cells.copy()
        return [{"device": at, "type": kind, **asdict(cell)} for (at, kind), cell in cells.items()]

    def save(self, path: StrPath) -> None:
        """Write the table and the history of workloads."""
        relations = self._parts.relations
        Relations(relations.cells.copy(), relations.workloads.copy()).save(Path(path))

    def load(self, path: StrPath) -> None:
        """Take up what `save` wrote, so that those types need no tuning."""
        loaded, relations = Relations.load(Path(path)), self._parts.relations
        relations.cells.update(loaded.cells)
        relations.workloads.update(loaded.workloads)

    def seed(self, tasks: Rows) -> None:
        """Start from a task table as `schedule` reads it, in which a task stands for a type."""
        table = read_tasks(tasks)
        require_devices(table.devices, self._parts.node.names, table.label)
        for way in map(table.assignment, table.is_default.nonzero()[0].tolist()):
            cell = Cell(max(way.time_s, _SHORTEST_S), way.energy_j, basis="seeded")
            self._parts.relations.cells.setdefault((way.device, way.task), cell)

    def seed_predicted(
        self, device: str, predictions: Iterable[Prediction], *, model: StrPath | Model
    ) -> None:
        """Start from what `predict` returned for this device. A kernel's name is the type."""
        require_devices([device], self._parts.node.names, "seed_predicted")
        loaded = load_model(model)
        for each in predictions:
            self._parts.relations.cells.setdefault(
                (device, each.name), predicted_cell(each, loaded)
            )


def _names(devices: Iterable[str]) -> list[str]:
    names = [devices] if isinstance(devices, str) else list(dict.fromkeys(devices))
    if not names or not all(isinstance(name, str) for name in names):
        raise InputError(f"devices is {devices!r}. Give at least one name, such as 'gpu0'.")
    return names
