"""The flags that `predict` and `evaluate` share."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

from synergy_ml.base import files

ModelOption = Annotated[
    str,
    typer.Option(
        "--model",
        metavar="NAME|PATH",
        help="A name from `synergy-ml models`, a board's, or a file.",
    ),
]
TargetOption = Annotated[
    list[str] | None,
    typer.Option(
        "--target",
        metavar="T",
        help="MAX_PERF, MIN_ENERGY, MIN_EDP, MIN_ED2P, ES_x or PL_x. May be repeated.",
    ),
]
SlowdownOption = Annotated[
    str | None,
    typer.Option("--max-slowdown", metavar="5%", help="Cap the slowdown, with a safety margin."),
]
PlotOption = Annotated[
    Path | None,
    typer.Option("--plot", metavar="FILE", help="Draw the curves, as .png, .svg or .pdf."),
]
HtmlOption = Annotated[
    Path | None, typer.Option("--html", metavar="FILE", help="Write a self-contained report.")
]


def check_outputs(
    plot: Path | None, html: Path | None, plan: Path | None = None, *, inputs: Iterable[Path]
) -> None:
    from synergy_ml.core.plans import PLAN_FORMAT

    if plot:
        from synergy_ml.report.figures import plot_format

        plot_format(plot)
    files.check_outputs((plot, files.PLOT), (html, files.PAGE), (plan, PLAN_FORMAT), inputs=inputs)


def files_under(paths: Iterable[Path]) -> list[Path]:
    """The tables that these files and folders stand for, which no output may replace."""
    return [
        file
        for path in paths
        for file in (path.rglob("*.[cCtT][sS][vV]") if path.is_dir() else [path])
    ]
