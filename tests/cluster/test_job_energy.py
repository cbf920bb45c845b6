"""`slurm energy`, on records as the first release wrote them."""

import csv
import json
import time
from pathlib import Path

import pytest

from synergy_ml.cluster import accounting
from synergy_ml.cluster.slurm import Job
from synergy_ml.keeper.state import StateFolder

SAMPLE = Path(__file__).with_name("samples") / "job-energy-1.jsonl"
LINES = SAMPLE.read_text().splitlines(keepends=True)


@pytest.fixture
def energy(cli):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "UTC")
        time.tzset()
        yield lambda *arguments: cli("slurm", "energy", *arguments)
    time.tzset()


def picked(outcome, *keys):
    return [tuple(row[key] for key in keys) for row in outcome.json["rows"]]


def test_a_job_is_the_sum_of_its_nodes_and_one_without_gpus_used_nothing(energy):
    found = energy(SAMPLE, SAMPLE, "--json")
    assert picked(found, "job", "user", "nodes", "gpu_hours", "energy_j", "incomplete_jobs") == [
        (41, "root", 2, 4.0, 5.4e6, 0),
        (42, "61000", 1, 1.0, 7.2e5, 0),
        (43, "61000", 1, 0.0, 0.0, 0),
        (44, "root", 2, 1.0, 3.6e5, 1),
    ]
    assert found.json["total"]["energy_j"] == 6.48e6


def test_a_job_counts_once_in_the_period_of_its_end(energy):
    found = energy(SAMPLE, "--by", "month,user", "--price", "0.5 EUR", "--carbon", 400, "--json")
    assert picked(found, "month", "user", "jobs", "money", "co2_g") == [
        ("2026-02", "root", 1, 0.75, 600),
        ("2026-03", "61000", 2, 0.1, 80),
        ("2026-03", "root", 1, 0.05, 40),
    ]


@pytest.mark.parametrize(
    ("flags", "jobs"),
    [
        ("-u root", [41, 44]),
        ("-u 0,61000 -j 41,43", [41, 43]),
        ("-S 2026-03-01 -E 2026-03-02", [42, 43]),
        ("-E 2026-02-28T23:00", [41]),
        ("-S now-1hour", []),
    ],
)
def test_jobs_are_chosen_as_by_sacct(energy, flags, jobs):
    assert picked(energy(SAMPLE, *flags.split(), "--json"), "job") == [(job,) for job in jobs]


def test_the_table_marks_a_sum_that_lacks_a_node(energy):
    rows = [line.split() for line in energy(SAMPLE, "--by", "node").stdout.splitlines()]
    assert rows[0][-2:] == ["energy", "kWh"]
    assert [row[-1] for row in rows[2:5]] == ["1.30", ">0.500", ">1.80"]


def test_names_stay_text_in_csv(energy, tmp_path):
    (tmp_path / "a.jsonl").write_text(LINES[0].replace('"a"', json.dumps('=1+1,"x"')) + LINES[5])
    rows = list(csv.DictReader(energy(tmp_path, "--by", "node", "--csv").stdout.splitlines()))
    assert [(row["node"], row["energy_kwh"]) for row in rows] == [('\'=1+1,"x"', "1"), ("b", "")]


@pytest.mark.parametrize("damage", [LINES[1][:90] + "\n", LINES[1].replace("3600.0", "1e300")])
def test_a_damaged_line_is_named_and_hides_no_other(energy, tmp_path, damage):
    (tmp_path / "a.jsonl").write_text(LINES[0] + damage + LINES[2])
    found = energy(tmp_path, "--json")
    assert picked(found, "energy_j") == [(3.6e6,), (7.2e5,)]
    assert "a.jsonl:2: 1 damaged line(s) are NOT in the sums" in found.stderr


def test_mistakes_are_named(energy, tmp_path):
    newer = tmp_path / "newer"
    newer.write_text(LINES[0].replace('"version":1', '"version":2'))
    for arguments, words in [
        ((tmp_path,), "holds no NODE.jsonl"),
        ((newer,), "newer release"),
        ((__file__,), "holds no synergy-ml job energy record"),
        ((SAMPLE, "--by", "account"), "choose from"),
        ((SAMPLE, "-S", "03/01"), "is not a time"),
        ((SAMPLE, "-S", "2026-03-01", "-E", "2026-03-01"), "not after"),
        ((SAMPLE, "-j", "41_2"), "JobIDRaw"),
    ]:
        outcome = energy(*arguments)
        assert (outcome.status, words in outcome.stderr) == (2, True), outcome.stderr


@pytest.mark.parametrize(("indices", "energy_j"), [((), 0.0), ((0,), None), (None, None)])
def test_gpus_that_were_not_found_are_not_taken_for_none(
    energy, tmp_path, monkeypatch, indices, energy_j
):
    monkeypatch.setattr(accounting, "_append", Path.write_text)
    folder, job = StateFolder(tmp_path), Job(7, 1000, "a", indices)
    accounting.begin(folder, job, [])
    logged = accounting.end(folder, job, [], tmp_path, granted=False)
    assert ("unknown" in logged) == (energy_j is None)
    assert picked(energy(tmp_path, "--json"), "energy_j") == [(energy_j,)]
