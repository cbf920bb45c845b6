"""What a target loses at each setting, in a form that adds up over a mix of work."""

import math

import numpy as np

from synergy_ml.core.curves import Floats
from synergy_ml.core.plans import PlanEntry
from synergy_ml.core.targets import EXPONENTS, Target, parse_target, pick
from synergy_ml.governor.priors import rebased


class _UntouchedFirst:
    default_index = 0

    def __init__(self, count: int) -> None:
        self.nearest_default_first = np.arange(count)


def target_costs(target: Target, time: Floats, energy: Floats, chosen: int | None = None) -> Floats:
    """From ratios whose first is the untouched device's. A cost of -0.2 is a gain of 20%."""
    if target.kind in EXPONENTS:
        of_energy, of_time = EXPONENTS[target.kind]
        loss = energy**of_energy * time**of_time
    else:
        if chosen is None:
            anywhere = np.ones(len(time), dtype=bool)
            chosen = pick(target, _UntouchedFirst(len(time)), time, energy, anywhere)
        # Energy saved beyond the target is worth nothing, and time beyond it counts in full.
        loss = np.maximum(energy, energy[chosen]) + np.maximum(time - time[chosen], 0)
    if chosen is not None:  # settings that were passed over must not look better here
        loss = loss[chosen] + abs(loss - loss[chosen])
    return np.asarray(loss - loss[0])


def plan_costs(entry: PlanEntry, untouched_mhz: float, drops: Floats, insistence: float) -> Floats:
    """Least at the entry's own clock. Its default, and any clock above, mean untouched.

    `insistence` is the further cost of a drop that is 1 away from the planned one.
    """
    is_default = entry.choice.core_mhz in (0, entry.curve.grid.default.core_mhz)
    wanted = 0.0 if is_default else max(math.log(untouched_mhz / entry.choice.core_mhz), 0.0)
    chosen, curve = int(np.argmin(abs(drops - wanted))), rebased(entry.curve, untouched_mhz, drops)
    time, energy = np.exp(curve.time), np.exp(curve.time + curve.power)
    target = parse_target(entry.choice.target)
    if entry.choice.mem_mhz != entry.curve.grid.default.mem_mhz:
        return target_costs(target, time, energy)  # its core clock suits only that memory clock
    costs = target_costs(target, time, energy, chosen)
    return np.asarray(costs + insistence * (abs(drops - drops[chosen]) - drops[chosen]))
