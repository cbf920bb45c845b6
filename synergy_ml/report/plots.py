"""Pictures of curves: time and energy over the clock, and the Pareto front."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from synergy_ml.base.errors import SynergyWarning
from synergy_ml.base.files import StrPath
from synergy_ml.base.text import printable
from synergy_ml.core.curves import Curve, Floats
from synergy_ml.core.settings import Setting
from synergy_ml.core.targets import Choice
from synergy_ml.modeling.evaluation import Evaluation
from synergy_ml.modeling.model import Model
from synergy_ml.modeling.prediction import Prediction
from synergy_ml.report.figures import drawing, label
from synergy_ml.report.predictions import kernel_labels
from synergy_ml.report.sheets import clock

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_KERNELS = 12
_LONGEST_TITLE = 70
_HIGHEST_CHANGE = 100  # percent; slower settings would squeeze those that matter
_TIME, _ENERGY, _FRONT = "#0072b2", "#d55e00", "#009e73"  # Okabe and Ito's, for colour blindness
_LINES = ("-", "--", ":", "-.")
_MARKERS = "o^sDvP*X"


@dataclass(frozen=True)
class Picture:
    name: str
    caption: str
    curve: Curve
    choices: Sequence[Choice]
    truth: Curve | None = None
    probed: Sequence[Setting] = ()


class AxisLimits(NamedTuple):
    """Of the axes, in percent."""

    change: tuple[float, float]
    front_time: tuple[float, float]
    front_energy: tuple[float, float]


def shared_limits(pictures: Sequence[Picture]) -> AxisLimits:
    """So that the pictures can be compared by eye."""
    curves = [curve for each in pictures for curve in (each.curve, each.truth) if curve]
    bands = [band for curve in curves for band in (curve.time, curve.energy)]
    lowest = _percent(np.concatenate([band.low for band in bands])).min()
    highest = _percent(np.concatenate([band.expected for band in bands])).max()
    points = np.hstack([_near_front(each) for each in pictures])
    time, energy = ((each.min() - 2, each.max() + 2) for each in points)
    return AxisLimits((lowest - 4, min(highest + 4, _HIGHEST_CHANGE)), time, energy)


def prediction_pictures(predictions: Sequence[Prediction], model: Model) -> list[Picture]:
    return [
        Picture(label, _caption(each.reason, each.basis, model), each.curve, each.choices)
        for label, each in zip(kernel_labels(predictions), predictions, strict=True)
    ]


def evaluation_pictures(evaluation: Evaluation) -> list[Picture]:
    return [
        Picture(
            kernel.name,
            _caption(kernel.estimate.reason, kernel.estimate.curve.basis, evaluation.model),
            kernel.estimate.curve,
            [score.choice for score in kernel.scores],
            kernel.truth,
            kernel.probed,
        )
        for kernel in evaluation.kernels
    ]


def _caption(reason: str, basis: str, model: Model) -> str:
    estimated = "estimated " * model.card.estimated
    return f"{reason}; predicted ({basis}) by the {estimated}model {model.name}"


def draw(
    pictures: Sequence[Picture], path: StrPath | None = None, limits: AxisLimits | None = None
) -> "Figure":
    if len(pictures) > _MOST_KERNELS:
        message = f"The plot shows the first {_MOST_KERNELS} kernels. --html shows more."
        warnings.warn(message, SynergyWarning, stacklevel=3)
    shown = pictures[:_MOST_KERNELS]
    limits = limits or shared_limits(shown)
    with drawing(path, (11, 3.7 * len(shown))) as figure:
        rows = figure.subfigures(len(shown), 1, squeeze=False)[:, 0]
        for row, picture in zip(rows, shown, strict=True):
            title = f"{label(picture.name, _LONGEST_TITLE)}: {printable(picture.caption)}"
            row.suptitle(title, x=0.01, ha="left", fontsize=10.5)
            over_clock, front = row.subplots(1, 2, width_ratios=[3, 2])
            _draw_over_clock(over_clock, picture)
            _draw_front(front, picture)
            over_clock.set_ylim(limits.change)
            front.set(xlim=limits.front_time, ylim=limits.front_energy)
    return figure


def _percent(ratios: Floats) -> Floats:
    return 100 * (ratios - 1)


def _place(setting: Setting, by_limit: bool, unset: float) -> float:
    return (setting.power_limit_w if by_limit else setting.core_mhz) or unset


def _draw_over_clock(axes: "Axes", picture: Picture) -> None:
    curve, grid = picture.curve, picture.curve.grid
    by_limit = len(set(grid.core_mhz.tolist())) == 1 < len(grid)
    top = max(_place(each, by_limit, 0) for each in grid.settings)
    highest = (
        1.15 * top if by_limit else top
    )  # where no lock, or the limit that was found, is drawn

    def places(settings: Sequence[Setting]) -> Floats:
        return np.array([_place(each, by_limit, highest) for each in settings])

    ours = places(grid.settings)
    levels = [(s.mem_mhz, 0 if by_limit else s.power_limit_w) for s in grid.settings]
    distinct = sorted(set(levels), reverse=True)
    for name, colour in (("time", _TIME), ("energy", _ENERGY)):
        band = getattr(curve, name)
        for number, level in enumerate(distinct):
            at = [row for row in ours.argsort() if levels[row] == level]
            detail = f"{level[1]} W" if level[1] else f"memory {level[0]}"
            legend = name if len(distinct) == 1 else f"{name}, {detail}"
            line = _LINES[number % len(_LINES)]
            axes.plot(ours[at], _percent(band.expected[at]), line, color=colour, label=legend)
            low, high = _percent(band.low[at]), _percent(band.high[at])
            axes.fill_between(ours[at], low, high, color=colour, alpha=0.14, linewidth=0)
        if truth := picture.truth:
            real, theirs = _percent(getattr(truth, name).expected), places(truth.grid.settings)
            shown = theirs >= ours.min()
            axes.plot(theirs[shown], real[shown], ".", color=colour, markersize=3.5)
            seen = [truth.grid.index[setting] for setting in picture.probed]
            axes.plot(theirs[seen], real[seen], "x", color="black")
    if (curve.time.low < curve.time.high).any():
        axes.fill_between([], [], color="grey", alpha=0.25, linewidth=0, label="90% interval")
    if picture.truth:
        axes.plot([], [], ".", color="grey", label="measured")
    if picture.probed:
        axes.plot([], [], "x", color="black", label="probed")
    for marker, choice in _marked(picture):
        (place,) = places([choice.setting])
        axes.axvline(place, color="0.75", linewidth=0.7, zorder=0)
        axes.plot(place, 100 * (choice.energy_ratio - 1), marker, color="black", fillstyle="none")
    axes.axhline(0, color="0.6", linewidth=0.7, zorder=0)
    lever = "power limit (W" if by_limit else "core clock (MHz"
    axes.set_xlabel(f"{lever}; the default is at {ours[grid.default_index]:.0f})")
    axes.set_ylabel("change against the default (%)")
    axes.legend(ncols=2, fontsize=8, loc="upper right")


def _near_front(picture: Picture) -> Floats:
    """The changes in time and in energy on the Pareto front, at the default and at the choices."""
    curve = picture.curve
    front = np.array([curve.time.expected, curve.energy.expected])[:, curve.pareto_front()]
    others = [(1.0, 1.0), *((each.time_ratio, each.energy_ratio) for each in picture.choices)]
    return _percent(np.hstack([front, np.transpose(others)]))


def _draw_front(axes: "Axes", picture: Picture) -> None:
    curve = picture.curve
    time, energy = _percent(curve.time.expected), _percent(curve.energy.expected)
    front = curve.pareto_front()
    axes.plot(time, energy, ".", color="0.75", markersize=4)
    axes.plot(time[front], energy[front], ".-", color=_FRONT, markersize=4, label="Pareto front")
    axes.plot(0, 0, "+", color="black", markersize=10, label="default")
    for marker, choice in _marked(picture):
        legend = f"{choice.target}: {clock(choice.setting, curve.grid)}"
        place = (100 * (choice.time_ratio - 1), 100 * (choice.energy_ratio - 1))
        axes.plot(*place, marker, color="black", fillstyle="none", markersize=8, label=legend)
    axes.set_xlabel("change in time (%)")
    axes.set_ylabel("change in energy (%)")
    axes.legend(fontsize=8, loc="best")


def _marked(picture: Picture) -> list[tuple[str, Choice]]:
    return [(_MARKERS[at % len(_MARKERS)], choice) for at, choice in enumerate(picture.choices)]
