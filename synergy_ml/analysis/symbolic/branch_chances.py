"""Which branches on data go one way, and not both."""

from collections import Counter
from collections.abc import Mapping

from synergy_ml.analysis.symbolic.expressions import Expr, walk
from synergy_ml.analysis.symbolic.program import Region


def set_branch_chances(region: Region, dominator: Mapping[int, int], index_bits: int) -> None:
    """Threads lie within bounds that memory holds. A loop with a default trip count is entered,
    since the tests before it read the same data."""
    statements = region.statements
    leads_to_loop = {
        n
        for n, statement in statements.items()
        if statement.loop and statement.loop.unbounded.number
    }
    for node in reversed(statements):
        if node in leads_to_loop and node in dominator:
            leads_to_loop.add(dominator[node])
    entries = Counter(edge.target for statement in statements.values() for edge in statement.edges)
    for statement in (statement for statement in statements.values() if len(statement.edges) == 2):
        into = [edge for edge in statement.edges if entries[edge.target] == 1]
        is_guard = len(into) == 1 and _is_within_bounds(into[0].condition, index_bits)
        into = into if is_guard else [edge for edge in into if edge.target in leads_to_loop]
        if len(into) == 1:
            for edge in statement.edges:
                edge.data_chance = float(edge is into[0])


def _is_within_bounds(condition: Expr, index_bits: int, holds: bool = True, depth: int = 8) -> bool:
    """Whether all that it asks of data is that an index be less than a bound that threads share."""
    if not condition.opaque or not depth:
        return False
    if condition.op in ("and", "or", "not"):
        holds ^= condition.op == "not"
        on_data = (arg for arg in condition.args if arg.opaque)
        return all(_is_within_bounds(arg, index_bits, holds, depth - 1) for arg in on_data)
    if condition.op != "compare" or condition.data[0] in ("eq", "ne") or condition.data[1] == "f":
        return False
    index, bound = condition.args[:: 1 if (condition.data[0] in ("lt", "le")) == holds else -1]
    is_followed = not condition.free & 1  # the bit of `Builder.data`
    if not is_followed or not index.free & index_bits or bound.free & index_bits:
        return False
    return not any(part.op == "load" for part in walk([index], index_bits))
