"""On the made-up GPU, whose firmware takes the highest clock that keeps the limit."""

import csv
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from synergy_ml.base.errors import InputError
from synergy_ml.core.settings import Setting
from synergy_ml.modeling.catalog import load_model
from synergy_ml.modeling.evaluation import evaluate
from synergy_ml.modeling.training import train
from tests.modeling.made_up_gpu import CORES, DEFAULT, run, write

LIMITS = (130, 150, 170, 200, 230, 260)


def limited(memory, activity, core_mhz, limit_w):
    runs = (run(memory, mhz, activity=activity) for mhz in range(core_mhz, 100, -5))
    return next(each for each in runs if each.energy_j / each.time_s <= limit_w)


def table(path, cores, limits, seed=0, without=()):
    random, rows = np.random.default_rng(seed), []
    for number, memory in enumerate(np.geomspace(0.1, 2.4, 6) * random.uniform(0.9, 1.1)):
        activity = random.uniform(1.0, 1.3)
        for core_mhz, limit_w in ((core, limit) for core in cores for limit in limits):
            held = limited(memory, activity, core_mhz, limit_w)
            row = {"kernel": f"s{seed}k{number}", "core_mhz": core_mhz, "power_limit_w": limit_w}
            row |= {"achieved_core_mhz": held.setting.core_mhz}
            row |= {"time_s": held.time_s, "energy_j": held.energy_j}
            rows.append({key: value for key, value in row.items() if key not in without})
    return write(path / f"{seed}.csv", rows)


@pytest.mark.parametrize(
    "shape",
    [
        {"cores": [1400], "limits": LIMITS, "without": ("core_mhz", "achieved_core_mhz")},
        {"cores": CORES[2::2], "limits": LIMITS[1::2]},
    ],
    ids=["limits alone", "clocks by limits"],
)
def test_a_table_with_limits_trains_a_model_that_chooses_among_them(cli, tmp_path, shape):
    train(table(tmp_path, **shape), cross_validate=False).save(model := tmp_path / "m.json")
    assert load_model(model).grid.default.power_limit_w == 260
    flags = ("--model", model, "--probes", 3, "--plot", tmp_path / "p.svg", "--json")
    result = cli("evaluate", table(tmp_path, **shape, seed=1), *flags).json
    assert max(row["error"] for row in result["summary"]) < 0.015
    assert min(row["default_clock_error"] for row in result["summary"]) > 0.03
    assert all("power_limit_w" in k["choices"][0] for k in result["kernels"])
    assert "W" in cli("models", model).stdout


def test_a_model_of_clocks_alone_predicts_a_limit_through_the_clock_that_it_holds(model):
    limits = [Setting(0, 1000, limit_w) for limit_w in LIMITS]
    on_limits = model.for_clocks([*model.grid.settings, *limits], DEFAULT)
    curve = on_limits.estimate(None, [run(0.2, core) for core in (1400, 1100, 800)]).curve
    real = [limited(0.2, 1, 1400, limit_w).time_s / run(0.2, 1400).time_s for limit_w in LIMITS]
    assert real[0] > 1.3
    assert curve.time.expected[: len(LIMITS)] == pytest.approx(real, rel=0.06)


def test_the_boards_own_limit_is_found_and_its_throttled_rows_are_used(tmp_path):
    shape = {"cores": CORES, "limits": [190], "without": ["power_limit_w"]}
    model = train(table(tmp_path, **shape), cross_validate=False)
    assert model.power_limit_w == pytest.approx(190, rel=0.02)
    assert not any("throttled" in note for note in model.card.notes)
    runs = [
        replace(limited(0.2, 1.2, core, 190), setting=Setting(core, 0), dram_active=None)
        for core in (1400, 900)
    ]
    curve = model.estimate(None, runs).curve
    assert curve.time.expected[-2] == pytest.approx(1, abs=0.01)  # it never reached 1300 MHz
    result = evaluate(table(tmp_path, **shape, seed=1), model=model, probes=3)
    assert max(row.error for row in result.summaries) < 0.01


def test_a_device_that_meets_no_limit_is_given_none(model):
    assert model.power_limit_w is None


def test_a_flag_for_srun_is_chosen_among_clocks_alone(cli, tmp_path):
    def predicted(rows):
        train(write(tmp_path / "t.csv", rows), cross_validate=False).save(tmp_path / "m.json")
        flags = ("--model", tmp_path / "m.json", "--target", "MIN_ENERGY", "--gpu-freq")
        return cli("predict", Path(__file__).parent / "samples/tma.ptx", *flags)

    def read(*shape):
        rows = csv.DictReader(table(tmp_path, *shape).read_text().splitlines())
        return [row | {"core_mhz": row["core_mhz"].replace("1400", "")} for row in rows]

    clock = re.search(r"srun --gpu-freq=(\d+)$", predicted(read(CORES[::2], LIMITS[::5])).stdout)
    assert int(clock[1]) in CORES[:-1]
    refused = predicted(read([1400], LIMITS))
    assert (refused.status, "no clocks" in refused.stderr) == (2, True)


def test_the_papers_methods_refuse_limits(tmp_path):
    linear = train(table(tmp_path, CORES, [1000]), method="linear", cross_validate=False)
    with pytest.raises(InputError, match="covers none of its settings"):
        evaluate(table(tmp_path, [1400], LIMITS), model=linear)
    with pytest.raises(InputError, match="knows no power limits"):
        train(table(tmp_path, CORES[::2], LIMITS[::2]), method="linear")
