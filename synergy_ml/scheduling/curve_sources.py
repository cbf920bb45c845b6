"""Where a device's curves come from: predictions, a plan, a model or a recorded sweep."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from synergy_ml.base.errors import InputError
from synergy_ml.base.files import StrPath
from synergy_ml.core.curves import Curve, TimedRun, measured_curve
from synergy_ml.core.plans import PLAN_FORMAT, read_plan
from synergy_ml.modeling.catalog import load_model
from synergy_ml.modeling.model import Model
from synergy_ml.modeling.prediction import Prediction
from synergy_ml.scheduling.options import listing
from synergy_ml.tables.sweep_reader import read_sweeps

CurveSource = StrPath | Model | Iterable[Prediction]

_REPLAY = "replay:"


@dataclass(frozen=True)
class Curves:
    basis: str  # "predicted" or "replayed"
    # From a kernel's name, and its time and energy at the default clock.
    of: Callable[[str, float, float | None], Curve]


def open_curves(source: CurveSource) -> Curves:
    if isinstance(source, str) and source.startswith(_REPLAY):
        return _replayed(Path(source.removeprefix(_REPLAY)).expanduser())
    if isinstance(source, str | os.PathLike) and PLAN_FORMAT.describes(Path(source)):
        entries = read_plan(Path(source)).entries
        return _by_name({each.name: each.curve for each in entries}, "predicted", str(source))
    if isinstance(source, str | os.PathLike | Model):
        return _probed(load_model(source))
    return _by_name({each.name: each.curve for each in source}, "predicted", "The predictions")


def _by_name(curves: dict[str, Curve], basis: str, label: str) -> Curves:
    def of(kernel: str, time_s: float, energy_j: float | None) -> Curve:
        if kernel not in curves:
            raise InputError(
                f"{label}: no curve for the kernel {kernel!r}. Name one of: {listing(curves)}."
            )
        return curves[kernel]

    return Curves(basis, of)


def _replayed(path: Path) -> Curves:
    table = read_sweeps(path)
    default, _ = table.default_setting()
    curves = {
        kernel.name: measured_curve(
            map(TimedRun, kernel.settings, kernel.time_s, kernel.energy_j), default
        )
        for kernel in table.kernels
        if kernel.index_of(default) is not None
    }
    return _by_name(curves, "replayed", str(path))


def _probed(model: Model) -> Curves:
    """With no source, a kernel's power at the default clock is the evidence."""
    by_power: dict[int, Curve] = {}

    def of(kernel: str, time_s: float, energy_j: float | None) -> Curve:
        power_w = round((energy_j or 0.0) / time_s) if time_s else 0
        if power_w not in by_power:
            probe = TimedRun(model.grid.default, 1.0, power_w or None)
            by_power[power_w] = model.estimate(None, [probe]).curve
        return by_power[power_w]

    return Curves("predicted", of)
