"""`synergy-ml features`"""

import math
from typing import Annotated

import typer

from synergy_ml.base.errors import InputError
from synergy_ml.cli import _source_options as options
from synergy_ml.cli._output import JsonFlag, print_error, print_json, show_progress

SETTINGS = options.SETTINGS


def command(
    files: options.Files,
    defines: options.Defines = None,
    include_dirs: options.IncludeDirs = None,
    kernel: options.Kernel = None,
    args: options.Args = None,
    grid: options.Grid = None,
    block: options.Block = None,
    arch: options.Arch = None,
    cache_mib: Annotated[
        float, typer.Option("--cache-mib", min=0, help="The L2 size to estimate DRAM bytes for.")
    ] = 40,
    multiprocessors: Annotated[
        int, typer.Option("--multiprocessors", min=1, help="How many the grid has to fill.")
    ] = 108,
    explain: Annotated[
        bool, typer.Option("--explain", help="Show each loop and each pattern of access.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Count what the mean thread of each kernel executes."""
    from synergy_ml.analysis.extract import describe_flags, extract_all
    from synergy_ml.analysis.request import describe_request
    from synergy_ml.report import features as report

    if not math.isfinite(cache_mib * 2**20):
        raise InputError(f"--cache-mib {cache_mib}: give a size in MiB, as in 40.")
    flags = describe_flags(defines or (), include_dirs or (), arch)
    sizes = options.parse_sizes("--grid", grid), options.parse_sizes("--block", block)
    request = describe_request(kernel, options.parse_args(args), *sizes)
    with show_progress() as progress:
        extraction = extract_all(files, flags, request, progress)
    device = report.DeviceSize(cache_mib * 2**20, multiprocessors)
    if as_json:
        errors = [
            {"file": str(source.path), "message": str(e)} for source, e in extraction.failures
        ]
        print_json(
            {"kernels": [report.as_json(k, device) for k in extraction.kernels], "errors": errors}
        )
    else:
        report.print_features(extraction.kernels, device, explain)
    for _, error in extraction.failures:
        print_error(str(error))
    if extraction.failures:
        raise typer.Exit(max(error.exit_status for _, error in extraction.failures))
