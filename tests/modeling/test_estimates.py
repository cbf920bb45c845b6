from dataclasses import replace

import numpy as np
import pytest

from synergy_ml.core.curves import TimedRun
from synergy_ml.core.settings import Setting
from synergy_ml.core.targets import Target
from synergy_ml.modeling.model import Description
from synergy_ml.tables.sweeps import OWN_EXTRACTOR, UNSTATED_EXTRACTOR
from tests.modeling.made_up_gpu import CORES, DEFAULT, run


def width(estimate):
    return np.mean(np.log(estimate.curve.time.high / estimate.curve.time.low))


def mix(gl_access, extractor=UNSTATED_EXTRACTOR, **more):
    counts = {"float_add": 40, "float_mul": 40, "int_add": 10, "gl_access": gl_access}
    return Description(counts | more, extractor)


def test_each_measurement_narrows_the_interval(model):
    evidence = [run(1.5, core) for core in (1400, 800, 1100)]
    widths = [width(model.estimate(None, evidence[:count])) for count in range(4)]
    assert widths == sorted(widths, reverse=True)
    assert widths[3] < widths[0] / 4


def test_dram_activity_alone_tells_the_two_kinds_apart(model):
    reasons = [model.estimate(None, [run(memory, 1400)]).reason for memory in (0.1, 2.2)]
    assert reasons == ["compute-bound", "memory-bound"]


def test_learned_features_tell_them_apart(model):
    assert [model.estimate(mix(gl)).reason for gl in (0.7, 13)] == ["compute-bound", "memory-bound"]


def test_our_features_do_not_go_through_another_extractors_regressors(model):
    """The mix says memory-bound to the regressors, but all of it comes from the cache."""
    cached = mix(13, OWN_EXTRACTOR, dram_bytes=0.1)
    assert model.estimate(cached).reason == "compute-bound"


def test_an_unfamiliar_kernel_gets_a_wide_interval_and_a_warning(model):
    usual, odd = model.estimate(mix(0.7)), model.estimate(mix(0.7, sf=500))
    assert not usual.warnings
    assert "unlike the training" in odd.warnings[0]
    assert width(odd) > 1.3 * width(usual)
    backwards = [run(1, 1400), replace(run(1, 800), time_s=0.6), run(1, 1100)]
    usual, odd = (
        model.estimate(None, runs) for runs in ([run(1, c) for c in (1400, 800, 1100)], backwards)
    )
    assert not usual.warnings
    assert "unlike the training" in odd.warnings[0]
    assert width(odd) > 2 * width(usual)


def test_a_cap_stays_at_the_default_until_a_saving_is_safe(model):
    target = Target("MIN_ENERGY")
    assert model.estimate().choose(target, 0.03).setting == DEFAULT
    evidence = [run(2.2, core) for core in (1400, 1100, 1200)]
    assert model.estimate(None, evidence).choose(target, 0.03).core_mhz <= 1200


def test_the_amount_of_work_and_the_order_of_runs_do_not_matter(model):
    evidence = [run(1.0, 1400), run(1.0, 900)]
    longer = [replace(r, time_s=r.time_s * 1e3, energy_j=r.energy_j * 1e3) for r in evidence[::-1]]
    one, other = (
        model.estimate(None, runs).curve.energy.expected for runs in (evidence, longer * 2)
    )
    assert one == pytest.approx(other)


def test_times_without_energy_or_the_default_still_teach(model):
    timed = [TimedRun(Setting(core, 1000), run(2.2, core).time_s) for core in (1300, 800)]
    choice = model.estimate(None, timed).choose(Target("MIN_EDP"))
    assert choice.core_mhz <= 1000
    assert choice.time_ratio == pytest.approx(
        run(2.2, choice.core_mhz).time_s / run(2.2, 1400).time_s, rel=0.05
    )


def test_an_uncertain_energy_counts_for_less(model):
    evidence, wrong = [run(1.0, 1400)], replace(run(1.0, 900), energy_j=260.0)
    truth = run(1.0, 900).energy_j / run(1.0, 1400).energy_j
    errors = [
        abs(model.estimate(None, [*evidence, each]).curve.energy.expected[3] - truth)
        for each in (wrong, replace(wrong, energy_uncertainty_j=150.0))
    ]
    assert errors[1] < errors[0] / 2


def test_probing_starts_at_the_default_never_repeats_and_ends_with_a_measured_curve(model):
    runs = []
    while setting := model.next_probe(None, runs):
        runs.append(run(1.0, setting.core_mhz))
    assert runs[0].setting == DEFAULT
    assert sorted(each.setting.core_mhz for each in runs) == list(CORES)
    assert model.estimate(None, runs).curve.basis == "measured"


def test_a_model_maps_on_to_a_devices_own_clocks(model):
    supported = [Setting(core, mem) for core in range(315, 1600, 15) for mem in (405, 1001)]
    default = Setting(1500, 1001)
    mapped = model.for_clocks(supported, default)
    assert set(mapped.grid.settings) == {Setting(c, 1001) for c in range(600, 1400, 15)} | {default}
    curve = mapped.estimate(None, [replace(run(0.1, 1500), setting=default)]).curve
    assert curve.time.expected[-1] == curve.energy.expected[-1] == 1
    assert curve.time.expected[mapped.grid.index[Setting(750, 1001)]] == pytest.approx(2, rel=0.1)
