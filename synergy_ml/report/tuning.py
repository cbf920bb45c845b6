"""A run's own measured change, in words."""

from collections.abc import Iterator

from synergy_ml.core.reports import Interval, Tuning


def tuning_lines(tuning: Tuning) -> Iterator[str]:
    if tuning.time_ratio is None:
        yield "It never ran untouched, so its saving is unknown. `synergy-ml verify` measures it."
        return
    energy = _change(tuning.energy_ratio, tuning.energy_interval)
    time = _change(tuning.time_ratio, tuning.time_interval)
    yield f"Measured against its untouched windows: energy {energy}, time {time} (95%)."


def _change(ratio: float | None, interval: Interval | None) -> str:
    if ratio is None or interval is None:
        return "unknown"
    value, low, high = (f"{100 * (each - 1):+z.1f}" for each in (ratio, *interval))
    return f"{value}% [{low}, {high}]"
