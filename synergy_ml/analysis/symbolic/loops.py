"""Turns one symbolic pass through a loop into its trip count and the values that it leaves."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce

from synergy_ml.analysis.ptx.classes import instruction_counts
from synergy_ml.analysis.ptx.flowgraph import Block, NaturalLoop
from synergy_ml.analysis.ptx.opcodes import decode
from synergy_ml.analysis.symbolic.expressions import Builder, Expr, walk
from synergy_ml.analysis.symbolic.operations import NEVER
from synergy_ml.analysis.symbolic.paths import Registers
from synergy_ml.analysis.symbolic.program import Loop, Region, Statement
from synergy_ml.analysis.symbolic.recurrences import alternatives, first_pass

DEFAULT_TRIPS = 32


@dataclass
class Successor:
    """One way out of a block or a loop."""

    target: Block
    condition: Expr
    registers: Registers


def close_loop(
    build: Builder,
    function: str,
    shape: NaturalLoop,
    body: Region,
    exits: list[tuple[Statement, Successor]],
    k: Expr,
    carried: Mapping[Expr, Expr],
) -> tuple[Loop, list[Successor]]:
    """`carried` holds closed forms in `k`. An exit's condition is counted from the header."""
    slots = list(body.slots())
    closed = build.substitute((getattr(*slot) for slot in slots), carried)
    for (holder, attribute), expr in zip(slots, closed, strict=True):
        setattr(holder, attribute, expr)
    conditions = build.substitute((successor.condition for _, successor in exits), carried)
    tests = [list(alternatives(build, condition)) for condition in conditions]
    firsts = [
        _earliest(build, [first_pass(build, t, k) for t in each if not t.opaque]) for each in tests
    ]
    first = _earliest(build, firsts)
    unbounded = build.compare("eq", first, build.constant(NEVER))
    all_tests = [test for each in tests for test in each]
    unrolled = _unroll_factor(shape, [*all_tests, *carried.values()], k)
    default_trips = 1 if _is_remainder(all_tests, k) else max(1, DEFAULT_TRIPS // unrolled)
    last = build.select(unbounded, build.constant(default_trips - 1), first)
    at_end = dict(zip(carried, build.substitute(carried.values(), {k: last}), strict=True))

    successors, undecided = [], build.true
    for (statement, successor), own_first in zip(exits, firsts, strict=True):
        is_first = build.both(build.negate(unbounded), build.compare("eq", own_first, first))
        taken = undecided if successor is exits[-1][1] else build.both(undecided, is_first)
        undecided = build.both(undecided, build.negate(is_first))
        leaves_now = build.both(taken, build.compare("eq", k, last))
        for edge in statement.edges:
            if edge.target is not None and _has_work(body, edge.target):
                edge.condition = build.both(edge.condition, build.negate(leaves_now))
        live = sorted(successor.target.live_in & successor.registers.keys())
        values = build.substitute((successor.registers[name] for name in live), at_end)
        successors.append(Successor(successor.target, taken, dict(zip(live, values, strict=True))))
    trips = build.combine((last, 1), plus=1)
    may_end_early = any(test.opaque for test in all_tests)
    return Loop(function, body, k, trips, unbounded, may_end_early, unrolled), successors


def _earliest(build: Builder, passes: list[Expr]) -> Expr:
    return reduce(lambda a, b: build.apply("min", a, b), passes or [build.constant(NEVER)])


def _has_work(body: Region, node: int) -> bool:
    """False for the bare jump back that compilers put after a loop's test."""
    statement = body.statements[node]
    goes_on = any(edge.target is not None for edge in statement.edges)
    features = {feature for effects in statement.effects for feature in effects.counts}
    accesses = any(effects.accesses or effects.calls for effects in statement.effects)
    return bool(goes_on or statement.loop or accesses or features - {"branch", "instructions"}) or (
        sum(effects.counts.get("instructions", 0) for effects in statement.effects) > 1
    )


def _unroll_factor(shape: NaturalLoop, counters: list[Expr], k: Expr) -> int:
    """How often the float and memory work repeats in the body, if a counter steps by as much."""
    repeats = Counter(
        (instruction.opcode, instruction.location if instruction.location.file else None)
        for block in shape.blocks
        for instruction in block.instructions
        if (opcode := decode(instruction.opcode)).name in ("ld", "st") or opcode.type.kind == "f"
        if instruction_counts(opcode)
    )
    steps = [part.linear_form()[0].get(k, 0) for part in walk(counters, k.free) if part.op == "sum"]
    return math.gcd(*repeats.values(), *steps) if repeats and any(steps) else 1


def _is_remainder(tests: list[Expr], k: Expr) -> bool:
    """Whether the loop runs `n & 3` times or the like, as after an unrolled one."""
    parts = walk(tests, k.free)
    steps = {abs(part.linear_form()[0].get(k, 0)) for part in parts}
    return any(
        # The unrolled loop's own bound may be `n - (n & 3)`, but that loop steps by 4.
        (mask + 1) * abs(arg.linear_form()[0].get(term, 1)) not in steps
        for part in parts
        for arg in part.args
        for term in (*arg.linear_form()[0], *(arg.args if arg.op == "extend" else ()))
        if term.op == "bit_and" and not term.free & k.free
        if (mask := term.args[1].number or 0) in (1, 3, 7, 15)
    )
