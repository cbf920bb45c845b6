"""The arithmetic behind expressions, on NumPy scalars or arrays with one element for each sample.

A value is an int64 whose bits above its type's width are arbitrary, or a truth value. A float is
held as its bits, as in a register. Each function takes the expression's `data`, then its operands.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

Values = Any  # a NumPy scalar where all samples agree, else an array

NEVER = 1 << 48  # the iteration at which a loop that does not end would leave
DATA_RANGE = 1 << 31  # of the stand-ins for loaded values

_RELATIONS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
_FLOAT_FUNCTIONS: dict[str, Callable[..., Values]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "fma": lambda a, b, c: a * b + c,
    "min": np.fmin,
    "max": np.fmax,
    "neg": np.negative,
    "abs": np.abs,
    "rcp": np.reciprocal,
    "sqrt": np.sqrt,
    "lg2": np.log2,
    "ex2": np.exp2,
    "rni": np.rint,
    "rzi": np.trunc,
    "rmi": np.floor,
    "rpi": np.ceil,
    # OpenCL's built-ins, which are no instructions.
    "pow": np.power,
    "exp": np.exp,
    "log": np.log,
    "log10": np.log10,
    "fmod": np.fmod,
    "copysign": np.copysign,
}
FLOAT_OPERATIONS = {name: getattr(call, "nin", 3) for name, call in _FLOAT_FUNCTIONS.items()}


def extend(width: tuple[int, bool], value: Values) -> Values:
    bits, signed = width
    if bits >= 64:
        return value
    return (value << (64 - bits)) >> (64 - bits) if signed else value & ((1 << bits) - 1)


def to_float(bits: int, value: Values) -> Values:
    if bits == 64:
        return np.asarray(value, np.int64).view(np.float64)
    return np.asarray(value).astype(np.int32).view(np.float32).astype(np.float64)


def from_float(bits: int, number: Values) -> Values:
    if bits == 64:
        return np.asarray(number, np.float64).view(np.int64)[()]
    return np.asarray(number, np.float32).view(np.int32).astype(np.int64)[()]


def _sum(form: tuple[tuple[int, ...], int], *terms: Values) -> Values:
    total: Values = np.int64(form[1])
    for factor, term in zip(form[0], terms, strict=True):
        total = total + (term if factor == 1 else term * factor)
    return total


def _unsigned(value: Values) -> Values:
    return np.asarray(value, np.int64).view(np.uint64)


def _divide(signed: bool, a: Values, b: Values) -> Values:
    if signed:
        return np.sign(a) * np.sign(b) * (np.abs(a) // np.abs(b))
    return (_unsigned(a) // _unsigned(b)).astype(np.int64)


def _shift_right(signed: bool, value: Values, count: Values) -> Values:
    if signed:
        return value >> np.minimum(count, 63)
    return (_unsigned(value) >> _unsigned(count)).astype(np.int64)


def _multiply_high(signed: bool, a: Values, b: Values) -> Values:
    """The upper half of a 128-bit product, which compilers use to divide by a constant."""
    half, low_bits = np.uint64(32), np.uint64(0xFFFFFFFF)
    a1, a0, b1, b0 = (part for x in map(_unsigned, (a, b)) for part in (x >> half, x & low_bits))
    middle = a1 * b0 + ((a0 * b0) >> half)
    high = a1 * b1 + (middle >> half) + ((a0 * b1 + (middle & low_bits)) >> half)
    return high.astype(np.int64) - (b * (a < 0) + a * (b < 0) if signed else 0)


def _compare(how: tuple[str, str, int], a: Values, b: Values) -> Values:
    relation, kind, bits = how
    if kind != "f":
        wide_unsigned = kind != "s" and bits == 64
        return _RELATIONS[relation](*(map(_unsigned, (a, b)) if wide_unsigned else (a, b)))
    a, b = to_float(bits, a), to_float(bits, b)
    unordered = np.isnan(a) | np.isnan(b)
    if relation in ("nan", "num"):
        return unordered == (relation == "nan")
    return np.where(unordered, relation.endswith("u"), _RELATIONS[relation[:2]](a, b))[()]


def _float(how: tuple[str, int], *operands: Values) -> Values:
    name, bits = how
    return from_float(bits, _FLOAT_FUNCTIONS[name](*(to_float(bits, x) for x in operands)))


def _convert(bits: tuple[int | None, int | None], value: Values) -> Values:
    """Between floats of the given widths, or integers where the width is None."""
    number = value if bits[0] is None else to_float(bits[0], value)
    if bits[1] is None:
        return np.clip(np.nan_to_num(number), -(2.0**62), 2.0**62).astype(np.int64)
    return from_float(bits[1], number)


def _first_zero(bits: int, start: Values, step: Values) -> Values:
    """The first k at which start + k·step is zero, with wrap-around."""
    step = extend((bits, True), step)
    distance = extend((bits, False), np.where(step < 0, start, -start))
    k = distance // np.abs(step)
    return np.minimum(np.where((k * np.abs(step) == distance) & (k >= 0), k, NEVER), NEVER)


def _first_not_negative(bits: int, start: Values, step: Values) -> Values:
    """The first k at which start + k·step is at least zero, given that start is not."""
    step = extend((bits, True), step)
    return np.minimum(np.where((step > 0) & (start < 0), -(start // step), NEVER), NEVER)


def _select(_: None, condition: Values, a: Values, b: Values) -> Values:
    return np.asarray(np.where(condition, a, b))[()]


def _bit_length(_: None, value: Values) -> Values:
    return np.where(value < 0, 64, np.frexp(value)[1]).astype(np.int64)


def _scramble(_: None, address: Values) -> Values:
    """A stand-in for loaded data: the same for one address, scattered for different ones."""
    mixed = address * 0x2545F4914F6CDD1D
    return (((mixed ^ (mixed >> 29)) * 0x3C79AC492BA7B653) >> 30) & (DATA_RANGE - 1)


OPERATIONS: dict[str, Callable[..., Values]] = {
    "sum": _sum,
    "hold": lambda _, value: value,
    "pass_number": lambda _, value: value,
    "multiply": lambda _, a, b: a * b,
    "multiply_high": _multiply_high,
    "divide": _divide,
    "wrap": lambda _, count, period: np.where(count < 0, count, count % period)[()],
    "extend": extend,
    "shift_left": lambda _, value, count: value << count,
    "shift_right": _shift_right,
    "bit_and": lambda _, a, b: a & b,
    "bit_or": lambda _, a, b: a | b,
    "bit_xor": lambda _, a, b: a ^ b,
    "bit_length": _bit_length,
    "bit_count": lambda _, value: sum((value >> bit) & 1 for bit in range(64)),
    "min": lambda _, a, b: np.minimum(a, b),
    "compare": _compare,
    "and": lambda _, a, b: np.logical_and(a, b),
    "or": lambda _, a, b: np.logical_or(a, b),
    "not": lambda _, a: np.logical_not(a),
    "select": _select,
    "float": _float,
    "convert": _convert,
    "first_zero": _first_zero,
    "first_not_negative": _first_not_negative,
    "load": _scramble,
}
