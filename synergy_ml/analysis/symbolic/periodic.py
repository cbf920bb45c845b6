"""Closed forms for a counter that wraps, and for what changes only when it does.

Compilers flatten a nest into one loop in this way, and pipelines number their stages so.
"""

from typing import NamedTuple

from synergy_ml.analysis.symbolic.expressions import Builder, Expr, walk
from synergy_ml.analysis.symbolic.operations import NEVER

_MOST_PARTS = 200


class _Equality(NamedTuple):
    """`test` has the value `then` exactly when its one moving part equals `value`."""

    test: Expr
    then: bool
    moving: Expr
    value: Expr


def periodic_form(
    build: Builder, k: Expr, variable: Expr, first: Expr, update: Expr
) -> Expr | None:
    """The variable at the start of pass `k`, if one test for equality decides its update."""
    moving = variable.free | k.free
    parts = [] if update.opaque or first.opaque else walk([update], moving)[:_MOST_PARTS]
    for equality in filter(None, (_equality(build, part, moving) for part in parts)):
        special, usual = (
            build.replace(update, equality.test, build.constant(equality.then == holds))
            for holds in (True, False)
        )
        step = build.subtract(usual, variable)
        if step.free & moving:
            continue
        if equality.moving is variable and step is build.true and not special.free & moving:
            return _wrapping(build, k, first, special, equality.value)
        if equality.moving.op == "wrap":
            return _with_period(build, k, variable, first, step, special, equality)
    return None


def _equality(build: Builder, test: Expr, moving: int) -> _Equality | None:
    if test.op != "compare" or test.data[0] not in ("eq", "ne") or test.data[1] == "f":
        return None
    a, b = (
        side.args[0] if side.op == "extend" and side.free & moving else side for side in test.args
    )
    difference = build.subtract(a, b)
    terms = [each for each in difference.linear_form()[0].items() if each[0].free & moving]
    if len(terms) != 1 or abs(terms[0][1]) != 1:
        return None
    part, sign = terms[0]
    value = build.extend(build.combine((part, 1), (difference, -sign)), test.data[2], True)
    return _Equality(test, test.data[0] == "eq", part, value)


def _wrapping(build: Builder, k: Expr, first: Expr, restart: Expr, last: Expr) -> Expr:
    """It counts up to `last`, and goes on from `restart`."""
    lead = build.extend(build.subtract(first, restart), 32, True)
    period = build.combine((last, 1), (restart, -1), plus=1)
    is_reached = build.compare("gt", period, lead)
    period = build.select(is_reached, period, build.constant(NEVER))
    return build.add(restart, build.apply("wrap", build.add(k, lead), period))


def _with_period(
    build: Builder, k: Expr, variable: Expr, first: Expr, step: Expr, special: Expr, when: _Equality
) -> Expr | None:
    """It moves by `step`, but is updated by `special` once in each period of a counter."""
    count, period = when.moving.args
    lead = build.subtract(count, k)
    if (lead.free | period.free) & (k.free | variable.free):
        return None
    ahead = build.subtract(when.value, lead)
    earliest = build.select(
        build.compare("lt", ahead, build.false), build.add(ahead, period), ahead
    )
    in_range = build.compare("lt", when.value, period, "u")
    earliest = build.select(in_range, earliest, build.constant(NEVER))
    since = build.combine((k, 1), (earliest, -1), plus=-1)  # passes after the earliest one
    has_come = build.compare("ge", since, build.false)
    undisturbed = build.add(first, build.multiply(k, step))
    extra = build.combine((special, 1), (variable, -1), (step, -1))
    if not extra.free & (variable.free | k.free):
        times = build.combine((build.apply("divide", since, period, data=True), 1), plus=1)
        return build.add(
            undisturbed, build.multiply(build.select(has_come, times, build.false), extra)
        )
    if special.free & variable.free:
        return None
    after_latest = build.apply("wrap", since, period)
    (latest,) = build.substitute([special], {k: build.combine((k, 1), (after_latest, -1), plus=-1)})
    return build.select(
        has_come, build.add(latest, build.multiply(after_latest, step)), undisturbed
    )
