import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from synergy_ml.base.errors import InputError
from synergy_ml.core.curves import Band, ClockGrid, Curve, TimedRun, measured_curve
from synergy_ml.core.settings import Setting
from synergy_ml.core.targets import Target, check_slowdown, choose, parse_slowdown, parse_target


def curve_of(times, energies, default, margin=0.0):
    settings = [Setting(500 + 100 * step, 877) for step in range(len(times))]
    time = np.array(times) / times[default]
    return Curve(
        ClockGrid(settings, settings[default]),
        Band(time, time / (1 + margin), time * (1 + margin)),
        Band.exact(np.array(energies) / energies[default]),
        "static",
    )


@st.composite
def curves(draw):
    ratio = st.integers(50, 200).map(lambda hundredths: hundredths / 100)
    points = draw(st.lists(st.tuples(ratio, ratio), min_size=1, max_size=12))
    default = draw(st.integers(0, len(points) - 1))
    return curve_of(*zip(*points, strict=True), default, draw(st.sampled_from([0, 0.03])))


percents = st.floats(0, 100)
caps = st.floats(0, 1)
targets = st.sampled_from(["MAX_PERF", "MIN_ENERGY", "MIN_EDP", "MIN_ED2P"]).map(Target) | (
    st.builds(Target, st.sampled_from(["ES", "PL"]), percents)
)


@given(curves(), st.sampled_from(["ES", "PL"]))
def test_the_full_target_has_the_least_energy(curve, kind):
    assert choose(curve, Target(kind, 100)).energy_ratio == curve.energy.expected.min()


@given(curves(), st.sampled_from(["ES", "PL"]), percents, percents, st.none() | caps)
def test_a_larger_x_never_costs_more_energy(curve, kind, one, other, cap):
    smaller, larger = (choose(curve, Target(kind, x), cap) for x in sorted([one, other]))
    assert larger.energy_ratio <= smaller.energy_ratio


@given(curves(), targets, caps)
def test_no_choice_breaks_the_cap(curve, target, cap):
    choice = choose(curve, target, cap)
    assert choice.setting == curve.grid.default or choice.time_interval[1] <= 1 + cap + 1e-9


@given(curves(), targets)
def test_a_cap_that_does_not_bind_changes_nothing(curve, target):
    assert choose(curve, target, 10.0) == choose(curve, target)


@pytest.mark.parametrize(
    ("target", "cap", "core_mhz"),
    [
        ("MAX_PERF", None, 1000),
        ("MIN_ENERGY", None, 600),
        ("MIN_EDP", None, 700),
        ("MIN_ED2P", None, 800),
        ("ES_0", None, 900),
        ("ES_50", None, 800),
        ("ES_75", None, 700),
        ("PL_25", None, 800),
        ("PL_50", None, 700),
        ("MIN_ENERGY", 0.05, 800),
        ("ES_100", 0.0, 900),
    ],
)
def test_each_target_on_a_curve_worked_by_hand(target, cap, core_mhz):
    curve = curve_of([1.8, 1.4, 1.15, 1.05, 1, 0.97], [0.8, 0.7, 0.72, 0.82, 1, 1.2], default=4)
    assert choose(curve, parse_target(target), cap).core_mhz == core_mhz


def test_a_tie_goes_to_the_setting_nearest_the_default():
    curve = curve_of([1, 1, 1, 1, 1], [0.8, 0.8, 0.8, 1, 1], default=3)
    assert choose(curve, Target("MIN_ENERGY")).core_mhz == 700
    assert choose(curve, Target("MAX_PERF")).core_mhz == 800


def test_names_ignore_letter_case():
    assert str(parse_target(" es_12.5")) == "ES_12.5"
    assert parse_target("Min_Edp") == Target("MIN_EDP")


@pytest.mark.parametrize("text", ["", "ES", "ES_101", "PL_-1", "PL_nan", "MIN_EPD", None])
def test_an_unknown_target_lists_the_known_ones(text):
    with pytest.raises(InputError, match="MIN_ED2P"):
        parse_target(text)


def test_a_cap_is_a_percentage_in_text_and_a_fraction_in_python():
    assert parse_slowdown("5%") == 0.05
    for text in ["5", "0.05", "-5%", "nan%"]:
        with pytest.raises(InputError, match="5%"):
            parse_slowdown(text)
    for value in ["5%", -0.1, float("nan"), True]:
        with pytest.raises(InputError, match="fraction"):
            check_slowdown(value)


def test_a_measured_curve_averages_repeats_and_needs_the_default():
    low, default = Setting(700, 877), Setting(1400, 877)
    runs = [TimedRun(low, 3, 70), TimedRun(low, 5, 90), TimedRun(default, 2, 100)]
    curve = measured_curve(runs, default)
    assert (curve.time.expected[0], curve.energy.expected[0], curve.basis) == (2, 0.8, "measured")
    with pytest.raises(InputError, match="1400,877"):
        measured_curve(runs[:2], default)


def test_the_pareto_front_leaves_out_beaten_settings():
    curve = curve_of([1.8, 1.4, 1.15, 1, 1], [0.8, 0.7, 0.72, 1, 1.2], default=3)
    assert curve.pareto_front() == [3, 2, 1]
