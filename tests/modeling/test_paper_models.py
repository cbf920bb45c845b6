import json
from dataclasses import replace

import msgspec
import numpy as np
import pytest

from synergy_ml.core.targets import parse_target
from synergy_ml.modeling.catalog import load_model
from synergy_ml.modeling.model import Description
from synergy_ml.modeling.paper_fit import export, new_estimator, training_rows
from synergy_ml.modeling.paper_model import inputs
from synergy_ml.modeling.regressors import StoredRegressor
from synergy_ml.modeling.training import train
from synergy_ml.tables.sweep_reader import read_sweeps

MIX = {"float_add": 40, "float_mul": 40, "int_add": 10, "gl_access": 9}


@pytest.mark.parametrize("algorithm", ["linear", "lasso", "random-forest", "svr"])
def test_the_export_predicts_what_scikit_learn_does(table, unseen_table, algorithm):
    rows, quantities = training_rows(read_sweeps(table).kernels)
    fitted = new_estimator(algorithm, seed=0).fit(rows, quantities["energy"])
    stored = json.loads(json.dumps(export(fitted).to_json()))
    asked = np.vstack([rows, training_rows(read_sweeps(unseen_table).kernels)[0]])
    asked[::3, -2] += 50  # exactly on the trees' thresholds
    ours = msgspec.convert(stored, StoredRegressor).load(rows.shape[1]).predict(asked)
    assert ours == pytest.approx(fitted.predict(asked), rel=1e-6)


def test_a_forest_gives_one_row_the_same_as_many(table):
    rows, quantities = training_rows(read_sweeps(table).kernels)
    forest = export(new_estimator("random-forest", 0).fit(rows[::4], quantities["time"][::4]))
    assert [forest.predict_one(row) for row in rows] == pytest.approx(forest.predict(rows))


def test_each_target_takes_its_winner_and_its_own_regressor(table, tmp_path):
    train(table, method="paper", cross_validate=False).save(tmp_path / "m")
    model = load_model(tmp_path / "m")
    estimate = model.estimate(Description(MIX, None))
    rows, quantities = training_rows(read_sweeps(table).kernels)
    asked = inputs(MIX, model.grid.core_mhz, model.grid.mem_mhz)
    for target, algorithm, quantity in [
        ("MAX_PERF", "linear", "time"),
        ("MIN_ENERGY", "random-forest", "energy"),
        ("MIN_EDP", "random-forest", "edp"),
        ("MIN_ED2P", "linear", "ed2p"),
        ("ES_100", "random-forest", "energy"),
    ]:
        predicted = new_estimator(algorithm, 0).fit(rows, quantities[quantity]).predict(asked)
        best = model.grid.settings[predicted.argmin()]
        assert estimate.choose(parse_target(target)).setting == best
        assert estimate.choose(parse_target(target), 0.02).time_ratio <= 1.02


def test_counts_and_shares_give_the_same_inputs():
    shares = {name: count / 99 for name, count in MIX.items()}
    assert inputs(shares, [900], [877]) == pytest.approx(inputs(MIX, [900], [877]))


def test_a_tree_that_leads_backwards_is_damage(table):
    rows, quantities = training_rows(read_sweeps(table).kernels)
    forest = export(new_estimator("random-forest", 0).fit(rows[:20], quantities["time"][:20]))
    stored = msgspec.convert(replace(forest, skip=-forest.skip).to_json(), StoredRegressor)
    with pytest.raises(ValueError, match="whole trees"):
        stored.load(12)


def test_a_paper_model_says_that_it_ignores_probes(cli, table, unseen_table, tmp_path):
    assert cli("train", table, "-o", tmp_path / "m", "--method", "lasso").status == 0
    result = cli("evaluate", unseen_table, "--model", tmp_path / "m", "--probes", 3, "--json")
    assert "nothing is probed" in result.stderr
    assert {(k["basis"], len(k["probed"])) for k in result.json["kernels"]} == {("static", 0)}
