"""Pictures of what was measured."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from math import nan
from typing import TYPE_CHECKING

from synergy_ml.base.files import StrPath
from synergy_ml.core.reports import AtSetting
from synergy_ml.devices.timeline import Point
from synergy_ml.report.figures import label, picture
from synergy_ml.report.units import energy_unit

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_BARS = 30


def plot_power(
    path: StrPath | None, steps: Mapping[str, Sequence[Point]], start_s: float
) -> "Figure":
    """By device, the mean over each step of its sensor."""
    with picture(path, "Measured power", (8, 3.5)) as axes:
        for name, points in steps.items():
            powers_w = [
                nan if end.fault else (end.total_j - start.total_j) / (end.time_s - start.time_s)
                for start, end in pairwise(points)
            ]
            if powers_w:
                edges_s = [point.time_s - start_s for point in points]
                axes.stairs(powers_w, edges_s, baseline=None, label=label(name, 50))
        axes.set(xlabel="time (s)", ylabel="power (W)", ylim=(0, 1.1 * axes.get_ylim()[1]))
        if axes.patches:
            axes.legend(loc="lower right")
    return axes.figure  # type: ignore[return-value]


def plot_energies(
    path: StrPath | None, title: str, energies_j: Sequence[tuple[str, float | None]]
) -> "Figure":
    """A bar for each name, the greatest first."""
    shown = sorted(energies_j, key=lambda each: -(each[1] or 0))[:_MOST_BARS]
    unit = energy_unit(energy_j for _, energy_j in shown)
    title += f" (the greatest {len(shown)} of {len(energies_j)})" * (len(shown) < len(energies_j))
    with picture(path, title, (8, 1.2 + 0.3 * len(shown))) as axes:
        bars = axes.barh(range(len(shown)), [(j or 0) / unit.joules for _, j in shown])
        axes.bar_label(bars, [unit.number(energy_j) for _, energy_j in shown], padding=3)
        axes.set_yticks(range(len(shown)), [label(name, 50) for name, _ in shown])
        axes.invert_yaxis()
        axes.set_xlabel(f"energy ({unit.name})")
    return axes.figure  # type: ignore[return-value]


def plot_times(path: StrPath | None, title: str, parts: Sequence[AtSetting]) -> "Figure":
    """A line for each setting that was seen under load."""
    with picture(path, title, (8, 3.5)) as axes:
        for is_untouched, name, colour in ((False, "set", "C0"), (True, "untouched", "0.5")):
            if own := [each for each in parts if each.core_mhz and each.untouched == is_untouched]:
                clocks_mhz = [each.core_mhz or 0 for each in own]
                times_s = [each.time_s for each in own]
                axes.vlines(clocks_mhz, 0, times_s, colour, label=name, linewidth=5)
        axes.set(xlabel="core clock (MHz)", ylabel="time (s)", ylim=(0, None))
        if axes.collections:
            axes.legend()
    return axes.figure  # type: ignore[return-value]
