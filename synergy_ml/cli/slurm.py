"""`synergy-ml slurm`: what an administrator installs, and what slurmd and systemd then run."""

import os
import socket
from pathlib import Path
from typing import Annotated

import typer

from synergy_ml.cli import _job_energy
from synergy_ml.cli._output import JsonFlag, print_json, print_text
from synergy_ml.cli._site_options import (
    CoreRange,
    Dwell,
    MemRange,
    OnlyLever,
    PowerRange,
    parse_limits,
)

app = typer.Typer(
    help="Lend GPU clocks to a cluster's jobs, without giving users root.",
    no_args_is_help=True,
    rich_markup_mode=None,
)

_ApplicationClocks = Annotated[
    bool,
    typer.Option(
        "--application-clocks",
        help="Also open application clocks to all users while a grant lasts, where the driver can.",
    ),
]
_EnergyDir = Annotated[
    Path | None, typer.Option(metavar="FOLDER", help="Where each node appends its jobs' energy.")
]


@app.command()
def setup(
    core_range: CoreRange = None,
    mem_range: MemRange = None,
    power_range: PowerRange = None,
    lever: OnlyLever = None,
    dwell: Dwell = None,
    application_clocks: _ApplicationClocks = False,
    energy_dir: _EnergyDir = None,
    output: Annotated[
        Path | None,
        typer.Option("-o", "--output", metavar="FOLDER", help="Also write the files here."),
    ] = None,
) -> None:
    """Print the lines for slurm.conf and gres.conf, the two hooks, and the systemd unit."""
    from synergy_ml.cluster.setup import ENERGY_DIR, HOOK_DIR, UNIT_NAME, pieces, write_pieces

    parse_limits(core_range, mem_range, power_range, lever, dwell)
    ranges = {"--core-range": core_range, "--mem-range": mem_range, "--power-range": power_range}
    given = {**ranges, "--lever": lever, "--dwell": dwell}
    all_pieces = pieces(
        [f"{flag}={value}" for flag, value in given.items() if value],
        ["--application-clocks"] if application_clocks else [],
        energy_dir or ENERGY_DIR,
        output.absolute() if output else HOOK_DIR,
    )
    if output:
        write_pieces(all_pieces, output)
    for piece in all_pieces:
        print_text(f"# ---- {piece.place}\n{piece.text}")
    print_text(f"# ---- Then: systemctl enable --now {UNIT_NAME}, restart slurmctld and slurmd,")
    print_text("#      and run `synergy-ml slurm check` on a node.")


@app.command()
def check(
    node: Annotated[
        str | None, typer.Option(metavar="NAME", help="This node's name, if not the host's.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Check this node's installation. Changes nothing, and ends with status 1 on a fault."""
    from synergy_ml.cluster.inspection import inspect
    from synergy_ml.report.terminal import print_table

    findings = inspect(
        node or os.environ.get("SLURMD_NODENAME") or socket.gethostname().split(".")[0]
    )
    if as_json:
        print_json({"checks": [finding._asdict() for finding in findings]})
    else:
        rows = [[each.check, "ok" if each.passed else "FAULT", each.detail] for each in findings]
        print_table(["check", "result", "detail"], rows)
    raise typer.Exit(0 if all(finding.passed for finding in findings) else 1)


app.command()(_job_energy.energy)


@app.command()
def keeper(
    core_range: CoreRange = None,
    mem_range: MemRange = None,
    power_range: PowerRange = None,
    lever: OnlyLever = None,
    dwell: Dwell = None,
) -> None:
    """Serve this node's clocks, as root. The log goes to standard error."""
    import logging

    from synergy_ml.keeper.gates import GrantedJobs
    from synergy_ml.keeper.grants import Grants
    from synergy_ml.keeper.service import serve
    from synergy_ml.keeper.state import StateFolder

    logging.basicConfig(level=logging.INFO, format="%(message)s")
    limits = parse_limits(core_range, mem_range, power_range, lever, dwell)
    folder = StateFolder.of_service()
    serve(folder, limits, GrantedJobs(Grants(folder.grants)))


@app.command()
def prolog(application_clocks: _ApplicationClocks = False) -> None:
    """For slurmd: grant an exclusive job that asks its GPUs' clocks. Always ends with status 0."""
    from synergy_ml.cluster.slurmd import run_prolog

    run_prolog(application_clocks=application_clocks)


@app.command()
def epilog(energy_dir: _EnergyDir = None) -> None:
    """For slurmd: revoke, restore and record. Ends with status 1 only if a clock is not back."""
    from synergy_ml.cluster.slurmd import run_epilog

    raise typer.Exit(run_epilog(energy_dir))
