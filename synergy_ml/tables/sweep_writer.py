"""Appends rows to a sweep table as they are measured, and takes up one that was interrupted."""

import fcntl
import os
import warnings
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from synergy_ml.base.errors import InputError, SynergyError, SynergyWarning
from synergy_ml.base.files import RESUMED, check_output, is_stream, open_to_append, read_bytes
from synergy_ml.base.text import printable
from synergy_ml.core.settings import Setting
from synergy_ml.tables.facts import DeviceFacts, fact_lines
from synergy_ml.tables.sweep_reader import ORIGINS, read_sweep_rows, settings_of
from synergy_ml.tables.sweeps import FEATURE_COLUMNS, SETTING_COLUMNS
from synergy_ml.tables.text_table import guard_formula

COLUMNS = (
    "kernel",
    *SETTING_COLUMNS,
    "time_s",
    "energy_j",
    "dram_active",
    "achieved_core_mhz",
    "throttled",
    "throttle_reasons",
    "temperature_c",
    "idle_w",
    "time_spread",
    "energy_spread",
    "switch_s",
    "unix_time_s",
    *FEATURE_COLUMNS,
    "group",
    "program",
    "entry",
    "work",
    "origin",  # last, so that a row which was cut short cannot pass for a whole one
)
Row = Mapping[str, str | float | None]

_HEADER = ",".join(COLUMNS).encode()
_FIRST_COLUMNS = {"kernel", "core_mhz", "mem_mhz", "time_s", "energy_j", "work"}
_FIRST_LINE = fact_lines(DeviceFacts(), None)[0].encode()
_ELSEWHERE = "Name another file with -o."


def storable_name(name: str) -> str:
    """A kernel's name as a table gives it back: on one line, with no space around it."""
    return printable(name).replace("\n", "\\n").strip()


@dataclass(frozen=True)
class Recorded:
    """What an earlier run left in a table."""

    default: Setting | None = None
    rows: Counter[tuple[str, Setting]] = field(default_factory=Counter)  # by kernel and setting
    work: Mapping[str, str] = field(default_factory=dict)  # each kernel's digest


def read_recorded(path: Path, device: DeviceFacts) -> Recorded:
    """Changes nothing. Refuses a file that rows of this device cannot be added to."""
    check_output(path, RESUMED)
    content = read_bytes(path) if path.is_file() and not is_stream(path) else b""
    if _never_began(content):
        return Recorded()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", SynergyWarning)  # a cut row is measured again
            table, facts = read_sweep_rows(path)
    except InputError:
        if content.startswith(b"# synergy-ml"):
            raise
        raise InputError(f"{path}: exists, and is not a sweep table. {_ELSEWHERE}") from None
    if facts.version is None or not _columns_of(content):
        raise InputError(
            f"{path}: exists, but not as this release of `sweep` writes it, so rows cannot be "
            f"added. {_ELSEWHERE} `train` takes several tables."
        )
    if (facts.device.name, facts.device.fingerprint) != (device.name, device.fingerprint):
        other = "another " if facts.device.name == device.name else ""
        raise InputError(
            f"{path}: is a table of another device ({other}{facts.device.name}), not of this "
            f"{device.name}. {_ELSEWHERE}"
        )
    kernels = table.text("kernel")
    settings = map(Setting, *(column.tolist() for column in settings_of(table).values()))
    rows = Counter(zip(kernels, settings, strict=True))
    work = dict(zip(kernels, table.text("work", optional=True), strict=True))
    return Recorded(facts.device.default, rows, work)


def _columns_of(content: bytes) -> tuple[str, ...]:
    """Those of a header that `sweep` wrote, or none. An earlier release wrote fewer."""
    header = next((line for line in content.splitlines() if not line.startswith(b"#")), b"")
    columns = tuple(header.decode(errors="replace").split(","))
    is_own = columns == tuple(each for each in COLUMNS if each in columns)
    return columns if is_own and {*_FIRST_COLUMNS, "origin"} <= set(columns) else ()


def _never_began(content: bytes) -> bool:
    """Whether the file is empty, or was cut before the end of its header."""
    if not content.startswith(_FIRST_LINE):
        return _FIRST_LINE.startswith(content)
    others = [line for line in content.splitlines(keepends=True) if not line.startswith(b"#")]
    return _HEADER.startswith(b"".join(others))


class SweepWriter:
    """Each row is in the file when `append` returns. The file is made with the first row."""

    def __init__(self, path: Path, device: DeviceFacts, extractor: str | None) -> None:
        self._path = path
        self._head = "".join(fact_lines(device, extractor)).encode() + _HEADER + b"\n"
        self._descriptor: int | None = None
        self._columns: tuple[str, ...] = COLUMNS

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)

    def append(self, row: Row) -> None:
        """A clock or power limit that is absent or 0 was left as it was."""
        before = b""
        try:
            if self._descriptor is None:
                self._descriptor = open_to_append(self._path)
                before = self._take_up(self._descriptor)
            _write_whole(self._descriptor, before + self._line(row))
            # Measured rows also outlast a crash of the machine. Replayed ones come by the thousand.
            if row["origin"] == "measured" and self._path.is_file():
                os.fdatasync(self._descriptor)
        except OSError as error:
            raise SynergyError(f"{self._path}: cannot be written ({error.strerror}).") from None

    def _line(self, row: Row) -> bytes:
        if row.get("power_limit_w") and "power_limit_w" not in self._columns:
            raise InputError(
                f"{self._path}: has no column for power limits. {_ELSEWHERE} "
                "`train` takes several tables."
            )
        cells = {**row, **{column: row.get(column) or None for column in SETTING_COLUMNS}}
        return ",".join(_cell(cells.get(column)) for column in self._columns).encode() + b"\n"

    def _take_up(self, descriptor: int) -> bytes:
        """Removes a line that was cut short. Returns what must precede the next row."""
        if is_stream(self._path):
            return self._head
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            message = f"{self._path}: another sweep is writing it. Wait, or name another file."
            raise SynergyError(message) from None
        except OSError:
            pass  # some cluster file systems have no locks
        content = self._path.read_bytes()
        if _never_began(content):
            os.ftruncate(descriptor, 0)
            return self._head
        self._columns = _columns_of(content) or COLUMNS
        last_line = content.rpartition(b"\n")[2]
        cells = last_line.rstrip(b"\0").decode(errors="replace").strip().split(",")
        if len(cells) >= len(self._columns) and cells[-1] in ORIGINS:
            os.ftruncate(descriptor, len(content.rstrip(b"\0")))
            return b"\n"
        os.ftruncate(descriptor, len(content) - len(last_line))
        return b""


def _write_whole(descriptor: int, data: bytes) -> None:
    size_before = os.fstat(descriptor).st_size
    try:
        while data:
            data = data[os.write(descriptor, data) :]
    except OSError:
        with suppress(OSError):
            os.ftruncate(descriptor, size_before)
        raise


def _cell(value: str | float | None) -> str:
    if isinstance(value, str):
        # Unlike the csv module's rule, a `#` is quoted too: pandas would take it for a comment.
        text = guard_formula(storable_name(value))
        return '"' + text.replace('"', '""') + '"' if set(text) & set(',"#') else text
    if value is None or value != value:
        return ""
    return str(int(value)) if value == int(value) else f"{value:.12g}"
