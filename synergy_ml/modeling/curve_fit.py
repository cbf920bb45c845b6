"""Fits a `curve` model's parameters to a training set."""

from collections import Counter
from dataclasses import replace

import numpy as np

from synergy_ml.core.curves import Floats
from synergy_ml.modeling import roofline
from synergy_ml.modeling.capped_fit import fit_capped_physics
from synergy_ml.modeling.card import ModelCard
from synergy_ml.modeling.curve_model import CurveParameters
from synergy_ml.modeling.departures import fit_departures, stray_rows
from synergy_ml.modeling.launch_prior import expected_share
from synergy_ml.modeling.launch_time import DeviceRates, fitted_costs
from synergy_ml.modeling.model import Description
from synergy_ml.modeling.physics import Clocks, Kernels, unlocked_mhz
from synergy_ml.modeling.physics_fit import PhysicsFit, fit_physics
from synergy_ml.modeling.power_cap import like_clocks
from synergy_ml.modeling.static_fit import fit_static
from synergy_ml.modeling.static_prior import StaticRegressors, regressor_inputs, roofline_share
from synergy_ml.modeling.training_set import TrainingSet, groups_of
from synergy_ml.tables.sweeps import OWN_EXTRACTOR

_LEAST_DESCRIBED = 6
_CORE_FACTORS = np.geomspace(1 / 4, 4, 33)
_MOST_STORED = 600  # kernels; more would add to the file, but nothing to the prior
_USUAL_DRAM_SHARE = 0.25  # of a busy device's power


def fit_curves(data: TrainingSet, card: ModelCard) -> tuple[CurveParameters, list[str]]:
    """Also returns notes for the user."""
    fit, weight = (fit_capped_physics if data.is_capped else fit_physics)(data), data.weight
    stray = stray_rows(fit.time_residual) | stray_rows(fit.power_residual)
    residual = np.where(
        np.tile(stray, 2), np.nan, np.hstack([fit.time_residual, fit.power_residual])
    )
    kernels, dram_w = fitted_kernels(data, fit)
    places = like_clocks(fit.power, kernels, Clocks.of(data.grid), data.limit_w)
    departures, loadings = fit_departures(residual, places, weight, groups_of(data.kernels))
    kernels = replace(kernels, loadings=loadings)
    kept = np.unique(np.linspace(0, len(kernels) - 1, _MOST_STORED).round().astype(int))
    power_w = fit.power.background_w(Clocks(np.ones(1), np.ones(1))) + fit.core_w + fit.memory_w
    static = _fit_static(data, card, fit, np.log(power_w))
    parameters = CurveParameters(
        fit.power,
        dram_w,
        departures,
        kernels.take(kept),
        static,
        power_limit_w=data.board_limit_w,
        core_factor=_core_factor(data, card, fit),
    )
    notes = [_stray_note(data, stray)] if stray.any() else []
    if card.extractor and not static:
        notes.append(
            "The feature columns are constant, or known for too few kernels, so nothing was "
            "learned from them. Measure kernels with different instruction mixes."
        )
    if card.extractor == OWN_EXTRACTOR and (duplicates := _duplicates(data)):
        notes.append(
            f"{duplicates} kernels have the very features of another, as when arguments are "
            "unknown. They teach the static prior little, and it cannot tell them apart."
        )
    return parameters, notes


def fitted_kernels(data: TrainingSet, fit: PhysicsFit) -> tuple[Kernels, float]:
    """Without loadings. Also gives the power that DRAM adds at its peak bandwidth."""
    weight = data.weight
    dram_active = np.where(np.isnan(data.dram_active), fit.timing.dram_active(), data.dram_active)
    power_w = fit.power.background_w(Clocks(np.ones(1), np.ones(1))) + fit.core_w + fit.memory_w
    # A line through the kernels' memory power, which falls back on the usual where none uses DRAM.
    usual_w = _USUAL_DRAM_SHARE * np.quantile(power_w, 0.9)
    dram_w = (weight @ (dram_active * fit.memory_w) + 0.02 * usual_w) / (
        weight @ dram_active**2 + 0.02
    )
    loadings = np.zeros((len(weight), 0))
    return Kernels(fit.timing, fit.core_w, fit.memory_w, dram_active, loadings, weight), float(
        dram_w
    )


def _core_factor(data: TrainingSet, card: ModelCard, fit: PhysicsFit) -> float:
    """With which the model of a launch's time fits best those kernels whose sizes are known."""
    clocks, device = Clocks.of(data.grid), DeviceRates.of(card.hardware, unlocked_mhz(data.grid))
    misfit = 0.1 * np.abs(np.log(_CORE_FACTORS))  # a few kernels do not outweigh the data sheet
    costs = fitted_costs(card.device)
    for kernel, share in zip(data.kernels, fit.timing.memory_share(clocks), strict=True):
        counts = kernel.features
        if Description(counts, kernel.extractor).has_timing and "threads" in counts:
            misfit += np.abs(expected_share(counts, device, costs, clocks, _CORE_FACTORS) - share)
    return round(float(_CORE_FACTORS[misfit.argmin()]), 3)


def _duplicates(data: TrainingSet) -> int:
    kinds = Counter(tuple(sorted(k.features.items())) for k in data.kernels if k.features)
    return sum(count for count in kinds.values() if count > 1)


def _fit_static(
    data: TrainingSet, card: ModelCard, fit: PhysicsFit, log_power: Floats
) -> StaticRegressors | None:
    clocks = Clocks.of(data.grid)
    rows = [at for at, k in enumerate(data.kernels) if k.features and k.extractor == card.extractor]
    inputs = []
    for counts in (data.kernels[row].features for row in rows):
        balance = roofline.balance(counts, DeviceRates.of(card.hardware, unlocked_mhz(data.grid)))
        inputs.append(regressor_inputs(counts, roofline_share(balance, clocks)))
    if len(rows) < _LEAST_DESCRIBED or np.ptp(inputs, axis=0).max() < 1e-6:
        return None
    groups = groups_of([data.kernels[row] for row in rows])
    memory_share = fit.timing.memory_share(clocks)
    ours = card.extractor == OWN_EXTRACTOR
    return fit_static(np.array(inputs), memory_share[rows], log_power[rows], groups, ours)


def _stray_note(data: TrainingSet, stray: np.typing.NDArray[np.bool_]) -> str:
    places = [f"{data.kernels[k].name} at {data.grid.settings[s]}" for k, s in np.argwhere(stray)]
    more = f" and {len(places) - 3} more" if len(places) > 3 else ""
    return f"Left out {len(places)} outlier row(s): {'; '.join(places[:3])}{more}."
