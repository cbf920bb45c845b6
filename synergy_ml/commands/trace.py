"""Writes each device's power over time, while the command runs."""

import csv
import io
import warnings
from collections.abc import Callable
from itertools import pairwise
from math import inf
from pathlib import Path

from synergy_ml.base.errors import SynergyError, SynergyWarning
from synergy_ml.base.files import MarkedKind, append, write_atomically
from synergy_ml.devices.meter import Meter

_HEADER = "time_s,device,power_w\n"
TRACE = MarkedKind("trace", _HEADER.encode())


class Trace:
    """A row is the mean power over the sensor step that ends at `time_s`, from the start."""

    def __init__(self, path: Path, meters: list[Meter], start_s: float) -> None:
        self._path = path
        self._start_s = start_s
        self._written_s = dict.fromkeys(meters, start_s - 1.0)
        self._failed = False
        self._write(write_atomically, _HEADER)

    def catch_up(self) -> None:
        rows = []
        for meter, written_s in self._written_s.items():
            for before, step in pairwise(meter.steps(written_s, inf)):
                self._written_s[meter] = step.time_s
                if step.time_s > self._start_s:
                    power_w = (step.total_j - before.total_j) / (step.time_s - before.time_s)
                    cell = "" if step.fault else f"{power_w:.3f}"
                    rows.append((step.time_s - self._start_s, meter.device.id, cell))
        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        writer.writerows((f"{time_s:.4f}", *rest) for time_s, *rest in sorted(rows))
        self._write(append, text.getvalue())

    def _write(self, write: Callable[[Path, str], None], text: str) -> None:
        if self._failed:
            return
        try:
            write(self._path, text)
        except SynergyError as error:
            self._failed = True
            warnings.warn(f"{error} The trace ends here.", SynergyWarning, stacklevel=1)
