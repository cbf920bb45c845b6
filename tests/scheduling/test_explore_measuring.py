import csv
import time

import pytest

from synergy_ml import SynergyError, SynergyWarning
from synergy_ml.scheduling.designs import measuring
from synergy_ml.scheduling.designs.exploration import explore


@pytest.fixture
def gpu(standin, monkeypatch):
    monkeypatch.setattr(measuring, "_SWITCH_S", 0)
    standin.gpus[0].step_s = 0.02
    return standin.gpus[0]


def test_a_function_is_measured_at_each_clock_and_the_table_can_be_explored_again(gpu, tmp_path):
    seen = set()

    def run(core_mhz, block):
        seen.add((core_mhz, gpu.locked_core_mhz, block))
        if block == 128:
            raise MemoryError("too large")
        time.sleep(0.02)

    found = explore(
        run=run,
        vary={"core_mhz": [600, 1410], "block": [32, 128, 256]},
        constraints="block < 256",
        device_ids=[0],
        least_time_s=0.15,
        operations=1e6,
        output=tmp_path / "designs.csv",
    )
    assert seen == {(clock, clock, block) for clock in (600, 1410) for block in (32, 128)}
    assert not gpu.pinned
    slow, fast = found.measured
    assert slow.power_w < fast.power_w
    assert found.best.parts[0].values["block"] == 32
    assert "core_mhz=600 block=128 is infeasible: MemoryError('too large')" in found.notes
    assert explore(tmp_path / "designs.csv").measured == found.measured


def test_a_clock_that_was_refused_is_not_measured(gpu, monkeypatch):
    monkeypatch.setenv("SYNERGY_READ_ONLY", "1")
    calls = []
    with (
        pytest.warns(SynergyWarning, match="600 MHz were not measured"),
        pytest.raises(SynergyError, match="No design could be measured"),
    ):
        explore(run=lambda **design: calls.append(design), vary={"core_mhz": [600]})
    assert not calls
    assert not gpu.writes


def test_idling_that_the_sensors_see_is_counted_once_in_a_split(gpu):
    found = explore(
        run=lambda device: time.sleep(0.2),
        vary={"device": ["a", "b"]},
        device_ids=[0],
        least_time_s=0,
    )
    assert len(found.fastest.parts) == 2
    assert found.fastest.power_w == pytest.approx(gpu.power_w, rel=0.3)


@pytest.mark.usefixtures("no_sensors")
def test_a_command_gets_each_value_as_one_word(cli, tmp_path):
    log, saved = tmp_path / "log", tmp_path / "designs.csv"
    script = 'echo "$1|$2" >> "$0"; test $1 != 3'
    flags = ("--vary", "n=1:3", "--vary", "mode==a; b", "--least-time", 0, "-o", saved, "--json")
    found = cli("explore", *flags, "--", "sh", "-c", script, log, "{n}", "{mode}").json
    assert log.read_text() == "1|=a; b\n2|=a; b\n3|=a; b\n"
    assert (len(found["measured"]), found["best"]["energy_j"]) == (2, None)
    rows = list(csv.DictReader(saved.read_text().splitlines()))
    assert [(row["mode"], row["feasible"]) for row in rows[1:]] == [
        ("'=a; b", "yes"),
        ("'=a; b", "no"),
    ]


@pytest.mark.usefixtures("no_sensors")
def test_a_table_is_resumed_and_extended_but_not_by_another_command(cli, tmp_path):
    log, saved = tmp_path / "log", tmp_path / "designs.csv"

    def run(values, script='echo $1 >> "$0"'):
        flags = ("--vary", f"n={values}", "--least-time", 0, "-o", saved, "--json")
        return cli("explore", *flags, "--", "sh", "-c", script, log, "{n}")

    run("1,auto")
    first = saved.read_text()
    assert len(run("1,2.5,auto").json["measured"]) == len(run("2.5").json["measured"]) == 3
    assert log.read_text() == "1\nauto\n2.5\n"
    both = saved.read_text()
    assert both.startswith(first)
    assert (run("4", "true").status, saved.read_text()) == (2, both)


@pytest.mark.usefixtures("no_sensors")
def test_a_table_of_the_first_release_takes_a_new_variable(tmp_path):
    saved = tmp_path / "designs.csv"
    figures = '"time_s","energy_j","operations","idle_w","whole_system","feasible","note"'
    saved.write_text(f'"device","n",{figures}\n"system",1,9.0,"","","","no","yes","mine"')
    found = explore(run=lambda n, m: None, vary={"n": [1], "m": [2]}, least_time_s=0, output=saved)
    assert [each.parts[0].values for each in found.measured] == [{"n": 1}, {"n": 1, "m": 2}]
    assert explore(saved).measured == found.measured


@pytest.mark.usefixtures("no_sensors")
def test_a_wall_meter_gives_the_energy(tmp_path):
    now_s = int(time.time())
    readings = "".join(f"{now_s + tick / 20},200\n" for tick in range(-20, 2000))
    (tmp_path / "wall.csv").write_text("time,watts\n" + readings)
    options = {"power_log": tmp_path / "wall.csv", "least_time_s": 0.15}
    found = explore(
        run=lambda n: time.sleep(0.01), vary={"n": [1]}, idle_power_w={"host": 160}, **options
    )
    assert found.best.power_w == pytest.approx(200)


@pytest.mark.usefixtures("no_sensors")
@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--vary", "n=1", "--", "true"], "The command ignores 'n'"),
        (["--vary", "n=1", "--", "no-such-program", "{n}"], "No such file"),
        (["--vary", "n=9:1", "--", "true", "{n}"], "not a range"),
        (["--vary", "n", "--", "true", "{n}"], "write NAME=VALUES"),
        (["--vary", "time_s=1", "--", "true", "{time_s}"], "cannot be a variable"),
        (["--", "true", "{n}"], "Give one table, or --vary"),
    ],
)
def test_mistakes_are_named_before_anything_runs(cli, words, message):
    outcome = cli("explore", *words)
    assert outcome.status == 2
    assert message in outcome.stderr
