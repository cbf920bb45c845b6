"""The work of a `tcgen05.mma`, whose shape is in the bits of an operand and not in its opcode."""

import numpy as np

from synergy_ml.analysis.counting.assumptions import AssumptionLog
from synergy_ml.analysis.counting.scope import VariableScope
from synergy_ml.analysis.symbolic.expressions import Builder
from synergy_ml.analysis.symbolic.operations import Values
from synergy_ml.analysis.symbolic.program import Descriptor

_DEFAULT_M = _DEFAULT_N = 128


def described_flop(
    build: Builder,
    descriptor: Descriptor,
    scope: VariableScope,
    weights: Values,
    assumed: AssumptionLog,
) -> float:
    assumed.note_operand(descriptor.value, descriptor.location)
    # Data may fill the other bits, as those that say where the scale factors are.
    fillings = (scope.value(build.with_data(descriptor.value, number)) for number in (0, -1))
    elements, otherwise = map(_result_elements, fillings)
    is_open = (elements != otherwise) | (elements == 0)
    if (weights * is_open).any():
        shape = f"{_DEFAULT_M} x {_DEFAULT_N} x {descriptor.depth}"
        message = f"the shape of a matrix product is not in the PTX; taken as {shape}"
        assumed.note("tensor_shape", message, descriptor.location)
    elements = np.where(is_open, _DEFAULT_M * _DEFAULT_N, elements)
    return 2 * descriptor.depth * float((weights * elements).sum())


def _result_elements(bits: Values) -> Values:
    """M × N, or 0 for a shape that does not exist."""
    m, n = (bits >> 24 & 0x1F) << 4, (bits >> 17 & 0x3F) << 3
    return m * n * ((m >= 32) & (m <= 256) & (n <= 256))
