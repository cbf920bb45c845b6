"""The launch sizes and arguments to count with: those given, and defaults for the rest."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from synergy_ml.analysis.counting.flow import passing, reached
from synergy_ml.analysis.counting.sampling import fractions
from synergy_ml.analysis.counting.scope import VariableScope
from synergy_ml.analysis.ptx.parser import Function
from synergy_ml.analysis.symbolic.expressions import Expr
from synergy_ml.analysis.symbolic.indices import EXTENT_OF
from synergy_ml.analysis.symbolic.operations import Values, from_float
from synergy_ml.analysis.symbolic.program import Region, SymbolicKernel, known_variables
from synergy_ml.core.features import Dim3

DEFAULT_INTEGER = 1024
DEFAULT_FLOAT = 0.5
_DEFAULT_EXPONENT = 8
# By the number of axes that the kernel reads.
_DEFAULT_BLOCK = {1: (256, 1, 1), 2: (16, 16, 1), 3: (8, 8, 4)}
_DEFAULT_THREADS = {1: 1 << 15, 2: 1 << 10, 3: 1 << 7}  # along each axis
_GRID_STRIDES = 64
_TRIAL_THREADS = 256
_MOST_FITTED = 32
_TOLERANCE = 0.005


@dataclass
class Inputs:
    program: SymbolicKernel
    values: dict[Expr, int]  # of every argument and extent
    defaulted: list[Expr]  # those of them that were not given

    def extents(self, name: str) -> Dim3:
        x, y, z = (self.values[self.program.builder.variable(name, axis)] for axis in range(3))
        return x, y, z

    @property
    def threads(self) -> int:
        return math.prod(self.extents("ntid")) * math.prod(self.extents("nctaid"))

    def bindings(self) -> dict[Expr, Values]:
        return {variable: np.int64(value) for variable, value in self.values.items()}


def complete_inputs(
    program: SymbolicKernel,
    arguments: Mapping[Expr, int],
    grid: Dim3 | None,
    block: Dim3 | None,
    kernel: Function,
) -> Inputs:
    """`arguments` holds the bits of those that were given."""
    build = program.builder
    used = {name: _axes_read(program, name) for name in ("tid", "ctaid")}
    axes = 1 + max(used["tid"] | used["ctaid"] | {0})
    sizes = block or _default_block(
        1 + max(used["tid"] | {0}), kernel.declared_sizes.get("maxntid")
    )
    counts = grid or [
        max(1, _DEFAULT_THREADS[axes] // size) if axis in used["ctaid"] else 1
        for axis, size in enumerate(sizes)
    ]
    inputs = Inputs(program, dict(arguments), [])
    for name, extents, given in (("ntid", sizes, block), ("nctaid", counts, grid)):
        variables = [build.variable(name, axis) for axis in range(3)]
        inputs.values.update(zip(variables, extents, strict=True))
        inputs.defaulted += [] if given else variables
    _add_cluster(inputs, kernel)
    exponents = _shift_counts(program)
    for number, (variable, of_type) in enumerate(program.arguments.items()):
        if variable in program.pointers:
            inputs.values.setdefault(variable, (number % 1000 + 1) << 52)
        elif variable not in arguments:
            is_exponent = variable.free & exponents and not of_type.startswith("f")
            default = _default_argument(of_type)
            inputs.values[variable] = min(default, _DEFAULT_EXPONENT) if is_exponent else default
            inputs.defaulted.append(variable)
    _fit_defaults_to_guards(inputs)
    _lengthen_grid_stride_loops(inputs)
    return inputs


def declared_size(kernel: Function, directive: str) -> Dim3 | None:
    if directive not in kernel.declared_sizes:
        return None
    x, y, z, *_ = *kernel.declared_sizes[directive], 1, 1
    return x, y, z


def _add_cluster(inputs: Inputs, kernel: Function) -> None:
    """Unless it is declared, a cluster is as small as the kernel's instructions allow."""
    declared = declared_size(kernel, "reqnctapercluster")
    sizes = declared or (2 if "cta_group::2" in kernel.text else 1, 1, 1)
    variables = [inputs.program.builder.variable("cluster", axis) for axis in range(3)]
    inputs.values.update(zip(variables, sizes, strict=True))
    inputs.defaulted += [] if declared else variables


def _axes_read(program: SymbolicKernel, index: str) -> set[int]:
    return {axis for axis in range(3) if (index, axis) in program.indices_read}


def _default_block(axes: int, most: tuple[int, ...] | None) -> Dim3:
    x, y, z = _DEFAULT_BLOCK[axes]
    return (min(x, math.prod(most)), y, z) if most and axes == 1 else (x, y, z)


def _default_argument(of_type: str) -> int:
    if of_type in ("f32", "f64"):
        return int(from_float(int(of_type[1:]), DEFAULT_FLOAT))
    return 1 if of_type.endswith("8") else DEFAULT_INTEGER


def _shift_counts(program: SymbolicKernel) -> int:
    """The variables that bits are shifted by, which the usual default would shift out."""
    pending = [e.args[1] for e in program.builder if e.op in ("shift_left", "shift_right")]
    free, seen = 0, set()
    while pending:
        if (count := pending.pop()) not in seen and count.free:
            seen.add(count)
            free |= count.free if count.op == "variable" else 0
            if count.op in ("sum", "extend", "select", "bit_and"):  # OpenCL masks each count
                pending += count.args[count.op == "select" :]
    return free


def _compared_with_each_other(inputs: Inputs) -> int:
    """Arguments such as `first` and `end`, between which equal defaults would leave no work."""
    missing = sum(each.free for each in inputs.defaulted if each.data[0] == "argument")
    free = 0
    for test in inputs.program.builder:
        is_order = test.op == "compare" and not test.opaque and not _is_equality(test)
        if is_order and (test.free & missing).bit_count() > 1:
            free |= test.free if all(side.free & missing for side in test.args) else 0
    return free


def _fit_defaults_to_guards(inputs: Inputs) -> None:
    """Real launches cover their data, so move defaults until threads pass guards like `i < n`."""
    build = inputs.program.builder
    guarded = dict.fromkeys(EXTENT_OF, 0)  # the variables that guards compare with each index
    for statement in inputs.program.region.all_statements():
        for condition in [
            *(e.condition for e in statement.edges),
            *(w.condition for w in statement.effects),
        ]:
            free = 0 if _is_equality(condition) else known_variables(condition)
            for index in guarded:
                if any(free & build.variable(index, axis).free for axis in range(3)):
                    guarded[index] |= free
    guarded["tid"] |= _compared_with_each_other(inputs)
    candidates = {
        variable: values
        for variable in reversed(inputs.defaulted)
        if len(values := _candidates(inputs, variable, guarded)) > 1
    }
    for _ in range(2):
        changed = [_fit_one(inputs, *each) for each in list(candidates.items())[:_MOST_FITTED]]
        if not any(changed[1:]):
            break


def _lengthen_grid_stride_loops(inputs: Inputs) -> None:
    """A loop that strides by the whole grid is written for far more elements than threads."""
    build, program = inputs.program.builder, inputs.program
    grid = sum(build.variable("nctaid", axis).free for axis in range(3))
    loops = (each.loop for each in program.region.all_statements() if each.loop)
    bounds = [loop.trips.free for loop in loops if loop.trips.free & grid]
    for variable in inputs.defaulted:
        is_integer = not program.arguments.get(variable, "f").startswith("f")
        if is_integer and inputs.values[variable] > 1 and any(variable.free & b for b in bounds):
            inputs.values[variable] = min(inputs.values[variable] * _GRID_STRIDES, (1 << 31) - 1)


def _candidates(inputs: Inputs, variable: Expr, guarded: Mapping[str, int]) -> list[int]:
    """The values worth trying, the preferred one first."""
    present, (name, *place) = inputs.values[variable], variable.data
    if (
        name == "nctaid"
        and inputs.program.builder.variable("ctaid", *place).free & guarded["ctaid"]
    ):
        return [present >> shift for shift in range(present.bit_length())]
    if name != "argument" or inputs.program.arguments[variable].startswith("f"):
        return []
    if variable.free & guarded["ctaid"]:
        grid = inputs.extents("nctaid")
        along_axes = (
            size * count for size, count in zip(inputs.extents("ntid"), grid, strict=True)
        )
        sizes = sorted({*along_axes, *grid, inputs.threads})
        return [present, *(size for size in sizes if present < size < 1 << 31), 1]
    return [present, 1] if variable.free & guarded["tid"] else []


def _is_equality(condition: Expr) -> bool:
    test = condition.args[0] if condition.op == "not" else condition
    return test.op == "compare" and test.data[0] in ("eq", "ne")


def _fit_one(inputs: Inputs, variable: Expr, candidates: list[int]) -> bool:
    present = inputs.values[variable]
    bindings = inputs.bindings()
    bindings[variable] = np.repeat(np.array(candidates, np.int64), _TRIAL_THREADS)
    build = inputs.program.builder
    for sequence, (index, axis) in enumerate((i, axis) for axis in range(3) for i in EXTENT_OF):
        places = np.tile(fractions(_TRIAL_THREADS, sequence), len(candidates))
        extent = bindings[build.variable(EXTENT_OF[index], axis)]
        bindings[build.variable(index, axis)] = (places * extent).astype(np.int64)
    bindings |= {v: np.int64(0) for name, v in build.variables.items() if name[0] == "iteration"}
    weights = np.ones(len(candidates) * _TRIAL_THREADS)
    scores = _first_pass_work(inputs.program.region, VariableScope(bindings), weights)
    scores = scores.reshape(len(candidates), -1).sum(axis=1)
    inputs.values[variable] = candidates[int(np.argmax(scores >= scores.max() * (1 - _TOLERANCE)))]
    return inputs.values[variable] != present


def _first_pass_work(region: Region, scope: VariableScope, entering: Values) -> Values:
    """The instructions that each sample meets, if every loop makes one pass."""
    total = np.zeros(len(entering))
    for statement, weights in reached(region, scope, entering):
        if statement.loop:
            total += _first_pass_work(statement.loop.body, scope, weights)
        for effects in statement.effects:
            if (part := passing(scope, effects.condition, weights)) is not None:
                total += part * effects.counts.get("instructions", 0)
                total += sum(_first_pass_work(callee, scope, part) for callee in effects.calls)
    return total
