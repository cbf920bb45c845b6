import json
import time

import pytest

from synergy_ml.cluster import accounting
from synergy_ml.cluster.slurm import Job
from synergy_ml.devices.device import Device
from synergy_ml.keeper.grants import Grant, Grants
from synergy_ml.keeper.state import StateFolder

GRANT_VERSION_1 = """{"format":"synergy-ml grant","version":1,
"job":7,"uid":1000,"since_ticks":5,"devices":["GPU-1"],"refusal":null}"""
START_VERSION_1 = """{"format":"synergy-ml job start","version":1,
"unix_s":1.0,"monotonic_s":NOW,"counters_j":{"GPU-1":20.0}}"""


class Counter(Device):
    id, joules = "GPU-1", 20.0
    vendor = "nvidia"

    def energy_j(self):
        return self.joules


@pytest.mark.parametrize(
    ("end_j", "used_j"), [(6020.0, 6000.0), (5.0, None), (35.0, None), (1e6, None)]
)
def test_a_counter_that_was_reset_or_leapt_during_a_job_gives_no_energy(
    tmp_path, monkeypatch, end_j, used_j
):
    folder, job, gpu, lines = StateFolder(tmp_path), Job(7, 1000, "a", (0,)), Counter(), []
    monkeypatch.setattr(accounting, "_append", lambda _, line: lines.append(line))
    accounting.begin(folder, job, [gpu])
    file = tmp_path / "start-7.json"
    start = json.loads(file.read_text())
    file.write_text(json.dumps(start | {"monotonic_s": start["monotonic_s"] - 60}))
    gpu.joules = end_j
    accounting.end(folder, job, [gpu], tmp_path, granted=False)
    assert json.loads(lines[0])["energy_j"] == used_j


def test_a_grant_and_a_start_of_version_1_are_read(tmp_path):
    """A job that began before an upgrade ends after it."""
    folder = StateFolder(tmp_path)
    folder.grants.mkdir()
    (folder.grants / "7.json").write_text(GRANT_VERSION_1)
    (tmp_path / "start-7.json").write_text(START_VERSION_1.replace("NOW", str(time.monotonic())))
    gpu = Counter()
    gpu.joules = 620.0
    assert Grants(folder.grants).current() == [Grant(7, 1000, 5, ("GPU-1",))]
    assert "600 J" in accounting.end(folder, Job(7, 1000, "a", (0,)), [gpu], None, granted=True)
