"""Asks Slurm about a node and a job. No field that a user can fill with text is ever read."""

import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from synergy_ml.base.errors import SynergyError
from synergy_ml.base.trust import require_roots_alone

RESOURCE = "nvgpufreq"

_PATIENCE_S = 10.0
_NODE_NAME = re.compile(r"\w[\w.-]*", re.ASCII)
# As gpu:a100:4, gres:nvgpufreq, gres/nvgpufreq=1 or nvgpufreq:no_consume:1.
_RESOURCE_ENTRY = re.compile(r"(?:gres[:/])?([^:=]+)(?::(?![0-9]+$)[^:=]+)*(?:[:=]([0-9]+))?")


@dataclass(frozen=True)
class Job:
    """As slurmd describes it to a hook."""

    id: int
    uid: int
    node: str
    gpu_indices: tuple[int, ...] | None  # None where they are not plain numbers

    @classmethod
    def of_hook(cls) -> "Job":
        job, uid, node, gpus = (
            os.environ.get(name, "")
            for name in ("SLURM_JOB_ID", "SLURM_JOB_UID", "SLURMD_NODENAME", "SLURM_JOB_GPUS")
        )
        if not (_is_number(job) and _is_number(uid) and _NODE_NAME.fullmatch(node)):
            raise SynergyError(
                "SLURM_JOB_ID, SLURM_JOB_UID or SLURMD_NODENAME is missing or malformed. This "
                "command is for slurmd to run; `synergy-ml slurm setup` shows how."
            )
        entries = gpus.split(",") if gpus else []
        indices = tuple(map(int, entries)) if all(map(_is_number, entries)) else None
        return cls(int(job), int(uid), node, indices)


@dataclass(frozen=True)
class JobRequest:
    asks_for_clocks: bool
    is_exclusive: bool


def node_resources(node: str) -> dict[str, int]:
    rows = _rows("sinfo", "--Node", f"--nodes={node}", "--format=%N|%G")
    if not (listed := [row[1] for row in rows if row[0] == node and len(row) == 2]):
        raise SynergyError(f"Slurm does not list {node}")
    return count_resources(listed[0])


def request_of(job: Job) -> JobRequest:
    """`scontrol show job` would not do: a job's name can imitate its other fields."""
    # From 26.05, OverSubscribe is NO for a job that shares its node too.
    field, whole_node = ("Exclusive", "NODE") if _release() >= (26, 5) else ("OverSubscribe", "NO")
    columns = f"--Format=JobID:|,UserID:|,{field}:|,tres-per-node:0"
    rows = _rows("squeue", f"--jobs={job.id}", columns)
    own = [row for row in rows if row[0] == str(job.id)]  # an array's last task brings the rest
    if len(own) != 1 or len(own[0]) != 4 or own[0][1] != str(job.uid):
        raise SynergyError(f"Slurm does not list one job {job.id} of user {job.uid}")
    return JobRequest(count_resources(own[0][3]).get(RESOURCE, 0) > 0, own[0][2] == whole_node)


def jobs_on(node: str) -> set[str]:
    """The controller sends its whole queue for this, so it is asked only in doubt."""
    return {row[0] for row in _rows("squeue", f"--nodelist={node}", "--format=%A")}


def host_names(pattern: str) -> list[str]:
    """Of a list such as gpu[01-16]."""
    return _run("scontrol", "show", "hostnames", pattern).split()


def configuration() -> dict[str, str]:
    """By slurm.conf's keys. Where a key has several values, they stand on separate lines."""
    found: dict[str, list[str]] = {}
    for line in _run("scontrol", "show", "config").splitlines():
        key, _, value = line.partition("=")
        found.setdefault(re.sub(r"\[[0-9]+\]", "", key.strip()), []).append(value.strip())
    return {key: "\n".join(values) for key, values in found.items()}


def count_resources(text: str) -> dict[str, int]:
    counts: dict[str, int] = {}
    for entry in re.sub(r"\([^)]*\)", "", text).split(","):  # sockets, as (S:0,1)
        if match := _RESOURCE_ENTRY.fullmatch(entry.strip()):
            counts[match[1]] = counts.get(match[1], 0) + int(match[2] or 1)
    return counts


def _release() -> tuple[int, int]:
    if not (match := re.search(r" ([0-9]+)\.([0-9]+)\.", _run("squeue", "--version"))):
        raise SynergyError("squeue does not tell its version")
    return int(match[1]), int(match[2])


def _is_number(text: str) -> bool:
    return text.isascii() and text.isdigit() and len(text) <= 10


def _rows(program: str, *arguments: str) -> list[list[str]]:
    lines = _run(program, "--noheader", "--all", "--local", *arguments).splitlines()
    return [[cell.strip() for cell in line.split("|")] for line in lines]


def _run(program: str, *arguments: str) -> str:
    if not (path := shutil.which(program)):
        raise SynergyError(f"{program} is not on PATH")
    require_roots_alone([Path(path)])
    # Variables such as SQUEUE_STATES would change the answer.
    kept = {name: os.environ[name] for name in ("SLURM_CONF",) if name in os.environ}
    try:
        done = subprocess.run(
            [path, *arguments],
            env=kept,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=_PATIENCE_S,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise SynergyError(f"{program} gave no answer ({type(error).__name__})") from None
    if done.returncode:
        cause = done.stderr.strip().splitlines() or [f"status {done.returncode}"]
        raise SynergyError(f"{program} failed ({cause[-1]})")
    return done.stdout
