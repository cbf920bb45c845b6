"""A run's own change in time and energy, from its untouched windows."""

from collections.abc import Sequence
from typing import Any

from synergy_ml.governor.learner import Learner
from synergy_ml.governor.response import Excess

_DEVIATIONS = 2.2  # two intervals that hold together at 95%
_UNPROVEN_SHARE = 0.5


def measured_effect(
    learners: Sequence[Learner], time_s: float, energy_j: float | None
) -> dict[str, Any]:
    """The ratios of a `Tuning`, for a run that took this time and energy in all.

    There are none if the work mostly ran under settings without ever being seen untouched.
    """
    times_s = [(each, s) for each in learners for setting, s in each.seconds.items() if setting]
    set_s = sum(seconds for _, seconds in times_s)
    unproven_s = sum(seconds for each, seconds in times_s if not each.seen.core_mhz(None))
    if unproven_s > _UNPROVEN_SHARE * set_s:
        return {}
    effects = [each.effect() for each in learners]
    seconds, joules = (sum((each[at] for each in effects), Excess()) for at in (0, 1))
    figures = _ratio("time", time_s, seconds)
    if energy_j and (not set_s or any(each.has_metered for each in learners)):
        figures |= _ratio("energy", energy_j, joules) | {"saved_j": 0.0 - joules.value}
    return figures


def _ratio(name: str, total: float, excess: Excess) -> dict[str, Any]:
    low, value, high = (
        total / max(total - each, total / 10) if total > 0 else 1.0
        for each in sorted([excess.value, *excess.interval(_DEVIATIONS)])
    )
    return {f"{name}_ratio": value, f"{name}_interval": (low, high)}
