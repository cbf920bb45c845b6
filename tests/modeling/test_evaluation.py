import json

import numpy as np
import pytest

from synergy_ml.base.errors import InputError, SynergyWarning
from synergy_ml.modeling.evaluation import evaluate
from synergy_ml.modeling.training import train
from tests.modeling.made_up_gpu import rows, write


def choices(result):
    return [(k.probed, [score.choice for score in k.scores]) for k in result.kernels]


@pytest.mark.parametrize("probes", [0, 1, 3])
def test_no_unprobed_row_affects_a_choice(tmp_path, model, probes):
    table = [row | {"throttled": 0} for row in rows(kernels=5, seed=1)]
    options = {"model": model, "probes": probes, "max_slowdown": 0.2}
    before = evaluate(write(tmp_path / "t.csv", table), **options)
    seen = {(k.name, setting.core_mhz) for k in before.kernels for setting in k.probed}
    assert len(seen) == 5 * probes
    for at, row in enumerate(table):
        if (row["kernel"], row["core_mhz"]) not in seen:
            row.update(time_s=1 + at % 7, energy_j=1 + at % 5, dram_active=0.5, throttled=at % 2)
    after = evaluate(write(tmp_path / "t.csv", table), **options)
    assert choices(after) == choices(before)
    assert after.summaries != before.summaries


def test_the_error_is_the_measured_objective_over_its_optimum(cli, model_file, unseen_table):
    arguments = ("--model", model_file, "--target", "min_edp", "--probes", 1, "--json")
    document = cli("evaluate", unseen_table, *arguments).json
    assert len(document["kernels"]) == 12
    for kernel in document["kernels"]:
        own = [row for row in rows(kernels=12, seed=1) if row["kernel"] == kernel["name"]]
        edp = {row["core_mhz"]: row["energy_j"] * row["time_s"] for row in own}
        (choice,) = kernel["choices"]
        assert choice["error"] == pytest.approx(edp[choice["core_mhz"]] / min(edp.values()) - 1)
        assert choice["default_clock"]["error"] == pytest.approx(edp[1400] / min(edp.values()) - 1)
        assert kernel["probed"] == [{"core_mhz": 1400, "mem_mhz": 1000}]
        assert kernel["basis"] == "probed"


def test_a_cap_is_kept_and_most_of_the_saving_with_it(model, unseen_table):
    result = evaluate(unseen_table, model=model, probes=3, targets="MIN_ENERGY", max_slowdown=0.05)
    (summary,) = result.summaries
    assert summary.over_cap == 0
    assert summary.energy_saving > 0.8 * summary.optimum_energy_saving > 0.03
    assert min(result.coverage.values()) > 0.85


def test_a_table_with_other_clocks_is_scored_at_its_own(tmp_path, model):
    cores = (650, 850, 1050, 1250, 1400)
    table = write(tmp_path / "t.csv", rows(kernels=4, cores=cores, seed=1))
    result = evaluate(table, model=model, probes=2)
    assert {score.choice.core_mhz for k in result.kernels for score in k.scores} <= set(cores)
    assert max(row.error for row in result.summaries) < 0.01


def test_training_kernels_are_pointed_out(cli, model_file, table, unseen_table):
    assert "16 of these kernels" in cli("evaluate", table, "--model", model_file).stderr
    result = cli("evaluate", unseen_table, "--model", model_file)
    assert "of these kernels" not in result.stderr
    assert "fixed clock" in result.stdout


def test_bad_arguments_are_refused(tmp_path, unseen_table, model):
    table = write(tmp_path / "t.csv", rows(kernels=1), "# default_core_mem_mhz: 1312 1000\n")
    with pytest.raises(InputError, match=r"t.csv: no row at the default clock, 1312,1000"):
        evaluate(table, model=model)
    with pytest.raises(InputError, match="number of probes"):
        evaluate(unseen_table, model=model, probes=-1)


def test_kernels_with_one_row_do_not_flatter_a_model(tmp_path, model):
    swept = rows(kernels=4, seed=1)
    single = [row for row in rows(kernels=6, seed=2) if row["core_mhz"] == 1400]
    with pytest.raises(InputError, match=r"single.csv: .* no choice to score"):
        evaluate(write(tmp_path / "single.csv", single), model=model)
    clean, mixed = write(tmp_path / "a.csv", swept), write(tmp_path / "b.csv", swept + single)
    with pytest.warns(SynergyWarning, match="left out 6 kernel"):
        assert evaluate(mixed, model=model).summaries == evaluate(clean, model=model).summaries
    assert train(mixed).card.accuracy == train(clean).card.accuracy != ()


def test_a_notebook_s_numpy_count_is_taken_and_the_model_prints_in_a_line(unseen_table, model):
    result = evaluate(unseen_table, model=model, probes=np.arange(2)[1])
    assert json.loads(json.dumps(result.to_json()))["probes"] == 1
    assert repr(result.model) == "<Model 'trained': method curve, 9 settings>"
