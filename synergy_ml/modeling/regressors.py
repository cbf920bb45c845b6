"""Fitted scikit-learn regressors as plain data, which NumPy alone evaluates."""

import base64
import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from synergy_ml.core.curves import Floats
from synergy_ml.core.schemas import Amount, Number, require

_MOST_PACKED_BYTES = 2**31


@dataclass(frozen=True, eq=False)
class Linear:
    slopes: Floats
    intercept: float

    @classmethod
    def export(cls, fitted: Any) -> "Linear":
        return cls(np.array(fitted.coef_), float(fitted.intercept_))

    def predict(self, inputs: Floats) -> Floats:
        return inputs @ self.slopes + self.intercept

    def to_json(self) -> dict[str, Any]:
        return {"kind": "linear", "slopes": self.slopes.tolist(), "intercept": self.intercept}


@dataclass(frozen=True, eq=False)
class Forest:
    """The nodes of all trees, depth first, so that a node's left child is the next node."""

    roots: NDArray[np.int32]
    feature: NDArray[np.int8]  # -1 in a leaf
    value: NDArray[np.float32]  # a threshold, or in a leaf the prediction
    skip: NDArray[np.int32]  # from a node to its right child

    @classmethod
    def export(cls, fitted: Any) -> "Forest":
        trees = [estimator.tree_ for estimator in fitted.estimators_]
        sizes = [tree.node_count for tree in trees]
        leaf = np.concatenate([tree.children_left < 0 for tree in trees])
        exact = np.concatenate([tree.threshold for tree in trees])
        # scikit-learn compares 32-bit inputs, so rounding a threshold down changes no branch.
        threshold = exact.astype(np.float32)
        threshold = np.where(threshold > exact, np.nextafter(threshold, -np.inf), threshold)
        prediction = np.concatenate([tree.value[:, 0, 0] for tree in trees])
        skip = np.concatenate([tree.children_right - np.arange(tree.node_count) for tree in trees])
        return cls(
            np.cumsum([0, *sizes[:-1]]).astype(np.int32),
            np.where(leaf, -1, np.concatenate([tree.feature for tree in trees])).astype(np.int8),
            np.where(leaf, prediction, threshold).astype(np.float32),
            np.where(leaf, 0, skip).astype(np.int32),
        )

    def predict(self, inputs: Floats) -> Floats:
        narrow = inputs.astype(np.float32).ravel()
        row_starts = np.arange(0, inputs.size, inputs.shape[1])[:, None]
        nodes = np.zeros_like(row_starts) + self.roots
        while np.count_nonzero(skip := self.skip.take(nodes)):
            goes_left = narrow.take(row_starts + self.feature.take(nodes)) <= self.value.take(nodes)
            nodes += np.where(goes_left, skip > 0, skip)
        return np.asarray(self.value.take(nodes).sum(axis=1, dtype=float) / len(self.roots))

    def predict_one(self, inputs: Floats) -> float:
        """The same for one row. In a small forest it is quicker to take every branch at once."""
        goes_left = inputs.astype(np.float32).take(self.feature) <= self.value
        steps = np.where(goes_left, self.skip > 0, self.skip)
        nodes = self.roots
        while np.count_nonzero(step := steps.take(nodes)):
            nodes = nodes + step
        return float(self.value.take(nodes).sum(dtype=float)) / len(nodes)

    def to_json(self) -> dict[str, Any]:
        arrays = {key: _packed(getattr(self, key), dtype) for key, dtype in _FOREST_TYPES.items()}
        return {"kind": "forest", **arrays}


_FOREST_TYPES = {"roots": "<i4", "feature": "i1", "value": "<f4", "skip": "<i4"}


@dataclass(frozen=True, eq=False)
class SupportVectors:
    """With a radial basis function."""

    vectors: Floats
    weights: Floats
    gamma: float
    intercept: float

    @classmethod
    def export(cls, fitted: Any) -> "SupportVectors":
        weights, intercept = fitted.dual_coef_[0], float(fitted.intercept_[0])
        return cls(fitted.support_vectors_, weights, float(fitted.gamma), intercept)

    def predict(self, inputs: Floats) -> Floats:
        lengths = np.sum(inputs**2, axis=1)[:, None] + np.sum(self.vectors**2, axis=1)
        squares = np.maximum(lengths - 2 * inputs @ self.vectors.T, 0)
        return np.asarray(np.exp(-self.gamma * squares) @ self.weights + self.intercept)

    def to_json(self) -> dict[str, Any]:
        arrays = {"vectors": _packed(self.vectors, "<f8"), "weights": _packed(self.weights, "<f8")}
        return {"kind": "svr", **arrays, "gamma": self.gamma, "intercept": self.intercept}


Regressor = Linear | Forest | SupportVectors


def _packed(values: NDArray[Any], dtype: str) -> str:
    """A long array as short text: its bytes, through zlib and Base64."""
    return base64.b64encode(zlib.compress(values.astype(dtype).tobytes(), 1)).decode()


def _unpacked(content: bytes, dtype: str) -> NDArray[Any]:
    inflater = zlib.decompressobj()
    try:
        values = np.frombuffer(inflater.decompress(content, _MOST_PACKED_BYTES), dtype)
    except zlib.error:
        values = np.array([np.nan])
    require(inflater.eof and np.isfinite(values).all(), "Expected a packed array of numbers")
    return values


# As `to_json` wrote them. `load` takes the number of inputs.
class _StoredLinear(Struct, tag_field="kind", tag="linear"):
    slopes: list[Number]
    intercept: Number

    def load(self, width: int) -> Linear:
        require(len(self.slopes) == width, "Expected a slope for each input")
        return Linear(np.array(self.slopes), self.intercept)


class StoredForest(Struct, tag_field="kind", tag="forest"):
    roots: bytes
    feature: bytes
    value: bytes
    skip: bytes

    def load(self, width: int) -> Forest:
        forest = Forest(*(_unpacked(getattr(self, key), t) for key, t in _FOREST_TYPES.items()))
        count, problem = len(forest.value), "Expected whole trees"
        require(len(forest.roots) and len(forest.feature) == len(forest.skip) == count, problem)
        require(np.all((forest.roots >= 0) & (forest.roots < count)), problem)
        require(np.all((forest.feature >= -1) & (forest.feature < width)), problem)
        # Every step leads forward and stays inside, so a walk ends.
        require(np.all((forest.skip >= 0) & (forest.skip < count - np.arange(count))), problem)
        return forest


class _StoredSupportVectors(Struct, tag_field="kind", tag="svr"):
    vectors: bytes
    weights: bytes
    gamma: Amount
    intercept: Number

    def load(self, width: int) -> SupportVectors:
        vectors, weights = _unpacked(self.vectors, "<f8"), _unpacked(self.weights, "<f8")
        require(len(vectors) == len(weights) * width, "Expected a weight for each vector")
        return SupportVectors(vectors.reshape(-1, width), weights, self.gamma, self.intercept)


StoredRegressor = _StoredLinear | StoredForest | _StoredSupportVectors
