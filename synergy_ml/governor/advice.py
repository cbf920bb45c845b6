"""What is known of some work, as a curve over the clocks below the untouched one."""

import numpy as np

from synergy_ml.core.curves import Band, ClockGrid, Curve, Floats, Measurement
from synergy_ml.core.settings import Setting
from synergy_ml.governor.learner import Learner
from synergy_ml.governor.levers import Lever, Untouched
from synergy_ml.governor.priors import never_faster, rebased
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
    is_measured = any(learner.probed) and learner.lever is clocks
    if not is_measured and (predicted := learner.prediction()):
        expected, low, high, power_curve = rebased(predicted, default.core_mhz, drops)
    else:
        priors = (time.curve, power.curve) if is_measured else clocks.prior(Untouched(1))
        expected, power_curve = (np.interp(drops, KNOTS, each) for each in priors)
        expected, margin = (
            never_faster(expected, drops),
            np.interp(drops, KNOTS, time.doubt) * _Z_90,
        )
        low, high = (
            np.maximum(expected - margin, 0),
            np.maximum(np.minimum(expected + margin, drops), expected),
        )
    margin = np.hypot(np.interp(drops, KNOTS, power.doubt) * _Z_90, (high - low) / 4)
    energy = expected + power_curve
    return Curve(
        grid,
        _band(expected, low, high),
        _band(energy, energy - margin, energy + margin),
        "probed" if learner.probed else "static",
    )


def measured_runs(learner: Learner, untouched: Setting) -> list[Measurement]:
    """The time and energy of a unit of the work, at each clock that it was measured at."""
    time, power, runs = learner.time.response, learner.power.response, []
    for setting in learner.probed if time.samples else ():
        if not (setting and setting.power_limit_w):
            drop = learner.lever.drop(setting, learner.untouched)
            time_s, power_w = (
                np.exp(r.level + np.interp(drop, KNOTS, r.curve)) for r in (time, power)
            )
            energy_j = float(time_s * power_w) if power.samples else None
            runs.append(Measurement(setting or untouched, float(time_s), energy_j))
    return runs


def _band(*logarithms: Floats) -> Band:
    return Band(*map(np.exp, logarithms))
