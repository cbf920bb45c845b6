"""Numbers as people and spreadsheets write them: 1234.5, 1234,5, 1,234.5, 1 234,5, 12%."""

import math
import re
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

_UNKNOWN = frozenset(
    {"", "-", "–", "—", "?", "na", "n/a", "#n/a", "nan", "null", "none", "unknown"}
    | {"[n/a]", "[not supported]", "[unknown error]"}  # from nvidia-smi
)
_PLAIN = re.compile(r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?")
_SPACED_THOUSANDS = re.compile(r"[+-]?[0-9]{1,3}(?:[\s'\u2019][0-9]{3})+(?:[.,][0-9]*)?")
# Either a decimal mark or a thousands separator, depending on who wrote it.
_AMBIGUOUS = re.compile(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_THOUSANDS = {
    ".": re.compile(r"[+-]?[1-9][0-9]{0,2}(?:,[0-9]{3})+(?:\.[0-9]*)?"),
    ",": re.compile(r"[+-]?[1-9][0-9]{0,2}(?:\.[0-9]{3})+(?:,[0-9]*)?"),
}


def means_unknown(cell: str) -> bool:
    return cell.casefold() in _UNKNOWN


def is_ambiguous(cell: str) -> bool:
    return bool(_AMBIGUOUS.fullmatch(_bare(cell)))


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark that the cells prove, or None if they prove neither or both."""
    marks: set[str] = set()
    for cell in cells:
        if ("," in cell or "." in cell) and not is_ambiguous(cell):
            marks.update(mark for mark in ".," if _parse(_bare(cell), mark) is not None)
    return marks.pop() if len(marks) == 1 else None


def plain_numbers(cells: Sequence[str], delimiter: str) -> NDArray[np.float64] | None:
    """A column as programs write it, read ten times as fast. None for any other."""
    text = "\n".join(cells)
    if re.search(r"[^0-9.eE+\n-]", text):
        return None
    if delimiter != "," and "." in text and not re.search(r"\.(?![0-9]{3}\b)", text):
        return None  # each of its points may mark thousands
    try:
        return np.array(list(map(float, cells)), dtype=np.float64)
    except ValueError:
        return None


def parse_number(cell: str, mark: str) -> float | None:
    """A finite number, else None. `mark` is the decimal mark where the cell leaves it open."""
    bare = _bare(cell)
    value = _parse(bare, mark)
    if value is None:
        value = _parse(bare, "," if mark == "." else ".")
    if value is None or not math.isfinite(value):
        return None
    return value / 100 if cell.endswith("%") else value


def _bare(cell: str) -> str:
    bare = cell.removeprefix("'").removesuffix("%").strip().replace("−", "-")
    return re.sub(r"[\s'\u2019]", "", bare) if _SPACED_THOUSANDS.fullmatch(bare) else bare


def _parse(bare: str, mark: str) -> float | None:
    separator = "," if mark == "." else "."
    if separator in bare:
        if not _THOUSANDS[mark].fullmatch(bare):
            return None
        bare = bare.replace(separator, "")
    bare = bare.replace(",", ".")
    return float(bare) if _PLAIN.fullmatch(bare) else None
