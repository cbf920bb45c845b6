"""Which arguments are addresses, and which buffer an address points into."""

from collections.abc import Iterator, Mapping

from synergy_ml.analysis.ptx.demangle import demangle
from synergy_ml.analysis.ptx.parser import Function
from synergy_ml.analysis.symbolic.expressions import Expr
from synergy_ml.analysis.symbolic.program import Region


def bases(address: Expr, depth: int = 6) -> Iterator[Expr]:
    """The unscaled terms of an address, one of which is its buffer's start."""
    for term, factor in address.linear_form()[0].items():
        if factor != 1:
            continue
        if term.op in ("select", "hold", "recall", "history", "extend", "tile") and depth:
            first = {"select": 1}.get(term.op, 0)
            for arg in term.args[first : first + (2 if term.op == "select" else 1)]:
                yield from bases(arg, depth - 1)
        else:
            yield term


def find_pointers(
    kernel: Function, region: Region, arguments: Mapping[Expr, str]
) -> dict[Expr, str]:
    """The arguments that are addresses, each with its state space."""
    types = demangle(kernel.name).parameter_types
    types = types if len(types) == len(kernel.parameters) else ("",) * len(kernel.parameters)
    pointers = {}
    for variable in arguments:
        position = variable.data[1]
        declared = kernel.parameters[position]
        if declared.space or (types[position].endswith("*") and not declared.is_aggregate):
            pointers[variable] = declared.space or "global"
    for statement in region.all_statements():
        for access in (access for effects in statement.effects for access in effects.accesses):
            terms = list(bases(access.address))
            if not any(term in pointers or term.op == "symbol" for term in terms):
                wide = [term for term in terms if arguments.get(term, "").endswith("64")]
                candidates = sorted(wide, key=lambda term: term.data)
                pointers.update(dict.fromkeys(candidates[:1], access.space or "global"))
    return pointers


def buffer_of(address: Expr, pointers: Mapping[Expr, str]) -> tuple[Expr | None, str]:
    """The buffer's start, if it is known, and its state space."""
    for term in bases(address):
        if term in pointers:
            return term, pointers[term]
        if term.op == "symbol":
            return term, term.data[1]
    return None, "global"
