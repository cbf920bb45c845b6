from pathlib import Path

import pytest

from synergy_ml import InputError
from synergy_ml.devices.power_log import PowerLog
from synergy_ml.scheduling.idle_power import idle_power
from synergy_ml.scheduling.streams.planning import Backlog, Planner, first_workload, next_workloads
from synergy_ml.scheduling.streams.relations import Cell, Relations
from synergy_ml.scheduling.streams.rules import Rule
from synergy_ml.scheduling.streams.tuning import BlockTuner

WORKER_1 = {"A": Cell(0.5, 250), "B": Cell(1, 100)}  # the dissertation's Table 1


def planner(cells, rule="energy", may_idle=True, **idle_w):
    devices = list(dict.fromkeys(device for device, _ in cells))
    return Planner(Relations(cells), Rule(rule), idle_power(idle_w, devices), may_idle)


@pytest.mark.parametrize(
    ("weights", "expected"),
    [
        ({"time": 1}, {"A": 0.3333, "B": 0.6667}),
        ({"energy": 1}, {"A": 0.7143, "B": 0.2857}),
        ({"time": 50, "energy": 50}, {"A": 0.5238, "B": 0.4762}),
        ({"time": 0.7, "energy": 0.3}, {"A": 0.4476, "B": 0.5524}),
    ],
)
def test_the_dissertations_mixed_rules(weights, expected):
    assert Rule(weights).fitness(WORKER_1) == pytest.approx(expected, abs=5e-5)


def test_the_dissertations_trapezoids(tmp_path):
    (tmp_path / "log.csv").write_text("time_s,power_w\n0.001,10\n0.002,20\n0.003,15\n")
    assert PowerLog(tmp_path / "log.csv").energy(0.001, 0.003).energy_j == pytest.approx(0.0325)


def test_each_of_the_six_rules_has_its_own_favourite():
    cells = {
        "energy": Cell(9, 1, 1, 1),
        "energy-per-flop": Cell(900, 9, 100, 1),
        "energy-per-byte": Cell(900, 9, 1, 100),
        "time": Cell(1, 9, 1, 1),
        "time-per-flop": Cell(9, 900, 100, 1),
        "time-per-byte": Cell(9, 900, 1, 100),
        "nothing": Cell(5, 5, 0, 0),
    }
    for name in cells.keys() - {"nothing"}:
        fitness = Rule(name).fitness(cells)
        assert min(fitness, key=fitness.get) == name


@pytest.mark.parametrize(("update", "time_s"), [(0, 10), (0.8, 18), (1, 20)])
def test_equation_1_starts_from_the_first_measurement_and_not_from_a_seed(update, time_s):
    relations = Relations({("d", "k"): Cell(99, flops=7, basis="seeded")})
    for reading in (Cell(10, 100), Cell(20, 200)):
        relations.learn("d", "k", reading, update)
    assert relations.cells["d", "k"] == Cell(pytest.approx(time_s), pytest.approx(10 * time_s), 7)


def test_algorithm_2():
    assert [first_workload(size) for size in (1000, 200, 3)] == [31, 12, 1]


def test_equation_2_and_halving():
    # Five tasks become six only after a wait of 20%, as in the dissertation's Figures 8 and 17.
    assert next_workloads({"a": 5, "b": 22}, {"a": 0.9, "b": 1}) == {"a": 5, "b": 22}
    assert next_workloads({"a": 5, "b": 22}, {"a": 0.8, "b": 1}) == {"a": 6, "b": 22}
    assert next_workloads({"a": 11, "b": 11}, {"a": 0.49, "b": 1}) == {"a": 16, "b": 5}
    assert next_workloads({"a": 9, "b": 1}, {"a": 0.1, "b": 1}) == {"a": 17, "b": 1}
    assert next_workloads({"a": 1, "b": 1}, {"a": 0.1, "b": 1}) == {"a": 2, "b": 1}


def test_unequal_devices_are_balanced_within_four_iterations():
    cells = {("phi", "saxpy"): Cell(1), ("gpu", "saxpy"): Cell(4.4)}
    balancing = planner(cells, "time")
    for iteration in range(4):
        combination, sizes = balancing.plan({"saxpy": Backlog(1000, ["phi", "gpu"])})
        assert iteration or sizes == {"phi": 15, "gpu": 15}
        busy_s = {name: size * cells[name, "saxpy"].time_s for name, size in sizes.items()}
        balancing.review(combination, sizes, busy_s)
    assert min(busy_s.values()) > 0.9 * max(busy_s.values())


def test_each_combination_has_its_own_history():
    cells = {("a", "x"): Cell(1), ("a", "y"): Cell(2), ("b", "x"): Cell(2), ("b", "y"): Cell(1)}
    balancing, full = planner(cells, "time"), Backlog(200, "ab")
    combination, sizes = balancing.plan({"x": full, "y": full})
    assert (combination, sizes) == ((("a", "x"), ("b", "y")), {"a": 12, "b": 12})
    balancing.review(combination, sizes, {"a": 0.5, "b": 1})
    assert balancing.plan({"x": full})[1] == {"a": 6, "b": 6}
    assert balancing.plan({"x": full, "y": full})[1] == {"a": 18, "b": 12}


@pytest.mark.parametrize(
    ("options", "working"),
    [
        ({}, {"gpu"}),  # 130 J a task alone; the CPU would add 400 J
        ({"host": 400}, {"gpu", "cpu"}),
        ({"may_idle": False}, {"gpu", "cpu"}),
        ({"rule": "time"}, {"gpu", "cpu"}),
    ],
)
def test_a_device_idles_only_when_that_costs_less(options, working):
    cells = {("gpu", "k"): Cell(1, 100), ("cpu", "k"): Cell(4, 520)}
    _, sizes = planner(cells, gpu=20, cpu=30, **options).plan({"k": Backlog(200, ["gpu", "cpu"])})
    assert set(sizes) == working


def test_the_three_tuners():
    tuners = (BlockTuner(), BlockTuner(tasks=4), BlockTuner(share=0.07), BlockTuner(time_s=1))
    assert [each.workload(100, 2) for each in tuners] == [10, 4, 7, 50]
    with pytest.raises(InputError, match="only one"):
        BlockTuner(tasks=1, time_s=1)


def test_a_table_of_version_1_opens_and_damage_is_named(tmp_path):
    sample = Path(__file__).parent / "samples" / "stream-table-1.json"
    loaded = Relations.load(sample)
    assert loaded.cells == {("gpu0", "saxpy"): Cell(0.5, 120, 2e6, None)}
    assert loaded.workloads == {(("gpu0", "saxpy"),): {"gpu0": 31}}
    (tmp_path / "bad.json").write_text(sample.read_text().replace("0.5", "-1"))
    with pytest.raises(InputError, match=r"relations\[0\].time_s"):
        Relations.load(tmp_path / "bad.json")
