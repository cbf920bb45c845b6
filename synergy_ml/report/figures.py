"""One set of axes, written to a picture file."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from synergy_ml.base.files import PLOT, write_output
from synergy_ml.base.text import printable
from synergy_ml.report.plots import plot_format

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@contextmanager
def picture(path: Path, title: str, size_inches: tuple[float, float]) -> Iterator["Axes"]:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    file_format, content = plot_format(path), io.BytesIO()
    style = {"text.parse_math": False, "text.usetex": False, "svg.fonttype": "none", "font.size": 9}
    with rc_context(style), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(figsize=size_inches, layout="constrained")
        axes = figure.subplots()
        axes.set_title(label(title, 130), loc="left")
        axes.spines[["top", "right"]].set_visible(False)
        yield axes
        figure.savefig(content, format=file_format, dpi=110)
    write_output(path, PLOT, content.getvalue())


def label(text: str, most: int) -> str:
    line = printable(text).replace("\n", " ")
    return line if len(line) <= most else line[: most - 1] + "…"
