"""Reads a power log into one series of readings for each device or outlet in it."""

import re
import time
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from synergy_ml.base.errors import InputError, SynergyWarning
from synergy_ml.tables.headers import POWER, TableSchema, key_of
from synergy_ml.tables.text_table import Floats, Named, TextTable, read_text_table
from synergy_ml.tables.times import times_s

_TIMES = ("timestamp", "datetime", "unix_time", "time", "t", "seconds", "epoch", "date")
_SCHEMA = TableSchema(
    ("time_s", "power_w"),
    {
        "time_s": (*_TIMES, *(f"{name}_utc" for name in _TIMES)),
        "power_w": (*POWER, "power_draw_instant", "power_draw_average", "pwr", "w", "watt", "p_w"),
    },
    "--log-column",
)
# Headers of the columns that say whose reading a row is.
_SOURCE = re.compile(
    r"(gpu|device|card|outlet|channel|port|socket|plug|sensor|meter|pdu|host|node)"
    r"(id|index|idx|name|number|no|uuid|serial|busid)?|index|idx|uuid|serial|pcibusid"
)
_BEING_WRITTEN_S = 2.0
_MOST_PLAUSIBLE_W = 20_000  # more than a node of eight GPUs draws


@dataclass(frozen=True, eq=False)
class PowerSeries:
    name: str  # empty in a log of one source
    time_s: Floats  # ascending, and at least two
    power_w: Floats


def read_power_rows(path: Path, named: Named = None) -> list[PowerSeries]:
    table = read_text_table(path, _SCHEMA, named)
    modified_s = path.stat().st_mtime
    if table.ends_in_mid_line and time.time() - modified_s < _BEING_WRITTEN_S:
        lengths = [sum(map(len, row)) for row in table.rows[-2:]]
        if lengths != sorted(lengths):  # the logger is in the middle of its last row
            table = table.take(slice(-1))
    power_w, time_s = table.numbers("power_w", optional=True), times_s(table, modified_s)
    series = []
    for name, rows in _sources(table, named or {}).items():
        known = rows[~np.isnan(power_w[rows])]
        if name and not len(known):
            _warn(f"{path}: has no reading of {name}, which is left out.")
            continue
        _check_one_source(table, known, time_s[known])
        _check_one_run(table, known, time_s[known])
        # A meter may log faster than its clock ticks.
        ticks_s, tick = np.unique(time_s[known], return_inverse=True)
        series.append(
            PowerSeries(name, ticks_s, np.bincount(tick, power_w[known]) / np.bincount(tick))
        )
    if not series or min(len(each.time_s) for each in series) < 2:
        whose = next((f" of {each.name}" for each in series if each.name), "")
        raise InputError(f"{path}: has readings{whose} at fewer than two times. Log for longer.")
    typical_w = float(np.nanmedian(power_w))
    if typical_w > _MOST_PLAUSIBLE_W and table.size_of_unit("power_w") != 1000:
        _warn(
            f"{path}: reads {typical_w / 1000:.3g} kW, which may be milliwatts. If so, add "
            f"--log-column 'power_mw={table.header_of('power_w')}'."
        )
    return series


def _sources(table: TextTable, named: Named) -> dict[str, NDArray[np.intp]]:
    """The rows of each device or outlet. Where one is the total, it stands for all."""
    import pandas as pd

    if named and "device" in named:
        places = [found.place for found in table.header.find("device")]
    else:
        names = enumerate(table.header.names)
        places = [at for at, name in names if _SOURCE.fullmatch(key_of(name)) and "%" not in name]
    # A column that never repeats a value counts rows.
    places = [at for at in places if 1 < len(set(table.rows[:, at])) < len(table)]
    if not places:
        return {"": np.arange(len(table))}
    groups = pd.DataFrame(table.rows[:, places]).groupby(list(range(len(places)))).indices.values()
    labels = {" ".join(table.rows[rows[0], places]): rows for rows in groups}
    totals = {
        name: rows for name, rows in labels.items() if key_of(name) in ("total", "all", "sum")
    }
    header = table.header.names[places[0]]
    return {f"{header} {name[:40]!r}": rows for name, rows in (totals or labels).items()}


def _check_one_source(table: TextTable, rows: NDArray[np.intp], time_s: Floats) -> None:
    """Rows that come in bunches are a meter's repeats, unless they take turns under some label."""
    gaps_s = abs(np.diff(time_s))
    if len(gaps_s) < 3:
        return
    period_s = np.quantile(gaps_s, 0.95, method="lower")  # passes over a long pause
    if np.mean(gaps_s <= period_s / 10) < 0.45:
        return
    figures = {table.header_of("time_s"), table.header_of("power_w")}
    for name, cells in zip(table.header.names, table.rows[rows].T, strict=True):
        labels = set(cells)
        turn = len(labels)
        if name in figures or not 1 < turn <= len(cells) / 2:
            continue
        is_reading = all(re.match(r"-?\d{2}|-?\d[.,]", label) for label in labels)
        if not is_reading and np.mean(cells[turn:] == cells[:-turn]) > 0.9:
            raise InputError(
                f"{table.path}: line {table.lines[rows[1]]}: rows of one time differ in column "
                f"{name!r}. If it names devices or outlets, add them up with "
                f"--log-column 'device={name}'. Otherwise delete it."
            )
    if key_of(table.header_of("power_w")).startswith("powerdraw"):
        raise InputError(
            f"{table.path}: line {table.lines[rows[1]]}: nvidia-smi wrote a row for each of "
            "several GPUs, but not which is which. Add index to its --query-gpu."
        )


def _check_one_run(table: TextTable, rows: NDArray[np.intp], time_s: Floats) -> None:
    """Rows may come in any order, but no stretch of time may be logged twice."""
    steps = np.sign(np.diff(time_s))
    if steps.sum() < 0:  # the newest row comes first
        time_s, steps = -time_s, -steps
    changes = np.flatnonzero(np.r_[True, steps != 0][: len(time_s)])
    _, firsts = np.unique(time_s[changes], return_index=True)
    again = np.delete(changes, firsts).tolist()[:1]
    starts = np.flatnonzero(steps < 0) + 1
    if len(starts) < len(time_s) / 4:  # with more, the rows are in no order at all
        runs = np.split(time_s, starts)
        again += [
            start
            for start, before, after in zip(starts.tolist(), runs, runs[1:], strict=False)
            if min(_within(before, after), _within(after, before)) > 1
        ]
    if again:
        problem = "the time starts again. Give each run, or each meter, a file of its own."
        raise table.error(rows[min(again)], "time_s", problem)


def _within(times_s: Floats, run_s: Floats) -> int:
    return int(((run_s[0] <= times_s) & (times_s <= run_s[-1])).sum())


def _warn(message: str) -> None:
    warnings.warn(message, SynergyWarning, stacklevel=3)
