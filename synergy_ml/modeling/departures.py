"""How a device's kernels depart from the physics: on average, in common patterns, and by noise.

A vector here is logarithms of time at every setting, followed by those of power.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from synergy_ml.core.curves import Floats
from synergy_ml.modeling.physics import Clocks

_MOST_PATTERNS = 6
_MOST_NUMBERS = 12_000  # keeps the model's file small where a device has very many settings
_SMOOTHING = 0.025  # of the default core clock
_USUAL_RIPPLE = 0.008
_STRAY_SCATTERS = 6
_LEAST_SCATTER = 0.015
_LEAST_NOISE = 0.003
_USUAL_NOISE = (0.005, 0.01)  # of time, and of power

# What no training kernel has shown yet: a smooth drift over the clocks, and another power level.
_DRIFT_LENGTH = 0.3
_DRIFT_TIME = 0.015
_DRIFT_POWER = 0.03
_POWER_LEVEL = 0.1
_UNINHERITED = 0.5  # the variance in a pattern that a similar training kernel does not explain


@dataclass(frozen=True, eq=False)
class Departures:
    mean: Floats
    patterns: Floats  # one vector in each row; a kernel's loading on each has a variance near 1
    noise: Floats  # the standard deviation of one row of a sweep
    noise_correlation: float  # between time and power in one row

    @classmethod
    def unknown(cls, settings: int, doubt: float) -> "Departures":
        size = 2 * settings
        return cls(
            np.zeros(size), np.zeros((0, size)), np.repeat(_USUAL_NOISE, settings) * doubt, 0.0
        )

    def at(self, blend: Floats) -> "Departures":
        """On other settings. Each row of `blend` mixes the present settings into a new one."""
        both = np.kron(np.eye(2), blend).T
        return Departures(
            self.mean @ both, self.patterns @ both, self.noise @ both, self.noise_correlation
        )

    def smooth_covariance(self, clocks: Clocks) -> Floats:
        apart = (clocks.core[:, None] - clocks.core) ** 2 + (clocks.mem[:, None] - clocks.mem) ** 2
        distance = np.sqrt(3 * apart) / _DRIFT_LENGTH
        drift = (1 + distance) * np.exp(-distance)
        covariance = np.kron(np.diag([_DRIFT_TIME**2, _DRIFT_POWER**2]), drift)
        covariance[len(drift) :, len(drift) :] += _POWER_LEVEL**2
        return np.asarray(covariance + _UNINHERITED * self.patterns.T @ self.patterns)

    def noise_covariance(self) -> Floats:
        in_one_row = np.array([[1, self.noise_correlation], [self.noise_correlation, 1]])
        correlation = np.kron(in_one_row, np.eye(len(self.noise) // 2))
        return np.asarray(correlation * np.outer(self.noise, self.noise))


def stray_rows(residual: Floats) -> NDArray[np.bool_]:
    """Rows far outside the scatter of both their kernel and their setting."""
    size = np.abs(residual - np.nanmedian(residual, axis=0))
    scatter = np.maximum(np.nanmedian(size, axis=0), np.nanmedian(size, axis=1, keepdims=True))
    return np.asarray(size > _STRAY_SCATTERS * np.maximum(1.5 * scatter, _LEAST_SCATTER))


def fit_departures(
    residual: Floats, clocks: Clocks, weight: Floats, groups: Sequence[str]
) -> tuple[Departures, Floats]:
    """From a vector for each kernel, NaN where unknown. Also returns the kernels' loadings."""
    known = ~np.isnan(residual)
    filled = np.nan_to_num(residual)
    smoother = np.kron(np.eye(2), _smoother(clocks))
    roughness = np.sqrt(np.mean((filled - filled @ smoother) ** 2 + 0.1 * filled**2, axis=1))
    # One wild kernel must not become the device's pattern.
    weight = weight / np.maximum(roughness / (np.median(roughness) + 1e-9), 1) ** 2
    weight = weight / weight.sum()
    coverage = weight @ known + 1e-9
    mean = weight @ filled / coverage
    smooth_mean = (mean * coverage) @ smoother / (coverage @ smoother)
    mean = smooth_mean + _agreement(filled - filled @ smoother, weight, groups) * (
        mean - smooth_mean
    )
    centred = np.where(known, filled - mean, 0.0)
    smooth = centred @ smoother / np.maximum(known @ smoother, 0.1)
    _, strengths, directions = np.linalg.svd(np.sqrt(weight)[:, None] * smooth, full_matrices=False)
    count = min(_MOST_PATTERNS, len(residual) // 2, len(mean) // 3, _MOST_NUMBERS // len(mean))
    patterns = strengths[:count, None] * directions[:count]
    loadings = np.clip(smooth @ directions[:count].T / (strengths[:count] + 1e-9), -4, 4)
    rest = np.where(known, centred - loadings @ patterns, 0.0)
    variance = (weight @ rest**2 / coverage).reshape(2, -1)
    # The fit has used up some of the freedom in the rows.
    variance /= (1 - min(0.6, (5 + count) / len(mean))) * (1 - 1 / len(residual))
    variance = (variance @ _smoother(clocks, 4) + np.median(variance, axis=1, keepdims=True)) / 2
    time_rest, power_rest = np.hsplit(np.sqrt(weight)[:, None] * rest, 2)
    sizes = np.linalg.norm(time_rest) * np.linalg.norm(power_rest) + 1e-12
    correlation = float(np.clip(np.sum(time_rest * power_rest) / sizes, -0.9, 0.9))
    noise = np.sqrt(variance.ravel() + _LEAST_NOISE**2)
    return Departures(mean, patterns, noise, correlation), loadings


def _agreement(ripples: Floats, weight: Floats, groups: Sequence[str]) -> Floats:
    """How much of the mean ripple unrelated kernels share. The rest is noise of a few runs."""
    membership = np.unique(groups)[:, None] == np.array(groups)
    parts = (membership * weight) @ ripples
    shares = []
    for half in np.hsplit(parts, 2):  # time, then power
        whole, own = np.sum(half.sum(axis=0) ** 2), np.sum(half**2)
        shared = (whole - own) / (1 - np.sum((membership @ weight) ** 2) + 1e-9)
        # Voltage steps make small ripples. A large one is the state of the machine on that day.
        plausible = 1 / (1 + (whole / half.shape[1] / _USUAL_RIPPLE**2) ** 3)
        shares.append(np.clip(shared / (whole + 1e-12), 0, 1) * plausible)
    return np.repeat(shares, ripples.shape[1] // 2)


def _smoother(clocks: Clocks, widths: float = 1) -> Floats:
    """Averages over neighbouring core clocks. It leaves a coarse sweep as it is."""
    apart = (clocks.core[:, None] - clocks.core) / (_SMOOTHING * widths)
    nearness = np.exp(-(apart**2) / 2) * (clocks.mem[:, None] == clocks.mem)
    return np.asarray(nearness / nearness.sum(axis=0))
