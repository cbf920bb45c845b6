"""`synergy-ml models`."""

from pathlib import Path
from textwrap import fill
from typing import Annotated

import typer

from synergy_ml.cli._output import JsonFlag, print_json, print_note, print_text


def command(
    name: Annotated[
        str | None, typer.Argument(metavar="[NAME|PATH]", help="Describe this model in full.")
    ] = None,
    add: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Copy a model into your folder, to be found by name."),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """List the models, with their data and accuracy."""
    from synergy_ml.modeling import catalog
    from synergy_ml.modeling.boards import boards
    from synergy_ml.report.accuracy import catalogue_sheet, print_card
    from synergy_ml.report.predictions import model_line

    if add:
        print_note(f"Added {catalog.add_model(add)}.")
    models = [catalog.load_model(name)] if name else catalog.list_models()
    others = [board.name for board in boards() if not board.model]
    if as_json:
        folder = str(catalog.user_models_dir())
        summaries = [model.summary_json() for model in models]
        print_json({"models": summaries, "estimated_boards": others, "user_folder": folder})
    elif name:
        print_text(model_line(models[0]))
        print_card(models[0])
    else:
        catalogue_sheet(models).print()
        print_text(
            "\nPercentages are the mean distance from the least EDP, cross-validated.\n"
            "`synergy-ml models NAME` gives a model's data, credit and full accuracy.\n"
            f"Models in {catalog.user_models_dir()} win over the shipped ones.\n\n"
            + fill(f"These boards get an estimated model: {', '.join(others)}.", 100)
        )
