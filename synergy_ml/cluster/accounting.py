"""A job's GPU energy on one node: the counters at its epilog, less those at its prolog."""

import os
import time
from pathlib import Path
from typing import Any

from synergy_ml.base.files import JsonFormat, write_state
from synergy_ml.base.trust import require_roots_alone
from synergy_ml.cluster.slurm import Job
from synergy_ml.devices.device import Device, optional
from synergy_ml.devices.energy import known_sum
from synergy_ml.devices.sampling import STALLED_S, possible_power_w
from synergy_ml.keeper.state import StateFolder

_START = JsonFormat("job start", 1, "Delete it.")
RECORD_FORMAT = JsonFormat("job energy", 1, "Delete the line.")


def begin(folder: StateFolder, job: Job, gpus: list[Device]) -> None:
    counters_j = {gpu.id: optional(gpu.energy_j) for gpu in gpus}
    start = {"unix_s": time.time(), "monotonic_s": time.monotonic(), "counters_j": counters_j}
    write_state(_start_file(folder, job.id), _START.dumps(start), 0o600, durable=False)


def forget(folder: StateFolder, job_id: int) -> None:
    _start_file(folder, job_id).unlink(missing_ok=True)


def end(
    folder: StateFolder, job: Job, gpus: list[Device], energy_dir: Path | None, *, granted: bool
) -> str:
    """Appends a line to the node's own file in `energy_dir`. Returns a sentence for the log."""
    if not _start_file(folder, job.id).exists():
        return f"job {job.id} had no prolog here, so its energy is unknown."
    try:
        start = _START.read(_start_file(folder, job.id))
    finally:
        forget(folder, job.id)
    by_id = {gpu.id: gpu for gpu in gpus}
    time_s = time.monotonic() - start["monotonic_s"]
    devices = [_used(key, by_id.get(key), j, time_s) for key, j in start["counters_j"].items()]
    second_dies = {gpu.id for gpu in gpus if gpu.counted_by in start["counters_j"]}
    parts_j = [device["energy_j"] for device in devices if device["id"] not in second_dies]
    has_gpus = bool(devices) or job.gpu_indices != ()
    energy_j = known_sum(parts_j) if has_gpus else 0.0
    record = {
        "job": job.id,
        "uid": job.uid,
        "node": job.node,
        "granted": granted,
        "start_unix_s": start["unix_s"],
        "time_s": time_s,
        "energy_j": energy_j,
        "has_gpus": has_gpus,  # also where they could not be found
        "devices": devices,
    }
    if energy_dir:
        _append(energy_dir / f"{job.node}.jsonl", RECORD_FORMAT.dumps(record))
    if not has_gpus:
        return f"job {job.id} had no GPU here."
    amount = "an unknown energy" if energy_j is None else f"{energy_j:.0f} J (measured)"
    return f"job {job.id} used {amount} on {len(devices)} GPUs in {time_s:.1f} s."


def _used(
    device_id: str, gpu: Device | None, start_j: float | None, time_s: float
) -> dict[str, Any]:
    """A counter that has barely moved, as after a reset, or that has leapt, says nothing."""
    end_j = optional(gpu.energy_j) if gpu else None
    least_w, most_w = possible_power_w(gpu) if gpu else (0.0, 0.0)
    most_j = most_w * (time_s + STALLED_S)
    if start_j is None or end_j is None or not least_w * time_s < end_j - start_j <= most_j:
        return {"id": device_id, "energy_j": None, "method": "unknown"}
    return {"id": device_id, "energy_j": round(end_j - start_j, 3), "method": "counter"}


def _start_file(folder: StateFolder, job_id: int) -> Path:
    return folder.path / f"start-{job_id}.json"


def _append(path: Path, line: str) -> None:
    require_roots_alone([path.parent])
    path.parent.mkdir(mode=0o755, parents=True, exist_ok=True)
    require_roots_alone([path])
    flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW
    with os.fdopen(os.open(path, flags, 0o644), "w") as file:
        file.write(line)
