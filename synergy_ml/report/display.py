"""Results that are tables and sentences, alike in a terminal and in a notebook."""

import io
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, TextIO

from synergy_ml.base.text import printable
from synergy_ml.report import markup
from synergy_ml.report.sheets import Sheet

if TYPE_CHECKING:
    from pandas import DataFrame

Block = Sheet | str


class Displayed:
    """A dataclass that inherits this needs `repr=False`."""

    def _blocks(self) -> Iterable[Block]:
        raise NotImplementedError

    def __repr__(self) -> str:
        return as_text(self._blocks())

    def _repr_html_(self) -> str:
        parts = (
            markup.table(each) if isinstance(each, Sheet) else markup.paragraphs([each])
            for each in self._blocks()
            if each
        )
        # Jupyter would read text between two dollar signs as a formula.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def print_blocks(blocks: Iterable[Block], file: TextIO) -> None:
    from synergy_ml.report.terminal import print_table

    for each in blocks:
        if isinstance(each, Sheet):
            print_table(each.headers, each.rows, right=each.right, file=file)
        else:
            print(printable(each), file=file)


def as_text(blocks: Iterable[Block]) -> str:
    text = io.StringIO()
    print_blocks(blocks, text)
    return "\n".join(line.rstrip() for line in text.getvalue().rstrip().splitlines())


def data_frame(records: Iterable[dict[str, Any]], columns: Iterable[str]) -> "DataFrame":
    """An unknown number is NaN, also where a whole column is unknown."""
    import pandas as pd

    frame = pd.DataFrame(list(records), columns=list(columns))
    figures = frame.filter(regex="_(s|j|w|mhz|ratio|low|high)$")
    return frame.astype(dict.fromkeys(figures, float))
