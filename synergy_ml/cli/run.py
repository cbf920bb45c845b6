"""`synergy-ml run`."""

from pathlib import Path
from typing import Annotated

import typer

from synergy_ml.base.errors import InputError
from synergy_ml.base.files import check_output
from synergy_ml.cli._wrapping import (
    WRAPPER_SETTINGS,
    DevicesOption,
    JsonOption,
    OutputOption,
    OwnGpuOption,
    inputs_of,
    run_and_report,
    wrapping,
)
from synergy_ml.core.settings import parse_clock

SETTINGS = WRAPPER_SETTINGS


def command(
    words: Annotated[list[str], typer.Argument(metavar="COMMAND", help="Best put after --.")],
    clock: Annotated[
        str | None,
        typer.Option(metavar="CORE[,MEM]", help="In MHz. The nearest supported one is set."),
    ] = None,
    plan: Annotated[
        Path | None,
        typer.Option(
            "--plan",
            metavar="PLAN",
            help="For the command's queues or synergy.h. Without them, its best single clock.",
        ),
    ] = None,
    devices: DevicesOption = None,
    output: OutputOption = None,
    own_gpu: OwnGpuOption = False,
    as_json: JsonOption = False,
) -> None:
    """Run a command at a GPU clock or under a plan, measure it, and restore the clock after it."""
    with wrapping():
        from synergy_ml.cluster.rank_results import RESULT_FORMAT
        from synergy_ml.commands.options import Options

        if (clock is None) == (plan is None):
            raise InputError("Give either --clock CORE[,MEM] or --plan PLAN.")
        if output:
            check_output(
                output, RESULT_FORMAT, [*inputs_of(words, devices or []), *filter(None, [plan])]
            )
        options = Options(
            devices=devices or (),
            clock_mhz=None if clock is None else parse_clock(clock),
            plan=plan,
            stdout=2 if as_json else 1,
        )
        raise run_and_report(words, options, output, as_json, own_gpu=own_gpu)
