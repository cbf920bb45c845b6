"""What an exploration found."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from synergy_ml.base.errors import InputError
from synergy_ml.base.files import StrPath
from synergy_ml.report.sheets import Sheet
from synergy_ml.scheduling.designs.table import ONLY_DEVICE, Value
from synergy_ml.scheduling.text import figure, render

_MOST_LISTED = 20


@dataclass(frozen=True)
class DesignPart:
    device: str
    values: Mapping[str, Value]
    share: float  # of the job

    def __str__(self) -> str:
        words = [f"{self.share:.1%}"] * (self.share < 1) + [self.device] * (
            self.device != ONLY_DEVICE
        )
        return " ".join([*words, *(f"{name}={value}" for name, value in self.values.items())])


@dataclass(frozen=True, kw_only=True)
class Design:
    """Its figures are the whole node's, for the whole job. None is unknown."""

    parts: tuple[DesignPart, ...]
    time_s: float
    power_w: float | None
    energy_j: float | None
    operations_per_j: float | None
    basis: str  # "measured", "interpolated", or "modelled" for a split

    def __str__(self) -> str:
        return " + ".join(map(str, self.parts)) or ONLY_DEVICE


@dataclass(frozen=True, kw_only=True)
class Exploration:
    objective: str
    fastest: Design
    most_efficient: Design | None  # None where no energy is known
    best_alone: tuple[Design, ...]  # each device's, for the objective
    pareto_front: tuple[Design, ...]  # of time and energy, fastest first
    measured: tuple[Design, ...]  # those that keep the constraints
    considered: int
    operations: float | None
    idle_power_w: float
    notes: tuple[str, ...]

    @property
    def best(self) -> Design:
        return (self.objective == "efficiency" and self.most_efficient) or self.fastest

    def to_dict(self) -> dict[str, Any]:
        return {"best": asdict(self.best), **asdict(self)}

    def plot(self, path: StrPath) -> None:
        """Draw energy over time, with the Pareto front, as PNG, SVG or PDF."""
        from synergy_ml.report.figures import label, picture

        if not self.most_efficient:
            raise InputError(f"{path}: no energy is known, so there is no front to draw.")
        with picture(Path(path), f"Best for {self.objective}: {self.best}", (9, 5)) as axes:
            for device in dict.fromkeys(each.parts[0].device for each in self.measured):
                own = [each for each in self.measured if each.parts[0].device == device]
                axes.plot(*_points(own), "o", label=f"measured: {label(device, 30)}", alpha=0.7)
            axes.plot(*_points(self.pareto_front), ".-", color="black", label="Pareto front")
            axes.plot(*_points([self.best]), "k*", markersize=16, fillstyle="none", label="best")
            axes.set(xlabel="time (s)", ylabel="the node's energy (J)", xlim=0, ylim=0)
            axes.legend(frameon=False)

    def __str__(self) -> str:
        front = self.pareto_front
        step = max(1.0, (len(front) - 1) / (_MOST_LISTED - 1))
        shown = [front[round(at * step)] for at in range(min(len(front), _MOST_LISTED))]
        rows = [("fastest", self.fastest)]
        rows += [("most efficient", self.most_efficient)] if self.most_efficient else []
        rows += [("alone", each) for each in self.best_alone if len(self.best_alone) > 1]
        rows += [("Pareto front", each) for each in shown if len(front) > 1]
        numbers = ["time (s)", "power (W)", "energy (J)", "Mop/J"][: 3 + bool(self.operations)]
        sheet = Sheet(
            ("", *numbers, "basis", "design"),
            [(role, *_figures(each)[: len(numbers)], each.basis, str(each)) for role, each in rows],
            numbers,
        )
        counts = f"Feasible designs weighed: {self.considered}. On the front: {len(front)}."
        return render(f"Best for {self.objective}: {self.best}", sheet, counts, *self.notes)


def _figures(design: Design) -> list[str]:
    mega = design.operations_per_j and design.operations_per_j / 1e6
    return [*map(figure, (design.time_s, design.power_w, design.energy_j, mega))]


def _points(designs: Sequence[Design]) -> tuple[list[float], list[float]]:
    known = [each for each in designs if each.energy_j]
    return [each.time_s for each in known], [each.energy_j or 0 for each in known]
