"""Fits the physics to a training set, so that a stray row does not bend it."""

import itertools
from dataclasses import dataclass

import numpy as np
from scipy.optimize import least_squares

from synergy_ml.core.curves import Floats
from synergy_ml.modeling.physics import Clocks, DevicePower, TimeShape
from synergy_ml.modeling.training_set import TrainingSet

_REWEIGHTINGS = 3
_LEAST_SCATTER = 0.01
_DRAM_SCATTER = 0.2
_CANDIDATES = TimeShape(
    *np.array(
        list(
            itertools.product(
                np.geomspace(0.05, 8, 64),
                (1, 1.5, 2.2, 3.3, 5, 8, 16),
                (0, 0.02, 0.05, 0.1, 0.15, 0.22, 0.3, 0.4, 0.5, 0.6, 0.75),
            )
        )
    ).T
)


@dataclass(frozen=True, eq=False)
class PhysicsFit:
    power: DevicePower
    timing: TimeShape
    core_w: Floats
    memory_w: Floats
    # Logarithms of measured over fitted, kernels by settings; NaN where there is no row.
    time_residual: Floats
    power_residual: Floats


def fit_physics(data: TrainingSet) -> PhysicsFit:
    clocks = Clocks.of(data.grid)
    timing, time_residual = fit_timing(np.log(data.time_s), data.dram_active, clocks)
    time = timing.time_ratio(clocks)
    power_w = data.energy_j / data.time_s
    power, core_w, memory_w = _fit_power(power_w, time, clocks, data.weight)
    power_residual = np.log(power_w / power.power_w(clocks, time, core_w, memory_w))
    return PhysicsFit(power, timing, core_w, memory_w, time_residual, power_residual)


def robust_weights(residual: Floats) -> Floats:
    """Inverse variances, lowered for scattered settings and kernels, and for stray rows."""
    size = np.abs(residual)
    of_setting = np.nanmedian(size, axis=0)
    of_kernel = np.nanmedian(size, axis=1, keepdims=True)
    scatter = np.maximum(1.5 * np.maximum(of_setting, of_kernel), _LEAST_SCATTER)
    return np.asarray(np.nan_to_num(1 / (scatter**2 + (size / 2) ** 2)))


def fit_timing(log_time: Floats, dram_active: Floats, clocks: Clocks) -> tuple[TimeShape, Floats]:
    """Each kernel's best candidate. A search of a grid has no local minimum to fall into."""
    shapes = np.log(_CANDIDATES.time_ratio(clocks))
    # Where the clocks leave it open, prefer a plain kernel that agrees with its DRAM activity.
    mismatch = np.nan_to_num(dram_active[:, None] - _CANDIDATES.dram_active()) / _DRAM_SCATTER
    penalty = mismatch**2 + np.log(_CANDIDATES.overlap / 4) ** 2 / 4 + 3 * _CANDIDATES.fixed
    penalty += np.isnan(dram_active)[:, None] * _CANDIDATES.dram_active()
    # Before there is a fit, a row is judged against a kernel that is half core-bound.
    trend = log_time + np.log(clocks.core) / 2
    residual = trend - np.nanmedian(trend, axis=1, keepdims=True)
    for _ in range(_REWEIGHTINGS + 1):
        weight = robust_weights(residual)
        total = weight.sum(axis=1, keepdims=True)
        level = np.nansum(weight * log_time, axis=1, keepdims=True) / total
        centred = np.nan_to_num(log_time - level)
        squares = weight @ (shapes**2).T - (weight @ shapes.T) ** 2 / total
        best = (squares - 2 * (weight * centred) @ shapes.T + penalty).argmin(axis=1)
        residual = log_time - shapes[best]
        residual -= np.nansum(weight * residual, axis=1, keepdims=True) / total
    return TimeShape(*(values[best] for values in _CANDIDATES)), residual


def power_prior(clocks: Clocks) -> tuple[Floats, Floats, Floats]:
    """A device's typical values, how far it may stray before the data must show it, and bounds.

    Powers are in units of the least that was measured.
    """
    several_memory_clocks = np.ptp(clocks.mem) > 0
    typical = np.array([0.7, 0.8, 0.3, 0.6, 0.2, 0.2 * several_memory_clocks])
    leeway = np.array([0.3, 0.6, 1.0, 0.3, 0.3, 0.5 if several_memory_clocks else 1e-3])
    return typical, leeway, np.array([[0.2, 0, 0, 0.05, 0, 0], [1.3, 4, 10, 1.2, 2, 2]])


def _fit_power(
    power_w: Floats, time: Floats, clocks: Clocks, kernel_weight: Floats
) -> tuple[DevicePower, Floats, Floats]:
    """Searches the device's parameters; for each guess, the kernels' follow in closed form."""
    least_w = float(np.nanquantile(power_w, 0.02))
    known_w = np.nan_to_num(power_w, nan=1.0)
    # Errors are relative. The floor keeps a row that reads far too low from counting for more.
    scale_w = np.maximum(known_w, np.nanmedian(power_w, axis=1, keepdims=True))
    typical, leeway, bounds = power_prior(clocks)
    share = (kernel_weight * min(len(kernel_weight), 20) / max(1, time.shape[1] / 12))[:, None]

    def solve(guess: Floats, weight: Floats) -> tuple[DevicePower, Floats, Floats, Floats]:
        power = DevicePower(*guess[:3].tolist(), *(guess[3:] * least_w).tolist())
        own_w = known_w - power.background_w(clocks)
        volts_squared = power.voltage(clocks.core) ** 2
        core_w, memory_w = _two_terms(volts_squared / time, 1 / time, own_w, weight / scale_w**2)
        return (
            power,
            core_w,
            memory_w,
            np.log(power_w / power.power_w(clocks, time, core_w, memory_w)),
        )

    def misfit(guess: Floats, weight: Floats) -> Floats:
        scaled = np.nan_to_num(solve(guess, weight)[3]) * np.sqrt(weight * share)
        return np.append(scaled, (guess - typical) / leeway)

    # Before there is a fit, a row is judged by its kernel's level and its setting's.
    relative = np.log(power_w / np.nanmedian(power_w, axis=1, keepdims=True))
    weight = robust_weights(relative - np.nanmedian(relative, axis=0))
    starts = [np.r_[knee, typical[1:]] for knee in np.arange(0.4, 1.15, 0.1)]
    guess = min(starts, key=lambda start: float(np.abs(misfit(start, weight)).sum()))
    for _ in range(_REWEIGHTINGS):
        for _ in range(2):
            weight = robust_weights(solve(guess, weight)[3])
        guess = least_squares(misfit, guess, bounds=bounds, args=(weight,), max_nfev=8, ftol=1e-3).x
    return solve(guess, weight)[:3]


def _two_terms(
    first: Floats, second: Floats, target: Floats, weight: Floats
) -> tuple[Floats, Floats]:
    """For each row, the weighted least-squares factors of two terms, neither of them negative."""
    pairs = [(first, first), (first, second), (second, second), (first, target), (second, target)]
    aa, ab, bb, at, bt = (np.einsum("ks,ks,ks->k", weight, *pair) for pair in pairs)
    bb = bb * 1.001  # With a flat voltage the terms are the same, and the first takes it all.
    of_second = np.clip((aa * bt - ab * at) / (aa * bb - ab**2), 0, np.maximum(bt / bb, 0))
    return np.maximum((at - ab * of_second) / aa, 0), of_second
