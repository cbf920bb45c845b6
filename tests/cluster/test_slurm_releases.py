"""What releases of Slurm other than the tests' own answer."""

import pytest

from synergy_ml.base.errors import SynergyError
from synergy_ml.cluster import slurm

JOB = slurm.Job(7, 1000, "a", (0,))


@pytest.mark.parametrize(
    ("text", "count"),
    [
        ("gres:gpu:2,gres:nvgpufreq", 1),
        ("gres/gpu:a100:4,gres/nvgpufreq:1", 1),
        ("gres/nvgpufreq=1", 1),
        ("gpu:4(S:0,1),nvgpufreq:no_consume:1", 1),
        ("gres:nvgpufreq:0", 0),
        ("gres:gpu:nvgpufreq:1", 0),
        ("gres:nvgpufreq2", 0),
        ("N/A", 0),
    ],
)
def test_the_resource_is_found_as_each_release_writes_it(text, count):
    assert slurm.count_resources(text).get("nvgpufreq", 0) == count


def answer_with(monkeypatch, version, **fields):
    fields |= {"JobID": "7", "UserID": "1000", "tres-per-node": "gres/nvgpufreq"}

    def run(program, *arguments):
        if arguments == ("--version",):
            return version
        columns = arguments[-1].removeprefix("--Format=").split(",")
        return "|".join(fields[column.partition(":")[0]] for column in columns)

    monkeypatch.setattr(slurm, "_run", run)


@pytest.mark.parametrize(
    ("version", "fields", "is_exclusive"),
    [
        ("slurm-wlm 22.05.8\n", {"OverSubscribe": "NO"}, True),
        ("slurm 25.11.7\n", {"OverSubscribe": "NO"}, True),
        ("slurm 25.11.7\n", {"OverSubscribe": "OK"}, False),
        ("slurm 26.05.3\n", {"OverSubscribe": "NO", "Exclusive": "NODE"}, True),
        ("slurm 26.05.3\n", {"OverSubscribe": "NO", "Exclusive": "NO"}, False),
        ("slurm 26.11.0-0rc1\n", {"OverSubscribe": "NO", "Exclusive": "USER"}, False),
    ],
)
def test_exclusivity_is_read_where_the_release_has_it(monkeypatch, version, fields, is_exclusive):
    answer_with(monkeypatch, version, **fields)
    assert slurm.request_of(JOB) == slurm.JobRequest(True, is_exclusive)


def test_an_unknown_release_is_a_doubt(monkeypatch):
    answer_with(monkeypatch, "slurm\n", OverSubscribe="NO")
    with pytest.raises(SynergyError, match="version"):
        slurm.request_of(JOB)
