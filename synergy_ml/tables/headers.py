"""Finds a table's columns in its header, whatever their case, punctuation and units."""

import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from synergy_ml.tables.units import own_unit, size_of

# Other names of the columns that several kinds of table have. Each may be followed by a unit.
TIME = ("time", "seconds", "kernel_time", "runtime", "duration", "elapsed", "elapsed_time")
ENERGY = ("energy", "joules", "mean_energy", "avg_energy", "gpu_energy")
POWER = ("power", "watts", "mean_power", "avg_power", "average_power", "power_draw", "gpu_power")
CORE_CLOCK = (
    *(f"{part}_{word}" for part in ("core", "gpu", "sm", "graphics") for word in ("clock", "freq")),
    *("core_frequency", "gpu_frequency", "clock", "freq", "frequency", "mhz", "sm_mhz", "gpu_mhz"),
)
MEMORY_CLOCK = (
    "memory_mhz",
    *(f"{part}_{word}" for part in ("mem", "memory") for word in ("clock", "freq", "frequency")),
)

# A column with one of these words is not the work's own time, energy or power.
_OTHER_MEANINGS = re.compile(
    r"limit|cap\b|tdp|idle|max|min\b.|peak|std|dev\b|err|start|end\b|switch|apparent|reactive|cpu"
)


@dataclass(frozen=True)
class TableSchema:
    """The columns of one kind of table."""

    required: Sequence[str]  # "energy_j|power_w" asks for either
    aliases: Mapping[str, Sequence[str]] = field(default_factory=dict)  # the likeliest first
    flag: str = "--column"  # by which the user names a column


class Column(NamedTuple):
    place: int
    unit: str  # as stated; empty if it is not


@lru_cache(maxsize=4096)
def key_of(header: str) -> str:
    return _letters(header).casefold()


def _letters(header: str) -> str:
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", header)))


class Header:
    """`named` is the user's word: a name of ours, as in `time_ms`, and the header that it is."""

    def __init__(self, names: Sequence[str], schema: TableSchema, named: Mapping[str, str]) -> None:
        self.names, self.schema, self._named = tuple(names), schema, named
        self.units: Sequence[str] = ()  # from a row of their own
        self._found: dict[str, list[Column]] = {}
        self.missing = [header for header in named.values() if header and not self._at(header)]
        self.by_unit = False  # a column was known by its unit alone
        for either in schema.required:
            if not any(map(self.find, columns := either.split("|"))):
                self._take_by_unit(columns)

    def find(self, column: str) -> list[Column]:
        """More than one if the header repeats it."""
        if column not in self._found:
            self._found[column] = self._by_flag(column)
        return self._found[column]

    def unit_of(self, found: Column) -> str:
        """A row of units has the last word."""
        below = self.units[found.place].strip("[]()") if found.place < len(self.units) else ""
        return below or found.unit

    def heads_units(self, cells: Sequence[str]) -> bool:
        """Whether these cells, which follow the header, are its units and no row."""
        has_numbers = any(cell[:1].isdigit() for cell in cells)
        return not has_numbers and any(
            size_of(cells[found.place].strip("[]()"), own_unit(column))
            for column, places in self._found.items()
            for found in places
            if found.place < len(cells)
        )

    def _at(self, header: str) -> list[int]:
        exact = [place for place, name in enumerate(self.names) if name == header]
        return exact or [at for at, name in enumerate(self.names) if key_of(name) == key_of(header)]

    def _by_flag(self, column: str) -> list[Column]:
        for ours, unit in self._by_name(column, dict(enumerate(self._named))):
            header, own = list(self._named.values())[ours], own_unit(column)
            places = self._at(header) if header else []
            if size_of(unit, own) not in (None, 1):  # as `time_ms=Wall` gives a unit
                return [Column(place, unit) for place in places]
            return [Column(place, self._last_word(place, own) or unit) for place in places]
        taken = {place for header in self._named.values() if header for place in self._at(header)}
        free = {place: name for place, name in enumerate(self.names) if place not in taken}
        return self._by_name(column, free)

    def _by_name(self, column: str, names: Mapping[int, str]) -> list[Column]:
        own, aliases = own_unit(column), self.schema.aliases.get(column, ())

        def spelled(name: str) -> list[Column]:
            unit = own if own and own_unit(name) == own else ""
            return [Column(at, unit) for at, each in names.items() if key_of(each) == key_of(name)]

        def candidates() -> Iterator[list[Column]]:
            yield spelled(column)
            for alias in aliases:
                yield _with_unit(alias, own, names)
                yield spelled(alias)
            yield _with_unit(column.rpartition("_")[0], own, names)

        return next(filter(None, candidates()), [])

    def _take_by_unit(self, columns: Sequence[str]) -> None:
        """The only time, energy or power that a header has is the one that is wanted."""
        for column in columns:
            own, stem = own_unit(column), column.rpartition("_")[0]
            places = [at for at in range(len(self.names)) if self._may_be(at, stem, own)]
            if own in ("s", "j", "w") and len(places) == 1:
                self._found[column] = [Column(places[0], self._last_word(places[0], own))]
                self.by_unit = True
                return
        self.missing.append(columns[0])

    def _may_be(self, place: int, stem: str, own: str | None) -> bool:
        name, words = self.names[place], _words(self.names[place].casefold())
        if not words or _OTHER_MEANINGS.search(" ".join(words)):
            return False
        if self._last_word(place, own):
            return stem in words or len(words) == 1 or name.endswith((")", "]"))
        return words[-1] == stem and not name.endswith("%)")

    def _last_word(self, place: int, own: str | None) -> str:
        """If it is a unit of that kind."""
        name = self.names[place]
        last = "".join(_words(name.casefold() if name.isupper() else name)[-1:])
        return last if size_of(last, own) else ""


def _words(header: str) -> list[str]:
    return re.findall(r"[^\W_]+", header)


def _with_unit(stem: str, own: str | None, names: Mapping[int, str]) -> list[Column]:
    found, start = [], key_of(stem)
    keys = set(map(key_of, names.values()))
    for place, name in names.items():
        if own and key_of(name).startswith(start):
            unit = _letters(name.casefold() if name.isupper() else name)[len(start) :]
            unit = unit.removeprefix("in")
            is_minimum = unit.casefold() == "min" and start + "max" in keys
            if size_of(unit, own) and not is_minimum:
                found.append(Column(place, unit))
    return found
