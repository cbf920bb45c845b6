"""What the stream has learned: the relations table, and the history of workloads."""

from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, Struct

from synergy_ml.base.files import JsonFormat
from synergy_ml.core.schemas import Amount, Positive, read_document

_FORMAT = JsonFormat("stream table", 1, "Delete it, and the stream learns it again.")
_QUANTITIES = ("time_s", "energy_j", "flops", "bytes")

Combination = tuple[tuple[str, str], ...]  # the working devices, each with its task type


@dataclass
class Cell:
    """The mean task of one type on one device. None is unknown."""

    time_s: float
    energy_j: float | None = None
    flops: float | None = None
    bytes: float | None = None
    basis: str = "measured"  # or "seeded", until the first measurement


class _StoredCell(Struct):
    device: str
    type: str
    basis: Literal["measured", "seeded"]
    time_s: Positive
    energy_j: Amount | None = None
    flops: Amount | None = None
    bytes: Amount | None = None


class _StoredWorkload(Struct):
    device: str
    type: str
    tasks: Annotated[int, Meta(ge=1, le=10**18)]


class _StoredRelations(Struct):
    relations: list[_StoredCell]
    history: list[list[_StoredWorkload]]


@dataclass
class Relations:
    cells: dict[tuple[str, str], Cell] = field(default_factory=dict)  # by device and task type
    workloads: dict[Combination, dict[str, int]] = field(default_factory=dict)  # for its next turn

    def learn(self, device: str, kind: str, reading: Cell, update: float) -> None:
        """Equation 1. The first measurement stands alone, and replaces a seed."""
        old = self.cells.get((device, kind))
        if old is None or old.basis != "measured":
            old, update = old or reading, 1.0
        if reading.energy_j is None and old.energy_j:  # with no sensor, a seed's power stays
            reading = replace(reading, energy_j=old.energy_j / old.time_s * reading.time_s)
        values = [
            _blend(getattr(old, name), getattr(reading, name), update) for name in _QUANTITIES
        ]
        self.cells[device, kind] = Cell(values[0] or 0.0, values[1], values[2], values[3])

    def save(self, path: Path) -> None:
        cells = [
            {"device": device, "type": kind, **asdict(cell)}
            for (device, kind), cell in self.cells.items()
        ]
        history = [
            [{"device": device, "type": kind, "tasks": sizes[device]} for device, kind in key]
            for key, sizes in self.workloads.items()
        ]
        _FORMAT.write(path, {"relations": cells, "history": history}, indent=1)

    @classmethod
    def load(cls, path: Path) -> "Relations":
        stored = read_document(path, _FORMAT, _StoredRelations)
        cells = {
            (c.device, c.type): Cell(c.time_s, c.energy_j, c.flops, c.bytes, c.basis)
            for c in stored.relations
        }
        workloads = {
            tuple((part.device, part.type) for part in turn): {p.device: p.tasks for p in turn}
            for turn in stored.history
        }
        return cls(cells, workloads)


def _blend(old: float | None, read: float | None, update: float) -> float | None:
    if old is None or read is None:
        return old if read is None else read
    return old * (1 - update) + read * update
