"""The report of a loop, a queue or a C program, and its table."""

import io
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

import msgspec

from synergy_ml.base.files import JsonFormat, StrPath
from synergy_ml.base.text import printable
from synergy_ml.core.notices import Notice
from synergy_ml.core.reports import DeviceTotal, Row, Tuning
from synergy_ml.report.terminal import print_table
from synergy_ml.report.tuning import tuning_lines

REPORT_FORMAT = JsonFormat("queue report", 1, "Run the program again.")
_FIGURES = ("launches", "time s", "energy J")


@dataclass(frozen=True, kw_only=True, repr=False)
class Report:
    """From `report()` of a queue or of `tune`. Its text is a table."""

    host: str
    pid: int
    start_unix_s: float
    time_s: float
    device: DeviceTotal
    model: str | None
    applied: bool
    refusal: str | None
    switches: int
    switch_s: float | None
    tuning: Tuning
    kernels: tuple[Row, ...] = ()
    phases: tuple[Row, ...] = ()
    notices: tuple[Notice, ...] = ()

    @classmethod
    def from_dict(cls, document: Mapping[str, Any]) -> "Report":
        notices = [(each["code"], each["message"]) for each in document["notices"]]
        own = {"tuning": document["tuning"][0], "notices": notices}
        return msgspec.convert({**document, **own}, cls)

    def to_dict(self) -> dict[str, Any]:
        """`tuning` is a list of one, as `run --target` has one for each device."""
        document: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(self, enc_hook=float))
        return document | {
            "tuning": [document["tuning"]],
            "notices": [notice._asdict() for notice in self.notices],
            "notes": [notice.message for notice in self.notices],
        }

    def to_json(self) -> str:
        return REPORT_FORMAT.dumps(self.to_dict(), indent=2)

    def save(self, path: StrPath) -> None:
        REPORT_FORMAT.write(Path(path), self.to_dict(), indent=2)

    def __repr__(self) -> str:
        text = io.StringIO()
        print_report(self, text)
        return "\n".join(line.rstrip() for line in text.getvalue().splitlines())


def print_report(report: Report, file: TextIO) -> None:
    mem_mhz = report.device.default and report.device.default["mem_mhz"]
    lines = [(row.path, 0, row.path + "/", row) for row in report.phases]
    lines += [(row.phase or "", 1, row.path, row) for row in report.kernels]
    rows = [[name, *_cells(row, mem_mhz)] for *_, name, row in sorted(lines, key=lambda x: x[:2])]
    headers = ["kernel or phase/", *_FIGURES, "method", "ran at MHz", "target", "basis", "choice"]
    print_table(headers, rows, right=_FIGURES, file=file)
    for line in _remarks(report):
        print(printable(line), file=file)


def _cells(row: Row, usual_mem_mhz: object) -> list[str]:
    def clock(core_mhz: int | None, mem_mhz: int | None) -> str:
        return f"{core_mhz or 'unknown'}{'' if mem_mhz in (usual_mem_mhz, None) else f',{mem_mhz}'}"

    target = row.target or ""
    if target and row.max_slowdown is not None:
        target += f" within {100 * row.max_slowdown:g}%"
    choice = clock(row.wanted["core_mhz"], row.wanted["mem_mhz"]) if row.wanted else ""
    if row.choice:
        time, energy = (
            100 * (each - 1) for each in (row.choice.time_ratio, row.choice.energy_ratio)
        )
        choice += f": predicted time {time:+z.1f}%, energy {energy:+z.1f}%"
    clocks = [clock(each.core_mhz, each.mem_mhz) for each in row.clocks[:2]]
    if len(clocks) > 1 and row.time_s > 0:
        clocks = [
            f"{c} ({each.time_s / row.time_s:.0%})"
            for c, each in zip(clocks, row.clocks, strict=False)
        ]
    return [
        str(row.launches),
        _number(row.time_s),
        _number(row.energy_j),
        row.method,
        ", ".join(clocks + ["..."] * (len(row.clocks) > 2)),
        target,
        row.basis,
        choice + ("; backed off" if row.backed_off else ""),
    ]


def _number(value: float | None) -> str:
    if value is None:
        return "unknown"
    return f"{value:.1f}" if abs(value) >= 100 else f"{value:.3g}"


def _remarks(report: Report) -> Iterator[str]:
    device, switches = report.device, report.switches
    if device.energy_j is not None:
        yield (
            f"{device.name}: {_number(device.energy_j)} J ({device.method}) in "
            f"{_number(report.time_s)} s; {switches} switch{'es' * (switches != 1)}."
        )
    if report.applied:
        yield from tuning_lines(report.tuning)
    yield from (notice.message for notice in report.notices)
