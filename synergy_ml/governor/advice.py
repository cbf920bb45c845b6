"""What is known of some work, as a curve over the settings below the untouched one."""

import numpy as np

from synergy_ml.core.curves import Band, ClockGrid, Curve, Floats, TimedRun
from synergy_ml.core.settings import Setting
from synergy_ml.governor.learner import Learner
from synergy_ml.governor.levers import Lever, PowerLimitLever, Untouched
from synergy_ml.governor.priors import Rebased, never_faster, rebased
from synergy_ml.governor.response import KNOTS

_Z_90 = 1.645


def known_curve(learner: Learner, clocks: Lever, untouched_mhz: int) -> Curve:
    """Its default is the clock nearest to `untouched_mhz`, and stands for the untouched device."""
    settings = list(filter(None, clocks.settings))
    default = min(settings, key=lambda each: abs(each.core_mhz - untouched_mhz))
    least_mhz = default.core_mhz * np.exp(-KNOTS[-1])
    grid = ClockGrid((s for s in settings if least_mhz <= s.core_mhz <= default.core_mhz), default)
    drops = np.log(default.core_mhz / grid.core_mhz)
    time, power = learner.time.response, learner.power.response
    if any(learner.probed):
        return _curve(learner, grid, drops, _at(drops, learner, time.curve, power.curve))
    if predicted := learner.prediction():
        return _curve(learner, grid, drops, rebased(predicted, default.core_mhz, drops))
    return _curve(learner, grid, drops, _at(drops, learner, *clocks.prior(Untouched(1))))


def known_limit_curve(learner: Learner, limits: PowerLimitLever) -> Curve:
    """Its default is the limit that was found."""
    grid = ClockGrid(filter(None, limits.settings), limits.found)
    untouched = learner.epoch.untouched or Untouched(limits.highest_mhz, learner.power_w)
    drops = np.array([limits.drop(each, untouched) for each in grid.settings])
    measured = learner.time.response.curve, learner.power.response.curve
    curves = measured if learner.epoch.untouched else limits.prior(untouched)
    return _curve(learner, grid, drops, _at(drops, learner, *curves))


def _at(drops: Floats, learner: Learner, time: Floats, power: Floats) -> Rebased:
    """Beyond the knots, time follows the drop."""
    beyond = np.maximum(drops - KNOTS[-1], 0)
    expected = never_faster(np.interp(drops, KNOTS, time) + beyond, drops)
    margin = np.interp(drops, KNOTS, learner.time.response.doubt) * _Z_90
    low, high = np.maximum(expected - margin, 0), np.minimum(expected + margin, drops)
    return Rebased(expected, low, np.maximum(high, expected), np.interp(drops, KNOTS, power))


def _curve(learner: Learner, grid: ClockGrid, drops: Floats, known: Rebased) -> Curve:
    expected, low, high, power = known
    doubt = np.interp(drops, KNOTS, learner.power.response.doubt)
    energy, margin = expected + power, np.hypot(doubt * _Z_90, (high - low) / 4)
    return Curve(
        grid,
        _band(expected, low, high),
        _band(energy, energy - margin, energy + margin),
        "probed" if learner.probed else "static",
    )


def measured_runs(learner: Learner, untouched: Setting) -> list[TimedRun]:
    """The time and energy of a unit of the work, at each clock that it was measured at."""
    time, power, runs = learner.time.response, learner.power.response, []
    for setting in learner.probed if time.samples else ():
        if not (setting and setting.power_limit_w):
            drop = learner.lever.drop(setting, learner.untouched)
            time_s, power_w = (
                np.exp(r.level + np.interp(drop, KNOTS, r.curve)) for r in (time, power)
            )
            energy_j = float(time_s * power_w) if power.samples else None
            runs.append(TimedRun(setting or untouched, float(time_s), energy_j))
    return runs


def _band(*logarithms: Floats) -> Band:
    return Band(*map(np.exp, logarithms))
