"""Reads a model's file. Each part is checked against its schema, so that damage is named."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
from msgspec import Meta, Struct
from msgspec.structs import asdict, astuple

from synergy_ml.core.features import PAPER_FEATURES
from synergy_ml.core.schemas import Positive, checked, require
from synergy_ml.core.settings import Setting
from synergy_ml.core.stored_curves import StoredCurve, StoredGrid, StoredSetting
from synergy_ml.modeling.card import ModelCard
from synergy_ml.modeling.curve_model import CurveModel, CurveParameters
from synergy_ml.modeling.departures import Departures
from synergy_ml.modeling.model import MODEL_FORMAT, Model
from synergy_ml.modeling.paper_model import PAPER_METHODS, PaperModel, needed_regressors
from synergy_ml.modeling.physics import DevicePower, Kernels, TimeShape
from synergy_ml.modeling.regressors import StoredForest, StoredRegressor
from synergy_ml.modeling.scoring import FixedClocks
from synergy_ml.modeling.static_prior import INPUTS, StaticRegressor, StaticRegressors

METHODS = ("curve", *PAPER_METHODS)

_Watts = Annotated[float, Meta(ge=0, le=1e9)]
_Share = Annotated[float, Meta(ge=0, le=1)]
_Logs = list[Annotated[float, Meta(ge=-20, le=20)]]
_Factor = Annotated[float, Meta(ge=-100, le=100)]
_Inputs = Annotated[list[_Factor], Meta(min_length=INPUTS, max_length=INPUTS)]


class _StoredPower(Struct):
    knee: _Watts
    voltage_slope: _Watts
    voltage_bend: _Watts
    static_w: Annotated[float, Meta(gt=0, le=1e9)]
    core_clock_w: _Watts
    memory_clock_w: _Watts


class _StoredDepartures(Struct):
    mean: _Logs
    patterns: list[_Logs]
    noise: list[Annotated[float, Meta(ge=1e-4, le=20)]]
    noise_correlation: Annotated[float, Meta(ge=-0.95, le=0.95)]

    def __post_init__(self) -> None:
        lengths = {len(vector) for vector in (self.mean, self.noise, *self.patterns)}
        require(len(lengths) == 1, "Expected vectors of one length")

    def load(self) -> Departures:
        patterns = np.reshape(self.patterns, (len(self.patterns), len(self.mean)))
        noise = np.array(self.noise)
        return Departures(np.array(self.mean), patterns, noise, self.noise_correlation)


class _StoredKernels(Struct):
    balance: list[Annotated[float, Meta(ge=1e-3, le=100)]]
    overlap: list[Annotated[float, Meta(ge=1, le=50)]]
    fixed: list[Annotated[float, Meta(ge=0, le=0.99)]]
    core_w: list[_Watts]
    memory_w: list[_Watts]
    dram_active: list[Annotated[float, Meta(ge=0, le=2)]]
    loadings: list[list[Annotated[float, Meta(ge=-10, le=10)]]]
    weight: list[_Share]

    def __post_init__(self) -> None:
        require(len(set(map(len, astuple(self)))) == 1, "Expected an entry for each kernel")
        require(sum(self.weight) > 0, "Expected a kernel with weight")

    def load(self) -> Kernels:
        balance, overlap, fixed, *others, weight = map(np.array, astuple(self))
        core_w, memory_w, dram_active, loadings = others
        timing = TimeShape(balance, overlap, fixed)
        return Kernels(timing, core_w, memory_w, dram_active, loadings, weight / weight.sum())


class _StoredStaticRegressor(Struct):
    intercept: _Factor
    slope: _Factor
    trust: _Factor
    trees: StoredForest
    scatter: Annotated[float, Meta(ge=1e-3, le=1e30)]

    def __post_init__(self) -> None:
        self.load()

    def load(self) -> StaticRegressor:
        return StaticRegressor(
            self.intercept, self.slope, self.trust, self.trees.load(INPUTS), self.scatter
        )


class _StoredStaticRegressors(Struct):
    memory_share: _StoredStaticRegressor
    log_power: _StoredStaticRegressor
    seen: tuple[_Inputs, _Inputs]

    def load(self) -> StaticRegressors:
        learned = self.memory_share.load(), self.log_power.load()
        return StaticRegressors(*learned, np.array(self.seen))


class _StoredCurveParameters(Struct):
    power: _StoredPower
    dram_w: _Watts
    departures: _StoredDepartures
    kernels: _StoredKernels
    doubt: Annotated[float, Meta(ge=1, le=100)]
    static: _StoredStaticRegressors | None = None
    # Version 1 has none of these.
    power_limit_w: Positive | None = None
    static_trust: tuple[_Share, _Share] = (1.0, 1.0)
    core_factor: Annotated[float, Meta(ge=0.01, le=100)] = 1.0
    power_doubt: _Share = 0.0

    def __post_init__(self) -> None:
        lengths = set(map(len, self.kernels.loadings))
        require(lengths == {len(self.departures.patterns)}, "Expected a loading for each pattern")

    def load(self) -> CurveParameters:
        parts: dict[str, Any] = {
            "power": DevicePower(*astuple(self.power)),
            "departures": self.departures.load(),
            "kernels": self.kernels.load(),
            "static": self.static and self.static.load(),
        }
        return CurveParameters(**asdict(self) | parts)


class _StoredFixedClocks(Struct):
    best: dict[str, StoredSetting]
    typical: StoredCurve


class _StoredModel(Struct, kw_only=True):
    card: ModelCard
    clocks: StoredGrid
    avoided: list[StoredSetting]
    fixed_clocks: _StoredFixedClocks
    device_clocks: StoredGrid | None = None

    def __post_init__(self) -> None:
        require(self.card.method in METHODS, "Expected a known method - at $.card.method")
        covered = self.fixed_clocks.typical.covers(self.clocks)
        require(covered, "Expected the model's own clocks - at $.fixed_clocks")

    def common_fields(self) -> tuple[Any, ...]:
        grid, stored = self.clocks.load(), self.fixed_clocks
        best = {target: Setting(*clock) for target, clock in stored.best.items()}
        avoided = tuple(Setting(*each) for each in self.avoided)
        return self.card, grid, avoided, FixedClocks(best, stored.typical.load(grid)), grid


class _StoredCurveModel(_StoredModel):
    parameters: _StoredCurveParameters

    def load(self) -> Model:
        covered = len(self.parameters.departures.mean) == 2 * len(self.clocks.settings)
        require(covered, "Expected the model's own clocks - at $.parameters.departures")
        card, swept, avoided, fixed_clocks, grid = self.common_fields()
        return CurveModel(card, swept, avoided, fixed_clocks, grid, self.parameters.load())


class _StoredPaperModel(_StoredModel):
    parameters: dict[str, StoredRegressor]

    def load(self) -> Model:
        names, width = needed_regressors(self.card.method), len(PAPER_FEATURES) + 2
        require(self.parameters.keys() >= set(names), "Expected more regressors - at $.parameters")
        regressors = {name: self.parameters[name].load(width) for name in names}
        card, swept, avoided, fixed_clocks, grid = self.common_fields()
        return PaperModel(card, swept, avoided, fixed_clocks, grid, regressors)


def read_model(path: Path) -> Model:
    document = MODEL_FORMAT.read(path)
    is_curve = checked(document, _StoredModel, path, MODEL_FORMAT).card.method == "curve"
    stored: _StoredCurveModel | _StoredPaperModel = (
        checked(document, _StoredCurveModel, path, MODEL_FORMAT)
        if is_curve
        else checked(document, _StoredPaperModel, path, MODEL_FORMAT)
    )
    try:
        model = stored.load()
    except ValueError as error:
        raise MODEL_FORMAT.damaged(path, str(error)) from None
    if stored.device_clocks:
        offered = stored.device_clocks.load()
        return model.for_clocks(offered.settings, offered.default)
    return model
