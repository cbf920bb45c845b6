"""Learns how features foretell a kernel's memory share and power, and how far to trust that."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import Ridge

from synergy_ml.core.curves import Floats
from synergy_ml.modeling.regressors import Forest
from synergy_ml.modeling.static_prior import StaticRegressor, StaticRegressors
from synergy_ml.modeling.training_set import folds

_FOLDS = 4
_LEAST_SCATTER = 0.04
# What is believed before any data, and how many kernels that belief is worth.
_USUAL_SCATTER = 0.2
_PRIOR_KERNELS = 1.5


def fit_static(
    inputs: Floats, memory_share: Floats, log_power: Floats, groups: Sequence[str], ours: bool
) -> StaticRegressors:
    """`ours` says that the features are this tool's, for which the roofline is a sound start."""
    sizes = Counter(groups)
    weight = np.array([sizes[group] ** -0.5 for group in groups])
    if ours:
        # Runs with the very same counts were analysed without their arguments, and teach little.
        _, kind, duplicates = np.unique(inputs, axis=0, return_inverse=True, return_counts=True)
        weight /= duplicates[kind.ravel()] ** 2
    usual_share = (0.0, 1.0) if ours else (float(np.average(memory_share, weights=weight)), 0.0)
    usual_power = (float(np.average(log_power, weights=weight)), 0.0)
    return StaticRegressors(
        _learn(inputs, memory_share, weight, groups, np.array(usual_share)),
        _learn(inputs, log_power, weight, groups, np.array(usual_power)),
        np.array([inputs.min(axis=0), inputs.max(axis=0)]),
    )


def _learn(
    inputs: Floats, values: Floats, weight: Floats, groups: Sequence[str], usual_line: Floats
) -> StaticRegressor:
    design = np.column_stack([np.ones(len(values)), inputs[:, -1]])

    def fit(rows: np.typing.NDArray[np.bool_]) -> tuple[Floats, Forest]:
        ridge = Ridge(alpha=_PRIOR_KERNELS, fit_intercept=False)
        ridge.fit(design[rows], (values - design @ usual_line)[rows], weight[rows])
        line = usual_line + ridge.coef_
        trees = ExtraTreesRegressor(
            24, max_depth=6, min_samples_leaf=2, max_features=0.6, random_state=0
        )
        trees.fit(inputs[rows], (values - design @ line)[rows], weight[rows])
        return line, Forest.export(trees)

    error, correction = np.zeros((2, len(values)))
    for held_out in folds(groups, _FOLDS):
        line, trees = fit(~held_out)
        error[held_out] = (values - design @ line)[held_out]
        correction[held_out] = trees.predict(inputs[held_out])
    doubt = _PRIOR_KERNELS * _USUAL_SCATTER**2
    trust = float(np.clip(weight @ (error * correction) / (weight @ correction**2 + doubt), 0, 1))
    variance = (weight @ (error - trust * correction) ** 2 + doubt) / (
        weight.sum() + _PRIOR_KERNELS
    )
    line, trees = fit(np.ones(len(values), dtype=bool))
    return StaticRegressor(
        float(line[0]), float(line[1]), trust, trees, max(float(variance) ** 0.5, _LEAST_SCATTER)
    )
