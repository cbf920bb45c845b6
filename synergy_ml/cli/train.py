"""`synergy-ml train`."""

from pathlib import Path
from typing import Annotated

import typer

from synergy_ml.base.files import check_output
from synergy_ml.cli._columns import ColumnOption, parse_columns
from synergy_ml.cli._model_options import files_under
from synergy_ml.cli._output import JsonFlag, print_json, print_text, show_progress


def command(
    tables: Annotated[list[Path], typer.Argument(metavar="TABLE|FOLDER...")],
    output: Annotated[
        Path, typer.Option("-o", "--output", metavar="MODEL", help="The file to write.")
    ],
    method: Annotated[
        str,
        typer.Option(metavar="NAME", help="curve, paper, random-forest, linear, lasso or svr."),
    ] = "curve",
    default_clock: Annotated[
        str | None,
        typer.Option(metavar="CORE[,MEM]", help="The default clock, if the table does not say."),
    ] = None,
    cross_validate: Annotated[
        bool, typer.Option(help="Measure the accuracy on kernels that a fit has not seen.")
    ] = True,
    columns: ColumnOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Fit a device's model to its sweep tables."""
    from synergy_ml.modeling.model import MODEL_FORMAT
    from synergy_ml.modeling.training import train
    from synergy_ml.report.accuracy import print_card, verdicts
    from synergy_ml.report.predictions import model_line

    check_output(output, MODEL_FORMAT, files_under(tables))
    with show_progress() as progress:
        model = train(
            tables,
            method=method,
            default_clock=default_clock,
            name=output.stem,
            cross_validate=cross_validate,
            columns=parse_columns(columns),
            progress=progress,
        )
    model.save(output)
    if as_json:
        print_json({**model.summary_json(), "path": str(output), "verdicts": verdicts(model.card)})
    else:
        print_text(f"Wrote {output}.\n{model_line(model)}")
        print_card(model)
