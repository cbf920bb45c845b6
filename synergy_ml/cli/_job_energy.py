"""`synergy-ml slurm energy`."""

import math
import re
import sys
import time
from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from synergy_ml.base.errors import InputError
from synergy_ml.cli._output import JsonFlag, print_json, print_note, print_text
from synergy_ml.cli._wrapping import CarbonOption, PriceOption
from synergy_ml.core.prices import parse_prices

_SECONDS = {"second": 1, "minute": 60, "hour": 3600, "day": 86400, "week": 604800}


def energy(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[FOLDER|FILE]...", help="Default: /var/lib/synergy-ml."),
    ] = None,
    by: Annotated[
        list[str] | None,
        typer.Option(metavar="GROUPS", help="Of job, user, node, day, week, month and year."),
    ] = None,
    jobs: Annotated[list[str] | None, typer.Option("-j", "--jobs", metavar="ID,...")] = None,
    users: Annotated[list[str] | None, typer.Option("-u", "--user", metavar="USER,...")] = None,
    start: Annotated[
        str | None,
        typer.Option("-S", "--starttime", metavar="TIME", help="As 2026-03-01 or now-7days."),
    ] = None,
    end: Annotated[str | None, typer.Option("-E", "--endtime", metavar="TIME")] = None,
    price: PriceOption = None,
    carbon: CarbonOption = None,
    as_csv: Annotated[bool, typer.Option("--csv", help="Write CSV to standard output.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Sum the GPU energy that the epilog recorded, by job, user or period.

    As in sacct, -S and -E choose the jobs that ran at any time between them, and each counts
    whole. A job belongs to the day, week, month and year in which it ended.
    """
    from synergy_ml.cluster import job_records
    from synergy_ml.cluster.setup import ENERGY_DIR
    from synergy_ml.report import job_energy
    from synergy_ml.report.display import print_blocks

    groups, prices = _listed(by) or ["job"], parse_prices(price, carbon)
    if unknown := [name for name in groups if name not in job_records.GROUPS]:
        raise InputError(f"--by {unknown[0]!r}: choose from {', '.join(job_records.GROUPS)}.")
    ids, names = set(_listed(jobs)), set(_listed(users))
    if wrong := [each for each in ids if not re.fullmatch("[1-9][0-9]*", each)]:
        raise InputError(f"-j {wrong[0]!r} is not a job's number, as in sacct's JobIDRaw.")
    start_s, end_s = _moment_s("-S", start, -math.inf), _moment_s("-E", end, math.inf)
    if start_s >= end_s:
        raise InputError("-E is not after -S. A date alone means the start of that day.")
    if as_csv and as_json:
        raise InputError("Both --csv and --json are given. Leave one out.")
    chosen = [
        job
        for job in job_records.read_jobs(paths or [ENERGY_DIR])
        if job.end_unix_s >= start_s and job.start_unix_s < end_s
        if not ids or str(job.id) in ids
        if not names or names & {str(job.uid), job_records.user_name(job.uid)}
    ]
    rows = [job_energy.priced(row, prices) for row in job_records.sums(chosen, groups)]
    total = job_energy.priced(job_records.sums(chosen, [])[0], prices)
    if as_json:
        print_json({"rows": rows, "total": total, **prices.entry(total["energy_j"])})
    elif as_csv:
        job_energy.write_csv(rows, list(rows[0]) if rows else [*groups, *total], sys.stdout)
    elif rows:
        print_blocks(job_energy.sum_blocks(rows, total, prices.currency), sys.stdout)
    else:
        print_text("No recorded job matches.")
    if crossing := sum(job.start_unix_s < start_s or job.end_unix_s > end_s for job in chosen):
        print_note(f"{crossing} job(s) also ran outside that time, and count whole.")


def _listed(texts: list[str] | None) -> list[str]:
    return list(dict.fromkeys(word.strip() for text in texts or () for word in text.split(",")))


def _moment_s(flag: str, text: str | None, absent_s: float) -> float:
    if text is None:
        return absent_s
    if ago := re.fullmatch(rf"now(?:-([0-9]{{1,9}})(?:({'|'.join(_SECONDS)})s?)?)?", text):
        return time.time() - int(ago[1] or 0) * _SECONDS[ago[2] or "second"]
    try:
        return datetime.fromisoformat(
            f"{datetime.now():%F}" if text == "today" else text
        ).timestamp()
    except (ValueError, OverflowError):
        raise InputError(
            f"{flag} {text!r} is not a time. Write 2026-03-01[T08:00], today or now-7days."
        ) from None
