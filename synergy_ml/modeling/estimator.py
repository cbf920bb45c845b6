"""One estimator for all evidence: it weighs the population of possible kernels, and corrects it.

Each possible kernel is a vector: the logarithms of its time over the default's at every setting,
then those of its energy, and last that of its power at the default. A real kernel is one of them
plus a heavy-tailed departure, so measurements both reweigh the population and shift it. A kernel
that none of them resembles gets a wider interval.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from synergy_ml.core.curves import Band, Basis, ClockGrid, Curve, Floats, TimedRun
from synergy_ml.modeling.departures import Departures
from synergy_ml.modeling.physics import Clocks, Kernels, as_float32

Z_90 = 1.645
_TAIL = 4  # degrees of freedom of Student's t
_DRAM_SCATTER = 0.06
_SAMPLES = 50
_REPEATABLE = 0.85  # the share of a row's scatter that another run at its setting would show again


@dataclass(frozen=True, eq=False)
class Posterior:
    weight: Floats  # of each possible kernel
    misfit: Floats  # measured values by possible kernels: their difference, whitened
    gain: Floats  # turns a misfit into a correction of the vector
    widening: float = 1.0  # of the departure's variance, from how well the measurements fit
    least_misfit: float = 0.0  # the least misfit for each measured value, in standard deviations


class Estimator:
    def __init__(
        self,
        grid: ClockGrid,
        clocks: Clocks,
        time: Floats,
        power_w: Floats,
        kernels: Kernels,
        departures: Departures,
        doubt: float,
    ) -> None:
        """`time` and `power_w` are kernels by settings, as the physics has them."""
        self.grid = grid
        self.slack = kernels.timing.slack()
        logs = as_float32(kernels.loadings) @ as_float32(departures.patterns)
        logs += as_float32(departures.mean)
        logs += np.log(np.hstack([time, power_w]))
        # Reading these takes much of an estimate's time, so they are held both ways.
        self._vectors = self._as_vectors(logs)
        self._entries = np.ascontiguousarray(self._vectors.T)
        noise, smooth = (
            self._as_vectors(self._as_vectors(covariance).T)
            for covariance in (departures.noise_covariance(), departures.smooth_covariance(clocks))
        )
        self.covariance: Floats = doubt**2 * smooth + _REPEATABLE * noise
        self.noise: Floats = (1 - _REPEATABLE) * noise
        self._of_a_run = self.covariance + self.noise
        self._dram_active = (
            as_float32(kernels.dram_active)[:, None] / time / as_float32(clocks.mem)
        ).T
        self._by_slack = np.argsort(self.slack, kind="stable")

    def _as_vectors(self, logs: Floats) -> Floats:
        """From rows of the logarithms of time and of power."""
        at = [self.grid.default_index]
        time, power = np.hsplit(logs, 2)
        time = time - time[:, at]
        return np.hstack([time, time + power - power[:, at], power[:, at]])

    def posterior(self, prior: Floats, runs: Sequence[TimedRun]) -> Posterior:
        """`runs` are at settings of the grid, each at another."""
        weight = prior * self._dram_likelihood(runs)
        entries, mixing, values, own_variance = self._observations(runs)
        if not len(values):
            nothing = (np.zeros((0, length)) for length in self._vectors.shape)
            return Posterior(weight / weight.sum(), next(nothing), next(nothing))
        spread = mixing @ self._of_a_run[entries][:, entries] @ mixing.T + np.diag(own_variance)
        whitening = np.linalg.inv(np.linalg.cholesky(spread))
        mixing = whitening @ mixing
        misfit = (whitening @ values)[:, None] - mixing @ self._entries[entries]
        squares = np.einsum("ij,ij->j", misfit, misfit)
        least, freedom = float(squares.min()), _TAIL + len(values)
        weight *= as_float32((_TAIL + least) / (_TAIL + squares)) ** (freedom / 2)
        weight /= weight.sum()
        widening = float(_TAIL + weight @ squares) / freedom
        gain = mixing @ self.covariance[entries]
        return Posterior(weight, misfit, gain, widening, math.sqrt(least / len(values)))

    def _observations(self, runs: Sequence[TimedRun]) -> tuple[list[int], Floats, Floats, Floats]:
        """Entries of the vector; how they mix into what was seen; that; and its own variance."""
        count, size = len(runs), len(self.grid)
        places = [self.grid.index[run.setting] for run in runs]
        entries = [*places, *(size + place for place in places), 2 * size]
        mixing = np.zeros((2 * count, len(entries)))
        values: list[float] = []
        variances: list[float] = []
        for number, run in enumerate(runs):
            if number:  # A time says nothing alone: the amount of work is unknown.
                row = mixing[len(variances)]
                row[number], row[0] = 1, -1
                values.append(math.log(run.time_s / runs[0].time_s))
                variances.append(0.0)
            if run.energy_j:
                row = mixing[len(variances)]
                row[count + number], row[number], row[-1] = 1, -1, 1
                values.append(math.log(run.energy_j / run.time_s))
                variances.append((run.energy_uncertainty_j / run.energy_j) ** 2)
        return entries, mixing[: len(values)], np.array(values), np.array(variances)

    def _dram_likelihood(self, runs: Sequence[TimedRun]) -> Floats | float:
        # The traffic is the same in every run, so a second reading repeats the ratio of times.
        for run in runs:
            if run.dram_active is not None:
                expected = self._dram_active[self.grid.index[run.setting]]
                squares = ((run.dram_active - expected) / _DRAM_SCATTER) ** 2
                return np.asarray((1 + squares / _TAIL) ** (-(_TAIL + 1) / 2))
        return 1.0

    def samples(self, posterior: Posterior, count: int) -> Floats:
        """Equally likely corrected vectors, which span the posterior evenly."""
        cumulative = posterior.weight.take(self._by_slack).cumsum()
        drawn = self._by_slack[cumulative.searchsorted((np.arange(count) + 0.5) / count)]
        samples = self._vectors.take(drawn, axis=0)
        if len(posterior.gain):
            samples += posterior.misfit[:, drawn].T @ posterior.gain
        return samples

    def curve(self, posterior: Posterior, basis: Basis) -> Curve:
        weight, gain = posterior.weight, posterior.gain[:, :-1]
        expected = self._entries[:-1] @ as_float32(weight) + posterior.misfit @ weight @ gain
        samples = np.sort(self.samples(posterior, _SAMPLES)[:, :-1], axis=0)
        # A mean of ratios, not of logarithms: a small chance of a great loss must weigh in full.
        expected += np.log(np.exp(samples).sum(axis=0) / _SAMPLES) - samples.sum(axis=0) / _SAMPLES
        unexplained = self._of_a_run.diagonal()[:-1] - np.einsum("ij,ij->j", gain, gain)
        margin = Z_90**2 * posterior.widening * np.maximum(unexplained, 0)
        edge = _SAMPLES // 20  # the samples at 5% and at 95%
        low = expected - np.sqrt(np.maximum(expected - samples[edge], 0) ** 2 + margin)
        high = expected + np.sqrt(np.maximum(samples[-1 - edge] - expected, 0) ** 2 + margin)
        time, energy = np.exp([expected, low, high]).reshape(3, 2, -1).swapaxes(0, 1)
        return Curve(self.grid, Band(*time), Band(*energy), basis)
