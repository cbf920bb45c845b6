"""Cuts the text below a header into cells, with pandas, and keeps each row's line."""

import csv
import io
import re
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from synergy_ml.base.errors import InputError

Cells = NDArray[Any]  # of text: rows by columns
Comment = tuple[int, str]  # its line, from 1, and its text

_MOST_CELLS = 50_000_000
_stripped = np.frompyfunc(str.strip, 1, 1)
_line_breaks = np.frompyfunc(lambda cell: cell.count("\n"), 1, 1)


def split_line(line: str, delimiter: str) -> list[str]:
    if delimiter == " ":
        # A unit in brackets belongs to the word before it.
        line = re.sub(r"(?<=\w) (?=[(\[])", "", line.strip().lstrip("# "))
    try:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:
        return []
    return [cell.strip() for cell in cells]


def comment_text(line: str, delimiter: str) -> str:
    """A spreadsheet may have quoted the line, and padded it to the table's width."""
    text = line.strip().strip(delimiter)
    if text.startswith('"'):
        text = delimiter.join(filter(None, split_line(text, delimiter)))
    return text.removeprefix("#").strip()


def take_comments(body: str, first_line: int, delimiter: str) -> tuple[str, list[Comment]]:
    """Empties the lines that start with `#`. In quotes, `#` begins a name if more cells follow."""
    comments: list[Comment] = []
    line, counted_to = first_line, 0

    def emptied(match: re.Match[str]) -> str:
        nonlocal line, counted_to
        if match["comment"] is None:
            return match[0]
        line, counted_to = line + body.count("\n", counted_to, match.start()), match.start()
        comments.append((line, comment_text(match[0], delimiter)))
        return ""

    mark = re.escape(delimiter)
    comment = rf'^(?P<comment> *#.*|"#[^"\n]*"(?:{mark}(?:"")?)*+$)'
    quoted_cell = rf'(?:^|{mark}) ?"(?:[^"]++|"")*+"'  # a line inside one is no comment
    pattern = re.compile(f"{comment}|{quoted_cell}", re.MULTILINE)
    return pattern.sub(emptied, body) if "#" in body else body, comments


def split_rows(
    path: Path, body: str, first_line: int, delimiter: str, width: int
) -> tuple[Cells, NDArray[np.intp]]:
    """A row of `width` stripped cells for each line, or for several if a cell spans them."""
    import pandas as pd

    if (body.count("\n") + 1) * width > _MOST_CELLS:
        raise InputError(f"{path}: has over {_MOST_CELLS:,} cells. Split it into parts.")
    if (
        not body.endswith("\n")
        and body.rpartition("\n")[2].count('"') % 2 == 1 == body.count('"') % 2
    ):
        body += '"'  # the file was cut short inside quotes
    # pandas takes the width from the first line, and refuses even empty cells beyond it.
    padding = re.compile(rf"(?<![{delimiter} ])[{delimiter} ]++$", re.MULTILINE)
    text = (delimiter.join("x" * width) + "\n" + padding.sub("", "x\n" + body)).encode()

    def parse(rows: int | None = None) -> tuple[Cells, NDArray[np.intp]]:
        frame = pd.read_csv(
            io.BytesIO(text),
            sep=delimiter,
            header=None,
            dtype=object,
            na_filter=False,
            skipinitialspace=True,
            skip_blank_lines=False,
            nrows=rows,
        )
        cells = frame.to_numpy()[2:]
        heights = np.ones(len(cells), np.intp)
        if rows or len(cells) != body.count("\n") + (not body.endswith("\n")):
            heights += _line_breaks(cells).sum(axis=1).astype(np.intp)
        return _stripped(cells), first_line + np.r_[0, heights.cumsum()]

    try:
        cells, lines = parse()
    except pd.errors.ParserError as error:
        if long := re.search(r"line (\d+), saw (\d+)", str(error)):
            raise InputError(
                f"{path}: line {parse(int(long[1]) - 1)[1][-1]} has {long[2]} cells, but the "
                f"header has {width}. Put quotes around a cell that contains {delimiter!r}."
            ) from None
        if unclosed := re.search(r"inside string starting at row (\d+)", str(error)):
            line = parse(int(unclosed[1]))[1][-1]
            raise InputError(f"{path}: line {line}: a quote is never closed. Close it.") from None
        raise InputError(f"{path}: cannot be read as a table ({error}).") from None
    return cells, lines[:-1]
