from synergy_ml.commands.verification import paired_change


def test_a_steady_difference_within_the_meters_uncertainty_is_not_significant():
    default = [100.0, 100.01, 99.99, 100.0]
    slightly, clearly = ([value * ratio for value in reversed(default)] for ratio in (1.002, 0.95))
    assert paired_change(default, slightly).significant
    assert not paired_change(default, slightly, bias=0.01).significant
    assert paired_change(default, clearly, bias=0.01).significant
