"""`synergy-ml evaluate`."""

from pathlib import Path
from typing import Annotated

import typer

from synergy_ml.base.files import write_atomically
from synergy_ml.cli import _model_options as options
from synergy_ml.cli._columns import ColumnOption, parse_columns
from synergy_ml.cli._output import JsonFlag, print_json, print_text, print_warning, show_progress


def command(
    tables: Annotated[list[Path], typer.Argument(metavar="TABLE|FOLDER...")],
    model: options.ModelOption,
    probes: Annotated[
        int, typer.Option(metavar="N", help="Rows of each kernel that the model may look at.")
    ] = 0,
    targets: options.TargetOption = None,
    max_slowdown: options.SlowdownOption = None,
    plot: options.PlotOption = None,
    html: options.HtmlOption = None,
    columns: ColumnOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Score a model's choices on measured sweeps.

    Without --target, the targets are MIN_ENERGY, MIN_EDP and MIN_ED2P.
    """
    from synergy_ml.core.targets import parse_slowdown
    from synergy_ml.modeling.evaluation import evaluate
    from synergy_ml.report import accuracy, pages, plots
    from synergy_ml.report.predictions import model_line

    cap = None if max_slowdown is None else parse_slowdown(max_slowdown)
    options.check_outputs(plot, html, inputs=[*options.files_under(tables), Path(model)])
    with show_progress() as progress:
        result = evaluate(
            tables,
            model=model,
            probes=probes,
            targets=targets or (),
            max_slowdown=cap,
            columns=parse_columns(columns),
            progress=progress,
        )
        if plot:
            plots.draw(plots.evaluation_pictures(result), plot)
        if html:
            write_atomically(html, pages.evaluation_page(result, progress))
    if as_json:
        print_json(result.to_json())
    else:
        print_text(model_line(result.model) + "\n")
        accuracy.kernel_sheet(result).print()
        print_text("\n" + accuracy.summary_heading(result))
        accuracy.summary_sheet(result).print()
        print_text("\n" + "\n".join(accuracy.evaluation_notes(result)))
    for warning in accuracy.evaluation_warnings(result):
        print_warning(warning)
