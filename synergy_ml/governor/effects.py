"""A run's own change in time and energy, from its untouched windows."""

from collections.abc import Sequence
from typing import Any

from synergy_ml.core.reports import Interval, Tuning
from synergy_ml.governor.learner import Learner
from synergy_ml.governor.response import Excess

_DEVIATIONS = 2.2  # two intervals that hold together at 95%
_UNPROVEN_SHARE = 0.5
_FIGURES = ("time_ratio", "time_interval", "energy_ratio", "energy_interval", "saved_j")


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


def over_whole_run(
    parts: Sequence[tuple[Tuning, float, float | None]], time_s: float, energy_j: float | None
) -> dict[str, Any]:
    """The same figures, from parts of the run that each took this time and energy."""
    figures: dict[str, Any] = dict.fromkeys(_FIGURES)
    seconds = [_excess(t.time_ratio, t.time_interval, part_s, t) for t, part_s, _ in parts]
    joules = [_excess(t.energy_ratio, t.energy_interval, part_j, t) for t, _, part_j in parts]
    if all(seconds):
        figures |= _ratio("time", time_s, sum(filter(None, seconds), Excess()))
    if energy_j and all(joules):
        total = sum(filter(None, joules), Excess())
        figures |= _ratio("energy", energy_j, total) | {"saved_j": 0.0 - total.value}
    return figures


def _excess(
    ratio: float | None, interval: Interval | None, total: float | None, tuning: Tuning
) -> Excess | None:
    if not (ratio and interval and total):
        return None if tuning.switches else Excess()
    low, value, high = (total - total / each for each in (interval[0], ratio, interval[1]))
    return Excess(value, 0.0, value - low, high - value)


def _ratio(name: str, total: float, excess: Excess) -> dict[str, Any]:
    low, value, high = (
        total / max(total - each, total / 10) if total > 0 else 1.0
        for each in sorted([excess.value, *excess.interval(_DEVIATIONS)])
    )
    return {f"{name}_ratio": value, f"{name}_interval": (low, high)}
