"""`synergy-ml combine`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from synergy_ml.base.errors import InputError
from synergy_ml.base.files import check_output
from synergy_ml.cli._output import JsonFlag
from synergy_ml.cli._wrapping import CarbonOption, OutputOption, PriceOption
from synergy_ml.core.prices import parse_prices


def command(
    paths: Annotated[list[Path], typer.Argument(metavar="RESULT.json|FOLDER...")],
    output: OutputOption = None,
    price: PriceOption = None,
    carbon: CarbonOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Make one report from the results that a job's ranks saved separately."""
    from synergy_ml.cluster.rank_results import RESULT_FORMAT, read_rank_result
    from synergy_ml.cluster.totals import job_document
    from synergy_ml.report.job import print_job

    files = [
        f for path in paths for f in (sorted(path.glob("*.json")) if path.is_dir() else [path])
    ]
    if not files:
        raise InputError(f"{paths[0]}: holds no results. Name the files that the ranks wrote.")
    if output:
        check_output(output, RESULT_FORMAT, files)
    job = job_document(map(read_rank_result, dict.fromkeys(files)), parse_prices(price, carbon))
    if output:
        RESULT_FORMAT.write(output, job, indent=2)
    if as_json:
        print(RESULT_FORMAT.dumps(job, indent=2), end="")
    else:
        print_job(job, sys.stdout)
