"""Refines a fit where a power limit lowered some rows' clocks, so that time depends on power."""

from collections.abc import Sequence
from dataclasses import astuple, replace
from itertools import compress

import numpy as np
from scipy import sparse
from scipy.optimize import least_squares

from synergy_ml.core.curves import ClockGrid, Floats
from synergy_ml.modeling.physics import Clocks, DevicePower, Kernels, TimeShape
from synergy_ml.modeling.physics_fit import PhysicsFit, fit_physics, power_prior, robust_weights
from synergy_ml.modeling.power_cap import held_clocks
from synergy_ml.modeling.training_set import TrainingSet

_ROUNDS = 3
_CLOCK_SCATTER = 0.05  # a mean of the clocks that a program's phases held
# A kernel's balance, overlap, fixed share and two powers: the usual, the leeway, and the bounds.
_USUAL = np.array([np.log(0.6), np.log(3), 0.0, 1.0, 0.3])
_LEEWAY = np.array([1.0, 1.0, 0.3, 3.0, 0.5])
_BOUNDS = np.array([[np.log(0.05), 0, 0, 0, 0], [np.log(8), np.log(16), 0.97, 100, 100]])


def fit_capped_physics(data: TrainingSet, voltage: Sequence[float] | None = None) -> PhysicsFit:
    """`voltage` is the knee, slope and bend, if they are known: limits alone hardly tell them."""
    problem = _CappedFit(data, voltage)
    guess, weights = problem.first_guess(), [np.full(data.time_s.shape, 0.05**-2)] * 2
    for _ in range(_ROUNDS):
        guess = least_squares(
            problem.misfit,
            guess,
            bounds=problem.bounds,
            jac_sparsity=problem.sparsity,
            args=(weights,),
            x_scale="jac",
            diff_step=1e-4,
            max_nfev=25,
            ftol=1e-3,
        ).x
        fit, _ = problem.solve(guess, weights[0])
        weights = [robust_weights(fit.time_residual), robust_weights(fit.power_residual)]
    return fit


class _CappedFit:
    """The device's six parameters and each kernel's five, searched together."""

    def __init__(self, data: TrainingSet, voltage: Sequence[float] | None) -> None:
        self._data, self._clocks = data, Clocks.of(data.grid)
        self._power_w = data.energy_j / data.time_s
        self._unit_w = float(np.nanquantile(self._power_w, 0.02))
        self._units = np.r_[1, 1, 1, [self._unit_w] * 3]
        self._usual, self._leeway, bounds = power_prior(self._clocks)
        if voltage:
            self._usual[:3], self._leeway[:3] = voltage, 1e-3
        count, settings = data.time_s.shape
        self.bounds = np.hstack([bounds, np.tile(_BOUNDS, count)])
        own = sparse.kron(sparse.eye(count), np.ones((3 * settings + 6, 5)))
        self.sparsity = sparse.bmat([[np.ones((own.shape[0], 6)), own], [sparse.eye(6), None]])

    def first_guess(self) -> Floats:
        """From a fit that knows no limit, with kernels a little hotter so that they meet it."""
        data, device = self._data, self._usual
        timing = TimeShape(*np.outer([0.6, 3, 0.1], np.ones(len(data.kernels))))
        loosest = (data.limit_w == data.limit_w.max()) & ~np.isnan(data.time_s).all(axis=0)
        grid = ClockGrid(compress(data.grid.settings, loosest), data.grid.default)
        if len(grid) > 2 and not np.isnan(data.time_s[:, loosest]).all(axis=1).any():
            time_s, energy_j = data.time_s[:, loosest], data.energy_j[:, loosest]
            plain = fit_physics(replace(data, grid=grid, time_s=time_s, energy_j=energy_j))
            timing, device = plain.timing, astuple(plain.power) / self._units
        at_default = Clocks(np.ones(1), np.ones(1))
        background_w = DevicePower(*device * self._units).background_w(at_default)
        own = np.maximum(1.05 * np.nanmax(self._power_w, axis=1) - background_w, 1) / self._unit_w
        balance, overlap, fixed = timing
        kernels = np.column_stack([np.log(balance), np.log(overlap), fixed, 0.8 * own, 0.2 * own])
        guess = np.append(device, kernels)
        return np.asarray(np.clip(guess, self.bounds[0] + 1e-4, self.bounds[1] - 1e-4))

    def solve(self, guess: Floats, time_weight: Floats) -> tuple[PhysicsFit, Floats]:
        """Also gives the clocks that the kernels hold."""
        data, power = self._data, DevicePower(*(guess[:6] * self._units).tolist())
        balance, overlap, fixed, *own = guess[6:].reshape(-1, 5).T
        timing, (core_w, memory_w) = TimeShape(np.exp(balance), np.exp(overlap), fixed), own
        core_w, memory_w = core_w * self._unit_w, memory_w * self._unit_w
        kernels = Kernels(timing, core_w, memory_w, fixed, fixed, fixed)
        held = held_clocks(power, kernels, self._clocks, data.limit_w)
        time = timing.time_ratio(held)
        time_residual = np.log(data.time_s / time)
        weight = time_weight * ~np.isnan(time_residual)
        time_residual -= (np.nansum(weight * time_residual, axis=1) / weight.sum(axis=1))[:, None]
        power_residual = np.log(self._power_w / power.power_w(held, time, core_w, memory_w))
        return PhysicsFit(power, timing, core_w, memory_w, time_residual, power_residual), held.core

    def misfit(self, guess: Floats, weights: list[Floats]) -> Floats:
        data = self._data
        fit, held = self.solve(guess, weights[0])
        share = np.sqrt(np.minimum(1, 12 / np.sum(~np.isnan(data.time_s), axis=1, keepdims=True)))
        rows = [
            share * fit.time_residual * np.sqrt(weights[0]),
            share * fit.power_residual * np.sqrt(weights[1]),
            share * np.log(data.achieved_core / held) / _CLOCK_SCATTER,
            (data.dram_active - fit.timing.dram_active())[:, None] / 0.2,
            (guess[6:].reshape(-1, 5) - _USUAL) / _LEEWAY,
        ]
        device = (guess[:6] - self._usual) / self._leeway
        return np.append(np.nan_to_num(np.hstack(rows)), device)
