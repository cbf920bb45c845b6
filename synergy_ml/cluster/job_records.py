"""Reads the epilog's records, and sums them by job, user, node or period."""

import pwd
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Annotated, Any

import msgspec

from synergy_ml.base.errors import InputError, SynergyWarning
from synergy_ml.base.files import read_text
from synergy_ml.cluster.accounting import RECORD_FORMAT
from synergy_ml.core.schemas import Amount, Count

_LABEL = f"synergy-ml {RECORD_FORMAT.kind}"
_MOST_BYTES = 4 << 30
_Seconds = Annotated[float, msgspec.Meta(ge=0, le=1e11)]  # which stays within the calendar


class _Heading(msgspec.Struct):
    format: str
    version: Count


class Record(_Heading):
    """One job on one node."""

    job: Count
    uid: Annotated[int, msgspec.Meta(ge=0, lt=1 << 32)]
    node: str
    start_unix_s: _Seconds
    time_s: _Seconds
    energy_j: Amount | None
    devices: list[msgspec.Raw]
    has_gpus: bool = False  # the first release did not say

    def __post_init__(self) -> None:
        if not (self.devices or self.has_gpus):
            self.energy_j = 0.0

    @property
    def end_unix_s(self) -> float:
        return self.start_unix_s + self.time_s


@dataclass
class RecordedJob:
    """With its records of all nodes, and of all its runs if it was requeued."""

    records: list[Record]
    start_unix_s: float
    end_unix_s: float

    @property
    def id(self) -> int:
        return self.records[0].job

    @property
    def uid(self) -> int:
        return self.records[0].uid


@cache
def user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


def _period(pattern: str) -> Callable[[RecordedJob, Record], str]:
    return lambda job, _: datetime.fromtimestamp(job.end_unix_s).strftime(pattern)


GROUPS: dict[str, Callable[[RecordedJob, Record], str | int]] = {
    "job": lambda job, _: job.id,
    "user": lambda job, _: user_name(job.uid),
    "node": lambda _, record: record.node,
    "day": _period("%Y-%m-%d"),
    "week": _period("%G-W%V"),
    "month": _period("%Y-%m"),
    "year": _period("%Y"),
}


def read_jobs(paths: Sequence[Path]) -> list[RecordedJob]:
    """A record counts once, however often it was copied."""
    files = [
        file
        for path in paths
        for file in (sorted(path.rglob("*.jsonl")) if path.is_dir() else [path])
    ]
    if not files:
        raise InputError(f"{paths[0]}: holds no NODE.jsonl. Name the epilog's --energy-dir.")
    unique = {(r.job, r.node, r.start_unix_s): r for file in files for r in _records(file)}
    by_job: dict[tuple[int, int], list[Record]] = defaultdict(list)
    for record in unique.values():
        by_job[record.job, record.uid].append(record)
    return [
        RecordedJob(own, min(r.start_unix_s for r in own), max(r.end_unix_s for r in own))
        for own in by_job.values()
    ]


def _records(path: Path) -> Iterator[Record]:
    """A line that a full disk or a crash has cut does not hide the others."""
    decoder, damaged = msgspec.json.Decoder(Record), []
    lines = [(n, s) for n, s in enumerate(read_text(path, _MOST_BYTES).split("\n"), 1) if s.strip()]
    for number, line in lines:
        try:
            heading = msgspec.json.decode(line, type=_Heading)
            if heading.format == _LABEL and heading.version > RECORD_FORMAT.version:
                raise InputError(f"{path}:{number}: is of a newer release. Upgrade synergy-ml.")
            if heading.format == _LABEL:
                yield decoder.decode(line)
                continue
        except (msgspec.DecodeError, RecursionError):
            pass
        damaged.append(number)
    if damaged and len(damaged) == len(lines) and _LABEL not in lines[0][1]:
        raise InputError(f"{path}: holds no {_LABEL} record. Name the epilog's --energy-dir.")
    if damaged:
        message = f"{path}:{damaged[0]}: {len(damaged)} damaged line(s) are NOT in the sums."
        warnings.warn(message, SynergyWarning, stacklevel=2)


def sums(jobs: Iterable[RecordedJob], groups: Sequence[str]) -> list[dict[str, Any]]:
    """A row for each value of the groups, in their order. With no groups, the total."""
    members: dict[tuple[Any, ...], list[Record]] = defaultdict(list)
    for job in jobs:
        for record in job.records:
            members[tuple(GROUPS[name](job, record) for name in groups)].append(record)
    return [
        dict(zip(groups, key, strict=True)) | _figures(members[key], of_job="job" in groups)
        for key in (sorted(members) if groups else [()])
    ]


def _figures(records: list[Record], *, of_job: bool) -> dict[str, Any]:
    """The energy is that of the known records, and None if none of those with GPUs is known."""
    unknown = {(each.job, each.uid) for each in records if each.energy_j is None}
    energy_j = sum((each.energy_j or 0.0 for each in records), 0.0)
    about: dict[str, Any] = {"jobs": len({(each.job, each.uid) for each in records})}
    if of_job:
        start_s, end_s = min(r.start_unix_s for r in records), max(r.end_unix_s for r in records)
        about = {
            "user": user_name(records[0].uid),
            "start": datetime.fromtimestamp(start_s).isoformat(timespec="seconds"),
            "end": datetime.fromtimestamp(end_s).isoformat(timespec="seconds"),
            "nodes": len({each.node for each in records}),
        }
    return about | {
        "gpu_hours": sum(len(each.devices) * each.time_s for each in records) / 3600,
        "energy_j": None if unknown and not energy_j else energy_j,
        "incomplete_jobs": len(unknown),
    }
