"""Matplotlib figures, for a picture file, a page or a notebook."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from synergy_ml.base.errors import InputError
from synergy_ml.base.files import PLOT, StrPath, write_output
from synergy_ml.base.text import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_FORMATS = ("png", "svg", "pdf")
_STYLE: Any = {
    "text.parse_math": False,  # a name may hold dollar signs
    "text.usetex": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "synergy-ml",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.edgecolor": "none",
}


def plot_format(path: Path) -> str:
    if (suffix := path.suffix.casefold().lstrip(".")) not in _FORMATS:
        raise InputError(f"{path}: not a kind of picture. End the name in .png, .svg or .pdf.")
    return suffix


@contextmanager
def drawing(path: StrPath | None, size_inches: tuple[float, float]) -> Iterator["Figure"]:
    """At the block's end, the figure is written to the file, if one is named."""
    from matplotlib.figure import Figure

    with _styled():
        figure = Figure(figsize=size_inches, layout="constrained")
        # Until pyplot has drawn something, a notebook does not know how to show a figure.
        figure._repr_png_ = partial(rendered, figure, "png")  # type: ignore[attr-defined]
        yield figure
    if path is not None:
        write_output(Path(path), PLOT, rendered(figure, plot_format(Path(path))))


@contextmanager
def picture(path: StrPath | None, title: str, size_inches: tuple[float, float]) -> Iterator["Axes"]:
    """A drawing with one set of axes."""
    with drawing(path, size_inches) as figure:
        axes = figure.subplots()
        axes.set_title(label(title, 130), loc="left")
        yield axes


def rendered(figure: "Figure", file_format: str) -> bytes:
    content = io.BytesIO()
    with _styled():
        figure.savefig(content, format=file_format, dpi=110)
    return content.getvalue()


def label(text: str, most: int) -> str:
    line = printable(text).replace("\n", " ")
    return line if len(line) <= most else line[: most - 1] + "…"


@contextmanager
def _styled() -> Iterator[None]:
    from matplotlib import rc_context

    with rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield
