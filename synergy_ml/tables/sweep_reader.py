"""Reads sweep tables, in our format and in that of Fan et al. (SC '23)."""

import math
import os
import warnings
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from synergy_ml.base.errors import InputError, SynergyWarning
from synergy_ml.base.files import StrPath
from synergy_ml.tables.facts import DeviceFacts, TableFacts, merge_devices, parse_facts
from synergy_ml.tables.numbers import means_unknown
from synergy_ml.tables.parts import missing_parts
from synergy_ml.tables.sweeps import (
    AUTHORS_EXTRACTOR,
    FEATURE_COLUMNS,
    SETTING_COLUMNS,
    UNSTATED_EXTRACTOR,
    KernelSweep,
    SweepTable,
    family_of,
)
from synergy_ml.tables.text_table import TextTable, read_text_table

REQUIRED_COLUMNS = ("kernel", "time_s", "energy_j")
ORIGINS = ("measured", "replayed")
HELD_CLOCK_SHARE = 0.97  # a clock that averaged less than this share of the one set was throttled

_AUTHORS_NAMES = {
    "kernel": ["kernel-name"],
    "core_mhz": ["core-freq"],
    "mem_mhz": ["memory-freq"],
    "time_s": ["kernel-time [s]"],
    "energy_j": ["mean-energy [J]"],
    "float_add": ["flt_add"],
    "float_mul": ["flt_mul"],
    "float_div": ["flt_div"],
    "sf": ["sp_fun"],
    "gl_access": ["mem_gl"],
    "loc_access": ["mem_loc"],
}
_AUTHORS_SUMMARY = "es_pl_metrics_freq_measurement.csv"
_SUFFIXES = (".csv", ".tsv")
_HIGHEST_MHZ = 999_999
OPTIONAL_RANGES = {
    "dram_active": (0.0, 1.5),  # counters overshoot a little; a percentage is far above
    "achieved_core_mhz": (0.0, _HIGHEST_MHZ),
    "idle_w": (0.0, math.inf),
    "temperature_c": (-273.0, math.inf),
    "time_spread": (0.0, math.inf),
    "energy_spread": (0.0, math.inf),
}
_TRUTHS = dict.fromkeys(["1", "1.0", "1,0", "true", "yes", "y"], True) | dict.fromkeys(
    ["0", "0.0", "0,0", "false", "no", "n"], False
)

Columns = dict[str, NDArray[Any]]


def read_sweeps(paths: StrPath | Iterable[StrPath]) -> SweepTable:
    """Read files, or folders of them, as one table of one device. Repeated rows are averaged."""
    files = _table_files(paths)
    for message in missing_parts(files):
        _warn(message)
    parts, device, authors_format = [], DeviceFacts(), False
    for path in files:
        table, facts = read_sweep_rows(path)
        if not len(table):
            raise InputError(f"{path}: has a header but no rows. Measure some with `sweep`.")
        device = merge_devices(device, facts.device, path)
        by_authors = table.has("core-freq")
        authors_format |= by_authors
        unstated = AUTHORS_EXTRACTOR if by_authors else UNSTATED_EXTRACTOR
        parts.append(_columns(table, facts.extractor or unstated))
    rows = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    unstated_mem_mhz = device.default.mem_mhz if device.default else rows["mem_mhz"].max()
    rows["mem_mhz"][rows["mem_mhz"] == 0] = unstated_mem_mhz
    # A full ordering, so that even the rounding of the means ignores the order of the rows.
    keys = ("energy_j", "time_s", *SETTING_COLUMNS[::-1], "kernel")
    order = np.lexsort([rows[key] for key in keys])
    _, starts = np.unique(rows["kernel"][order], return_index=True)
    kernels = tuple(_kernel(_take(rows, own)) for own in np.split(order, starts[1:]))
    switches_s = np.unique(rows["switch_s"][rows["switch_s"] > 0])  # a visit's rows share one
    if device.switch_s is None and len(switches_s):
        device = replace(device, switch_s=float(np.median(switches_s)))
    replayed = bool((rows["origin"] == "replayed").any())
    return SweepTable(kernels, device, tuple(files), authors_format, replayed)


def read_sweep_rows(path: Path) -> tuple[TextTable, TableFacts]:
    """One file's rows as they stand, less a last row that a sweep did not finish writing."""
    table = read_text_table(path, REQUIRED_COLUMNS, aliases=_AUTHORS_NAMES)
    facts = parse_facts(path, table.comments)
    # `sweep` ends each row with its origin.
    by_sweep = facts.version is not None and table.has("origin")
    cut = by_sweep and table.ends_in_mid_line and len(table) > 0
    if cut and table.text("origin", optional=True)[-1].casefold() not in ORIGINS:
        _warn(f"{path}: line {table.lines[-1]} is cut short, and was left out.")
        table = table.without_last_row()
    return table, facts


def settings_of(table: TextTable) -> Columns:
    """Each row's clocks and power limit. 0 stands for one that was left as it was."""
    if not table.has("core_mhz") and not table.has("power_limit_w"):
        raise InputError(f"{table.path}: no column 'core_mhz' or 'power_limit_w'. Add one.")
    columns = {
        name: table.numbers(name, optional=True, maximum=_HIGHEST_MHZ, whole=name.endswith("mhz"))
        for name in SETTING_COLUMNS
    }
    return {name: np.nan_to_num(each).round().astype(np.int64) for name, each in columns.items()}


def _table_files(paths: StrPath | Iterable[StrPath]) -> list[Path]:
    files: dict[Path, Path] = {}
    for path in map(Path, [paths] if isinstance(paths, str | os.PathLike) else paths):
        found = _files_in(path) if path.is_dir() else [path]
        if not found:
            raise InputError(f"{path}: holds no .csv or .tsv file. Name a sweep table.")
        files.update({file.resolve(): file for file in found})
    if not files:
        raise InputError("No sweep table was given. Name a file or a folder.")
    tables = [file for file in files.values() if file.name.casefold() != _AUTHORS_SUMMARY]
    return tables or list(files.values())


def _files_in(folder: Path) -> list[Path]:
    return sorted(
        file
        for file in folder.rglob("*")
        if file.suffix.casefold() in _SUFFIXES
        and file.is_file()
        and not any(part.startswith((".", "~$")) for part in file.relative_to(folder).parts)
    )


def _columns(table: TextTable, extractor: str) -> Columns:
    rows: Columns = {"kernel": np.array(table.text("kernel")), **settings_of(table)}
    for name in ("time_s", "energy_j"):
        rows[name] = table.numbers(name)
    for name, (least, most) in OPTIONAL_RANGES.items():
        rows[name] = table.numbers(name, optional=True, minimum=least, maximum=most)
    for name in (*FEATURE_COLUMNS, "switch_s"):
        rows[name] = table.numbers(name, optional=True)
    for name in ("group", "program", "entry"):
        rows[name] = np.array(table.text(name, optional=True))
    rows["origin"] = np.char.lower(table.text("origin", optional=True))
    rows["extractor"] = np.full(len(table), extractor)
    fell_short = rows["achieved_core_mhz"] < HELD_CLOCK_SHARE * rows["core_mhz"]
    # Under a limit that was set, a lower clock is the setting's own effect.
    rows["throttled"] = _flags(table, "throttled") | (fell_short & (rows["power_limit_w"] == 0))
    return _take(rows, _resolved(table, rows))


def _flags(table: TextTable, column: str) -> NDArray[np.bool_]:
    cells = [cell.casefold() for cell in table.text(column, optional=True)]
    for cell in dict.fromkeys(cells):
        if cell not in _TRUTHS and not means_unknown(cell):
            raise table.error(cells.index(cell), column, f"{cell[:40]!r} is unclear. Write 1 or 0.")
    return np.array([_TRUTHS.get(cell, False) for cell in cells])


def _resolved(table: TextTable, rows: Columns) -> NDArray[np.bool_]:
    """A zero is a run too short for the sensor, not a measurement."""
    resolved: NDArray[np.bool_] = (rows["time_s"] > 0) & (rows["energy_j"] > 0)
    remedy = "Repeat short kernels until the meter resolves them."
    if not resolved.any():
        raise InputError(f"{table.path}: every row has a time or an energy of 0. {remedy}")
    if not resolved.all():
        _warn(
            f"{table.path}: left out {(~resolved).sum()} row(s) with a time or an energy of 0, "
            f"the first on line {table.lines[int(resolved.argmin())]}. {remedy}"
        )
    return resolved


def _take(rows: Columns, chosen: NDArray[Any]) -> Columns:
    return {name: column[chosen] for name, column in rows.items()}


def _kernel(rows: Columns) -> KernelSweep:
    settings = np.stack([rows[name] for name in SETTING_COLUMNS])
    is_first = np.r_[True, np.diff(settings).any(axis=0)]
    setting_of = is_first.cumsum() - 1
    held = np.bincount(setting_of, ~rows["throttled"]) > 0
    # A throttled row counts only where its setting has no better one.
    counted = ~rows["throttled"] | ~held[setting_of]

    def mean(name: str) -> NDArray[np.float64]:
        known = counted & ~np.isnan(rows[name])
        with np.errstate(invalid="ignore"):
            sums = np.bincount(setting_of, np.where(known, rows[name], 0.0))
            return np.asarray(sums / np.bincount(setting_of, known))

    def label(name: str) -> str | None:
        return str(max(rows[name].tolist())) or None

    stated = {name: rows[name][~np.isnan(rows[name])] for name in FEATURE_COLUMNS}
    features = {name: float(np.median(values)) for name, values in stated.items() if len(values)}
    name = str(rows["kernel"][0])
    extractors = set(rows["extractor"].tolist())
    extractor = extractors.pop() if len(extractors) == 1 else UNSTATED_EXTRACTOR
    return KernelSweep(
        name=name,
        core_mhz=rows["core_mhz"][is_first],
        mem_mhz=rows["mem_mhz"][is_first],
        power_limit_w=rows["power_limit_w"][is_first],
        repeats=np.bincount(setting_of, counted).astype(np.int64),
        throttled=~held,
        features=features,
        extractor=extractor if features else None,
        group=label("group") or label("program") or family_of(name),
        program=label("program"),
        entry=label("entry"),
        **{column: mean(column) for column in ("time_s", "energy_j", *OPTIONAL_RANGES)},
    )


def _warn(message: str) -> None:
    warnings.warn(message, SynergyWarning, stacklevel=2)
