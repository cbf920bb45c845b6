"""A measurement, for a terminal."""

from collections.abc import Iterator
from typing import TextIO

from synergy_ml.base.text import printable
from synergy_ml.devices.clock_watch import ClockRecord
from synergy_ml.devices.energy import Energy
from synergy_ml.devices.results import Result
from synergy_ml.report.terminal import print_table

_FIGURES = ("energy J", "+/- J", "mean W", "least W", "most W")
_SHORT_UUID = len("GPU-01234567")


def print_result(result: Result, file: TextIO) -> None:
    with_idle = any(device.idle_power_w is not None for device in result.devices)
    figures = [*_FIGURES, "above idle J"] if with_idle else list(_FIGURES)

    def cells(energy: Energy, above_idle_j: float | None) -> list[str]:
        spread = energy.uncertainty_j, energy.mean_power_w, energy.min_power_w, energy.max_power_w
        values = [*spread, above_idle_j] if with_idle else spread
        return [_number(energy.energy_j, "unknown"), *map(_number, values), energy.method]

    rows = [
        [short_id(device.id), device.name, *cells(device, device.above_idle_j)]
        for device in result.devices
    ]
    rows.append(["total", f"{result.time_s:.3f} s", *cells(result.total, result.above_idle_j)])
    print_table(["device", "", *figures, "method"], rows, right=figures, file=file)
    if result.regions:
        rows = [
            [name, str(count), f"{part.time_s:.3f}", *cells(part.total, part.above_idle_j)]
            for name, (count, part) in result.regions.items()
        ]
        headers = ["region", "count", "time s", *figures, "method"]
        print(file=file)
        print_table(headers, rows, right=headers[1:-1], file=file)
    for line in _remarks(result):
        print(printable(line), file=file)
    for report in result.queues:
        from synergy_ml.report.runs import Report, print_report  # brings NumPy

        print(file=file)
        print_report(Report.from_dict(report), file)


def _number(value: float | None, absent: str = "") -> str:
    if value is None:
        return absent
    return f"{value:.1f}" if abs(value) >= 1 else f"{value:.2g}"


def short_id(device_id: str) -> str:
    if device_id.startswith("replay:"):
        return "replay"
    return device_id[:_SHORT_UUID] if device_id.startswith("GPU-") else device_id


def _remarks(result: Result) -> Iterator[str]:
    for record in result.clocks:
        yield f"{short_id(record.device.id)}: {_clock_line(record)}"
    for tuning in result.tuning:
        from synergy_ml.report.tuning import device_lines  # brings NumPy

        yield f"{short_id(str(tuning.id))}: {' '.join(device_lines(tuning))}"
    for device in result.devices:
        if notes := [*device.notes, *([] if device.in_total else ["Not in the total."])]:
            yield f"{short_id(device.id)}: {' '.join(notes)}"
    yield from result.notes


def _clock_line(record: ClockRecord) -> str:
    change = record.change
    parts = [f"set to {change.setting} MHz" if change.applied else "clock not applied"]
    if record.achieved_core_mhz:
        parts.append(f"ran at {record.achieved_core_mhz} MHz under load")
    else:
        parts.append("never seen under load")
    if record.missed:
        parts.append("the clock did NOT hold")
    if record.throttling:
        parts.append(f"throttled by {', '.join(sorted(record.throttling))}")
    return "; ".join(parts) + "."
