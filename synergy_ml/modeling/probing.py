"""Which clock to measure next: the one after which the choices are expected to be best."""

from collections.abc import Collection, Sequence

import numpy as np

from synergy_ml.core.curves import Floats
from synergy_ml.core.settings import Setting
from synergy_ml.core.targets import EXPONENTS, Target
from synergy_ml.modeling.estimator import Z_90, Estimator, Posterior
from synergy_ml.modeling.scoring import PLAIN_TARGETS

_HYPOTHESES = 128
_MOST_CANDIDATES = 20
_BROKEN_CAP_COST = 1.0


def next_probe(
    estimator: Estimator,
    posterior: Posterior,
    measured: Collection[Setting],
    targets: Sequence[Target],
    max_slowdown: float | None,
) -> Setting | None:
    """None once every setting has been measured. This is the knowledge gradient, by simulation."""
    grid = estimator.grid
    if grid.default not in measured:
        return grid.default
    open_places = [place for place, setting in enumerate(grid.settings) if setting not in measured]
    if not open_places:
        return None
    simulation = _ProbeSimulation(estimator, posterior, targets, max_slowdown)
    return grid.settings[min(simulation.shortlist(open_places), key=simulation.cost_after_probing)]


def _normal_pairs(count: int) -> Floats:
    """Standard normal points, spread evenly over the plane like a sunflower's seeds."""
    turn = np.arange(count) * np.pi * (3 - np.sqrt(5))
    shuffled = np.arange(count) * 29 % count
    radius = np.sqrt(-2 * np.log((shuffled + 0.5) / count))
    return np.column_stack([radius * np.cos(turn), radius * np.sin(turn)])


class _ProbeSimulation:
    """Plays each hypothesis as the truth, and sees what a probe would lead the model to choose."""

    def __init__(
        self,
        estimator: Estimator,
        posterior: Posterior,
        targets: Sequence[Target],
        max_slowdown: float | None,
    ) -> None:
        self._size, self._noise = len(estimator.grid), estimator.noise[:-1, :-1]
        self._hypotheses = estimator.samples(posterior, _HYPOTHESES)[:, :-1]
        self._errors = _normal_pairs(_HYPOTHESES)
        remaining = estimator.covariance - posterior.gain.T @ posterior.gain
        self._covariance = posterior.widening * remaining[:-1, :-1]
        self._time_variance = (self._covariance.diagonal() + self._noise.diagonal())[: self._size]
        self._cap = None if max_slowdown is None else np.log1p(max_slowdown)
        # ES_x and PL_x lie between the least energy and the default, as the plain targets do.
        stand_ins = ([each] if each.kind in EXPONENTS else PLAIN_TARGETS for each in targets)
        self._exponents = sorted({EXPONENTS[each.kind] for group in stand_ins for each in group})

    def shortlist(self, places: list[int]) -> list[int]:
        """An even spread over the settings, denser where the best ones are likely to be."""
        if len(places) <= _MOST_CANDIDATES:
            return places
        best = self._costs(self._hypotheses, self._time_variance).argmin(axis=2).ravel()
        interest = np.bincount(best, minlength=self._size)[places] / len(best) + 1 / len(places)
        steps = (np.arange(_MOST_CANDIDATES) + 0.5) / _MOST_CANDIDATES * interest.sum()
        return [places[at] for at in np.unique(np.searchsorted(np.cumsum(interest), steps))]

    def cost_after_probing(self, place: int) -> float:
        entries, time = [place, self._size + place], np.s_[:, : self._size]
        spread = (self._covariance[entries] + self._noise[entries])[:, entries]
        whitening = np.linalg.inv(np.linalg.cholesky(spread))
        gain = whitening @ self._covariance[entries]
        seen = self._hypotheses[:, entries] @ whitening.T
        outcomes = seen + self._errors
        closeness = outcomes @ seen.T - np.sum(seen**2, axis=1) / 2
        # The floor keeps the weights from becoming denormal numbers, which are very slow.
        weight = np.exp(np.maximum(closeness - closeness.max(axis=1, keepdims=True), -40))
        weight /= weight.sum(axis=1, keepdims=True)
        uncorrected = self._hypotheses - seen @ gain
        expected = weight @ uncorrected
        variance = self._time_variance - np.sum(gain[time] ** 2, axis=0)
        if self._cap is not None:
            variance = variance + weight @ uncorrected[time] ** 2 - expected[time] ** 2
        return float(self._costs(expected + outcomes @ gain, variance).min(axis=2).mean())

    def _costs(self, vectors: Floats, time_variance: Floats) -> Floats:
        """The logarithm of each objective, for each vector and setting."""
        time, energy = np.hsplit(vectors, 2)
        costs = np.array([of_e * energy + of_t * time for of_e, of_t in self._exponents])
        if self._cap is not None:
            risky = time + Z_90 * np.sqrt(np.maximum(time_variance, 0)) > self._cap + 1e-9
            costs += _BROKEN_CAP_COST * risky
        return costs
