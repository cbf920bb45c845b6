"""An amount of energy, with how it was obtained and how sure it is."""

from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Energy:
    """`method` is one of:

    counter   the device's energy counter, corrected for its steps
    power     its power readings, integrated by trapezoids
    log       an external meter's log, integrated by trapezoids
    estimate  a share of one sensor step, for a span shorter than the step
    replayed  a recorded sweep
    unknown   none of these; `energy_j` is None, and `notes` gives the cause

    A sum over several methods names them all, as in "counter+power".
    """

    time_s: float
    energy_j: float | None = None
    uncertainty_j: float | None = None  # from sampling; the sensor's own calibration comes on top
    method: str = "unknown"
    min_power_w: float | None = None
    max_power_w: float | None = None
    notes: tuple[str, ...] = ()

    @property
    def mean_power_w(self) -> float | None:
        return None if self.energy_j is None or self.time_s <= 0 else self.energy_j / self.time_s


def unknown(time_s: float, cause: str) -> Energy:
    return Energy(time_s=time_s, notes=(cause,))


def known_sum(parts_j: list[float | None]) -> float | None:
    """Unknown if any part is, or if there is none."""
    return None if not parts_j or None in parts_j else sum(filter(None, parts_j), 0.0)


def add_spans(first: Energy, second: Energy) -> Energy:
    """Two spans of time on one device."""
    lows = [part.min_power_w for part in (first, second) if part.min_power_w is not None]
    highs = [part.max_power_w for part in (first, second) if part.max_power_w is not None]
    time_s = first.time_s + second.time_s
    return _sum([first, second], time_s, min(lows, default=None), max(highs, default=None))


def add_devices(parts: list[Energy]) -> Energy:
    """One span on several devices. Their extremes need not coincide, so the sums are bounds."""
    low_w = sum(part.min_power_w or 0 for part in parts)
    return _sum(parts, parts[0].time_s, low_w, sum(part.max_power_w or 0 for part in parts))


def _sum(parts: list[Energy], time_s: float, low_w: float | None, high_w: float | None) -> Energy:
    if unknowns := [part for part in parts if part.energy_j is None]:
        return Energy(time_s=time_s, notes=_first_few(n for part in unknowns for n in part.notes))
    return Energy(
        time_s=time_s,
        energy_j=sum(part.energy_j or 0 for part in parts),
        uncertainty_j=sum(part.uncertainty_j or 0 for part in parts),
        method="+".join(sorted({name for part in parts for name in part.method.split("+")})),
        min_power_w=low_w,
        max_power_w=high_w,
        notes=_first_few(note for part in parts for note in part.notes),
    )


def _first_few(notes: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(notes))[:4]
