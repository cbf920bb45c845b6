"""The design table that `explore` writes as it measures, and takes up again on a later run."""

import csv
import io
from collections.abc import Iterable, Mapping
from pathlib import Path

from synergy_ml.base.errors import InputError
from synergy_ml.base.files import MarkedKind, append, is_stream, read_bytes, write_atomically
from synergy_ml.scheduling.designs.table import (
    DEVICE,
    ONLY_DEVICE,
    RUN,
    DesignSample,
    Value,
    read_designs,
)
from synergy_ml.tables.headers import TableSchema
from synergy_ml.tables.text_table import guard_formula, read_text_table

_FIGURES = ("time_s", "energy_j", "operations", "idle_w", "whole_system", "feasible", "note")
DESIGN_TABLE = MarkedKind("design table", rb'"?device"?,[^\n]*' + '"?,"?'.join(_FIGURES).encode())


class DesignRecord:
    """Rows are only ever added. A new variable gets a column at the end."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.earlier: list[DesignSample] = []
        self._columns: list[str] = []
        self._run = ""
        self._runs: set[str] = set()
        self._designs: set[frozenset[tuple[str, Value]]] = set()
        if is_stream(path) or not path.is_file() or not path.stat().st_size:
            return
        table = read_text_table(path, TableSchema(_FIGURES))
        self._columns, self._runs = list(table.header.names), set(table.text(RUN, optional=True))
        names = [name for name in self._columns if name not in (*_FIGURES, RUN, "")]
        if len(table):
            self.earlier = read_designs(path, variables=[n for n in names if n != DEVICE])
        for cells in zip(*(table.text(name, optional=True) for name in names), strict=True):
            self._designs.add(_key(dict(zip(names, cells, strict=True))))

    def begin(self, run: str) -> None:
        if self._runs - {run, ""}:
            raise InputError(
                f"{self.path}: its designs ran another command, or were read by other sensors, so "
                "new ones cannot join them. Name another file."
            )
        self._run = run

    def has(self, design: Mapping[str, Value]) -> bool:
        return _key({DEVICE: ONLY_DEVICE, **design}) in self._designs

    def add(self, sample: DesignSample) -> None:
        figures = {name: getattr(sample, name) for name in _FIGURES}
        row = {DEVICE: sample.device, **sample.values, **figures, RUN: self._run}
        added = [name for name in row if name not in self._columns]
        is_new, self._columns = not self._columns, self._columns + added
        line = _line(row.get(name, "") for name in self._columns)
        if is_new:
            write_atomically(self.path, _line(added) + line)
        elif is_stream(self.path):
            append(self.path, line)
        else:
            header, *rows = read_bytes(self.path).splitlines()
            lines = [header + b"," + _line(added).rstrip() if added else header, *rows, line]
            write_atomically(self.path, b"\n".join(lines))


def _key(design: Mapping[str, Value]) -> frozenset[tuple[str, Value]]:
    """The same for a design and for its cells: 32, "32" and "32.0"."""
    cells = ((name, str(value).strip()) for name, value in design.items())
    return frozenset((name, cell.removesuffix(".0")) for name, cell in cells if cell)


def _line(values: Iterable[object]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC).writerow(map(_cell, values))
    return text.getvalue().encode(errors="surrogateescape")


def _cell(value: object) -> object:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return guard_formula(value) if isinstance(value, str) else "" if value != value else value
