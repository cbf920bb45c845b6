"""Closed forms for the values that a loop carries, and for the pass in which it ends."""

from collections.abc import Iterator, Mapping

from synergy_ml.analysis.symbolic.expressions import Builder, Expr, walk
from synergy_ml.analysis.symbolic.operations import NEVER
from synergy_ml.analysis.symbolic.periodic import periodic_form

_LARGEST_STEPPED = 200  # expressions in a recurrence that is run step by step
_DEEPEST = 24
_OPPOSITE = {"eq": "ne", "ne": "eq", "lt": "ge", "ge": "lt", "le": "gt", "gt": "le"}


def solve_carried(
    build: Builder, k: Expr, initial: Mapping[Expr, Expr], following: Mapping[Expr, Expr]
) -> dict[Expr, Expr]:
    """Each variable's value at the start of pass `k`, from its first value and its update."""
    solved: dict[Expr, Expr] = {}
    pending = dict(following)
    while pending:
        unsolved = sum(variable.free for variable in pending)
        found = {}
        for variable, update in pending.items():
            if not update.free & unsolved & ~variable.free:
                form = _closed_form(build, k, variable, initial[variable], update)
                if form is not None:
                    found[variable] = form
        # What has no closed form is run step by step, unless data flows into it.
        found = found or {
            variable: build.data
            for variable, update in pending.items()
            if update.opaque or initial[variable].opaque
        }
        if not found:
            return solved | {v: _stepped(build, k, v, initial, pending) for v in pending}
        solved |= found
        rest = [variable for variable in pending if variable not in found]
        updates = [pending[variable] for variable in rest]
        for variable, form in found.items():
            if any(term.op == "wrap" for term in form.linear_form()[0]):
                # Others may test the counter after its update, which is then as plain as before.
                advanced = _at(build, form, k, build.combine((k, 1), plus=1))
                updates = [build.replace(each, pending[variable], advanced) for each in updates]
        pending = dict(zip(rest, build.substitute(updates, found), strict=True))
    return solved


def _at(build: Builder, expr: Expr, k: Expr, value: Expr) -> Expr:
    return build.substitute([expr], {k: value})[0]


def _closed_form(build: Builder, k: Expr, variable: Expr, first: Expr, update: Expr) -> Expr | None:
    if not update.free & variable.free:  # it only remembers the pass before
        before = _at(build, update, k, build.combine((k, 1), plus=-1))
        if _at(build, before, k, build.false) is first:
            return before
        return build.select(build.compare("eq", k, build.false), first, before)
    if update.op == "float" and update.data[0] in ("add", "sub"):
        return _float_progression(build, k, variable, first, update)
    step = build.subtract(_without_extension(build, update, variable), variable)
    if step.free & variable.free or build.data in step.linear_form()[0] or not _is_linear(step, k):
        return periodic_form(build, k, variable, first, update)
    # A step that grows linearly, as in a packed triangle, sums to a square.
    first_step = _at(build, step, k, build.false)
    growth = build.subtract(_at(build, step, k, build.true), first_step)
    pairs = build.shift_right(
        build.multiply(k, build.combine((k, 1), plus=-1)), build.true, 64, True
    )
    return build.add(first, build.add(build.multiply(k, first_step), build.multiply(pairs, growth)))


def _float_progression(
    build: Builder, k: Expr, variable: Expr, first: Expr, update: Expr
) -> Expr | None:
    name, bits = update.data
    start, step = update.args[::-1] if name == "add" and update.args[1] is variable else update.args
    if start is not variable or step.free & (variable.free | k.free):
        return None
    if name == "sub":
        step = build.apply("float", step, data=("neg", bits))
    return build.apply(
        "float", build.apply("convert", k, data=(None, bits)), step, first, data=("fma", bits)
    )


def _without_extension(build: Builder, expr: Expr, variable: Expr, depth: int = 4) -> Expr:
    """A counter that is narrowed and widened in each pass is taken not to overflow."""
    terms, constant = expr.linear_form()
    parts = []
    for term, factor in terms.items():
        if depth and term.op == "extend" and term.data[0] >= 16 and term.free & variable.free:
            term = _without_extension(build, term.args[0], variable, depth - 1)
        parts.append((term, factor))
    return build.combine(*parts, plus=constant)


def _stepped(
    build: Builder,
    k: Expr,
    variable: Expr,
    initial: Mapping[Expr, Expr],
    updates: Mapping[Expr, Expr],
) -> Expr:
    group = [variable]
    for member in group:
        group += [v for v in updates if updates[member].free & v.free and v not in group]
    bodies = [updates[member] for member in group]
    parts = walk(bodies, k.free | sum(member.free for member in group))
    # Iterated float arithmetic, as in a fractal or a solver, is as good as data.
    is_numerical = sum(part.op == "float" for part in parts) > 1
    if is_numerical or not _is_cheap(parts):
        return build.data
    history = build.binder("history", (k, *group), *(initial[member] for member in group), *bodies)
    return build.apply("recall", history, k)


def _is_cheap(parts: list[Expr]) -> bool:
    """Whether they can be evaluated pass by pass. Doing so within each other would never end."""
    return len(parts) <= _LARGEST_STEPPED and not any(p.op in ("search", "history") for p in parts)


def _is_linear(expr: Expr, k: Expr) -> bool:
    for part in walk([expr], k.free):
        moving = [arg for arg in part.args if arg.free & k.free]
        # LLVM writes `or` for adding a small constant to a value whose low bits are clear.
        is_offset = part.op == "bit_or" and part.args[1].number in range(256)
        is_scaling = part.op == "multiply" and len(moving) == 1
        if not (part.op in ("variable", "sum", "hold", "extend") or is_offset or is_scaling):
            return False
    return True


def alternatives(build: Builder, condition: Expr, depth: int = _DEEPEST) -> Iterator[Expr]:
    """Conditions of which at least one holds exactly when `condition` does."""
    is_negated = condition.op == "not"
    inner = condition.args[0] if is_negated else condition
    if depth and inner.op == ("and" if is_negated else "or"):
        for arg in inner.args:
            yield from alternatives(build, build.negate(arg) if is_negated else arg, depth // 2)
    elif is_negated and inner.op == "compare" and inner.data[1] != "f":
        yield build.apply("compare", *inner.args, data=(_OPPOSITE[inner.data[0]], *inner.data[1:]))
    else:
        yield condition


def first_pass(build: Builder, condition: Expr, k: Expr) -> Expr:
    """The first `k` at which a condition that reads no data holds, or NEVER."""
    return build.apply("pass_number", _first_pass(build, condition, k))


def _first_pass(build: Builder, condition: Expr, k: Expr) -> Expr:
    never = build.constant(NEVER)
    if not condition.free & k.free:
        return build.select(condition, build.false, never)
    is_integer_test = condition.op == "compare" and condition.data[1] != "f"
    if not is_integer_test or not all(_is_linear(side, k) for side in condition.args):
        is_cheap = _is_cheap(walk([condition], k.free))
        return build.binder("search", (k,), condition) if is_cheap else never
    relation, kind, bits = condition.data
    rising, falling = condition.args[::-1] if relation in ("lt", "le") else condition.args
    gap = build.combine((rising, 1), (falling, -1), plus=-(relation in ("lt", "gt")))
    start, step = _start_and_step(build, gap, k)
    if relation == "eq":
        return build.apply("first_zero", start, step, data=bits)
    if relation == "ne":
        later = build.select(_at(build, condition, k, build.true), build.true, never)
    else:
        later = build.apply("first_not_negative", start, step, data=bits)
    if relation != "ne" and kind != "s" and rising.free & k.free:
        # An unsigned counter that passes below zero becomes the greater side.
        below_zero = _start_and_step(build, build.combine((rising, -1), plus=-1), k)
        wraps = build.apply("first_not_negative", *below_zero, data=bits)
        later = build.apply("min", later, wraps)
    return build.select(_at(build, condition, k, build.false), build.false, later)


def _start_and_step(build: Builder, expr: Expr, k: Expr) -> tuple[Expr, Expr]:
    start = _at(build, expr, k, build.false)
    return start, build.subtract(_at(build, expr, k, build.true), start)
