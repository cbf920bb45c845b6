"""How threads spread over the statements of a region."""

from collections.abc import Iterator

import numpy as np

from synergy_ml.analysis.counting.scope import VariableScope
from synergy_ml.analysis.symbolic.expressions import Expr
from synergy_ml.analysis.symbolic.operations import OPERATIONS, Values, from_float, to_float
from synergy_ml.analysis.symbolic.program import Region, Statement


def reached(
    region: Region, scope: VariableScope, entering: Values
) -> Iterator[tuple[Statement, Values]]:
    """Each statement that is reached, with the weight that each sample brings to it."""
    inflow: dict[int | None, Values] = {next(iter(region.statements)): entering}
    for node, statement in region.statements.items():
        weights = inflow.pop(node, None)
        if weights is None:
            continue
        yield statement, weights
        for edge in statement.edges:
            part = (
                None
                if edge.target is None
                else passing(scope, edge.condition, weights, edge.data_chance)
            )
            if part is not None:
                inflow[edge.target] = inflow[edge.target] + part if edge.target in inflow else part


def passing(
    scope: VariableScope, condition: Expr, weights: Values, data_chance: float = 0.5
) -> Values | None:
    """The weights that meet a condition; None if none does."""
    if condition.op == "constant":
        return weights if condition.data else None
    share = chance(scope, condition, data_chance)
    if np.ndim(share) == 0 and share in (0, 1):
        return weights if share else None
    part = weights * share
    return part if part.any() else None


def chance(scope: VariableScope, condition: Expr, data_chance: float, depth: int = 8) -> Values:
    """0 or 1 where a condition is known. A test of data holds with the chance `data_chance`."""
    if not condition.opaque:
        return scope.value(condition) != 0
    if depth and condition.op == "not":
        return 1.0 - chance(scope, condition.args[0], 1 - data_chance, depth - 1)
    if depth and condition.op in ("and", "or"):
        a, b = (1.0 * chance(scope, arg, data_chance, depth - 1) for arg in condition.args)
        return a * b if condition.op == "and" else a + b - a * b
    outcome = for_ordinary_data(condition)
    return data_chance if outcome is None else float(outcome)


def for_ordinary_data(condition: Expr) -> bool | None:
    """The outcome of a test for NaN, or a huge or tiny value, as maths functions make them."""
    if condition.op != "compare":
        return None
    relation, kind, bits = condition.data
    limit = condition.args[1].number
    if relation in ("nan", "num"):
        return bool(relation == "num")
    if limit is None:
        return None
    if kind != "f":
        return (
            relation == "ne"
            if relation in ("eq", "ne") and 1 << 24 < abs(limit) < 1 << 31
            else None
        )
    size = abs(float(to_float(bits, limit)))
    if size == 0 or 1e-20 < size < 1e5:
        return None
    return bool(OPERATIONS["compare"](condition.data, from_float(bits, 1.5), np.int64(limit)))
