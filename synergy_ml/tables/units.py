"""Units of time, energy, power and frequency. A column's name ends in its own: `time_s`."""

import re
import unicodedata
from fractions import Fraction

_POWERS_OF_TEN = {"": 0, "k": 3, "m": -3, "u": -6, "μ": -6, "n": -9}
_POWERS_OF_TEN |= {"kilo": 3, "milli": -3, "micro": -6, "nano": -9}


def _prefixed(names: str, size: int = 1) -> dict[str, Fraction]:
    return {
        prefix + name: size * Fraction(10) ** power
        for name in names.split()
        for prefix, power in _POWERS_OF_TEN.items()
    }


def _plain(names: str, size: int | Fraction) -> dict[str, Fraction]:
    return dict.fromkeys(names.split(), Fraction(size))


_SIZES = {
    "s": _prefixed("s sec secs second seconds")
    | _plain("min mins minute minutes", 60)
    | _plain("h hr hrs hour hours", 3600)
    | _plain("d day days", 86400),
    "j": _prefixed("j joule joules ws") | _prefixed("wh watthours", 3600),
    "w": _prefixed("w watt watts"),
    "mhz": _plain("hz", Fraction(1, 10**6))
    | _plain("khz", Fraction(1, 10**3))
    | _plain("mhz", 1)
    | _plain("ghz", 10**3),
}
_MEGA = ("MW", "MJ", "MWh")  # the only units that their case tells from others
_AFTER_NUMBER = re.compile(r"(?<=[0-9.])\s*([^\W\d_]+)$")


def own_unit(column: str) -> str | None:
    _, mark, unit = column.rpartition("_")
    return unit if mark and unit in _SIZES else None


def size_of(unit: str, own: str | None) -> Fraction | None:
    """How many of a column's own unit this one is. None if it measures something else."""
    size = _SIZES.get(own or "", {}).get(unicodedata.normalize("NFKC", unit).casefold())
    return size * 10**9 if size and unit in _MEGA else size


def split_unit(cell: str) -> tuple[str, str]:
    """`200.00 W` is 200.00 and W."""
    unit = _AFTER_NUMBER.search(cell) if cell[-1:].isalpha() else None
    return (cell[: unit.start()], unit[1]) if unit else (cell, "")
