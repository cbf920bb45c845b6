"""The shapes and element types of matrix instructions, as the PTX ISA defines them."""

import re

from synergy_ml.analysis.ptx.opcodes import Opcode

_WARP_THREADS = 32
_SHAPE = re.compile(r"m(\d{1,4})n(\d{1,4})k(\d{1,4})")
# Each element type's bits, and the type at whose rate it is multiplied. Only the kinds `mxf4` and
# `mxf4nvf4` pack floats of under 8 bits, and so gain by them.
_ELEMENTS = {
    "f64": (64, "fp64"),
    "f32": (32, "tf32"),
    "tf32": (32, "tf32"),
    "s32": (32, "int8"),
    **dict.fromkeys(("f16", "bf16"), (16, "f16")),
    **dict.fromkeys(("e4m3", "e5m2", "e3m2", "e2m3", "e2m1"), (8, "fp8")),
    **dict.fromkeys(("s8", "u8"), (8, "int8")),
    **dict.fromkeys(("s4", "u4"), (4, "int4")),
    "b1": (1, "int1"),
}
# The type and the K of a dense `tcgen05.mma`. A sparse one has twice that, and skips half.
_KINDS = {
    "f16": ("f16", 16),
    "tf32": ("tf32", 8),
    "i8": ("int8", 32),
    **dict.fromkeys(("f8f6f4", "mxf8f6f4"), ("fp8", 32)),
    **dict.fromkeys(("mxf4", "mxf4nvf4"), ("fp4", 64)),
}


def _shape(opcode: Opcode) -> tuple[int, int, int] | None:
    match = _SHAPE.search(opcode.text)
    return (int(match[1]), int(match[2]), int(match[3])) if match else None


def product_flop(opcode: Opcode) -> tuple[str, float] | None:
    """The type and one thread's operations of `mma`, `wmma.mma` or `wgmma.mma_async`."""
    if not (shape := _shape(opcode)):
        return None
    # The result's type comes first. `wmma.mma` of halves names no operand's type.
    elements = [suffix for suffix in opcode.suffixes if suffix in _ELEMENTS]
    of_type = "fp4" if "kind::mxf4" in opcode.text else "f16"
    if len(elements) > 2 and of_type != "fp4":
        _, of_type = _ELEMENTS[elements[1]]
    m, n, k = shape
    flop = 2 * m * n * k / (4 * _WARP_THREADS if opcode.name == "wgmma" else _WARP_THREADS)
    if shape == (8, 8, 4) and of_type == "f16":
        flop *= 4  # each quarter of the warp makes a product of its own
    return of_type, flop / 2 if "sp" in opcode.suffixes else flop  # the zeros are skipped


def type_and_depth(opcode: Opcode) -> tuple[str, int] | None:
    """Of `tcgen05.mma`, whose M and N are in an operand."""
    kind = re.search(r"kind::(\w+)", opcode.text)
    return _KINDS.get(kind[1]) if kind and opcode.name == "tcgen05" else None


def fragment_bytes(opcode: Opcode) -> int:
    """One thread's share of the matrix that `wmma.load` or `wmma.store` moves."""
    m, n, k = _shape(opcode) or (16, 16, 16)
    values = m * k if "a" in opcode.suffixes else n * k if "b" in opcode.suffixes else m * n
    return max(1, values * _fragment_bits(opcode) // 8 // _WARP_THREADS)


def fragment_row(opcode: Opcode) -> tuple[int, int]:
    """The bytes of that matrix that lie together in memory, and the whole bytes of one element."""
    m, n, k = _shape(opcode) or (16, 16, 16)
    sides = (m, k) if "a" in opcode.suffixes else (k, n) if "b" in opcode.suffixes else (m, n)
    bits = _fragment_bits(opcode)
    return sides["col" not in opcode.suffixes] * bits // 8, bits // 8


def _fragment_bits(opcode: Opcode) -> int:
    return next((_ELEMENTS[suffix][0] for suffix in opcode.suffixes if suffix in _ELEMENTS), 32)
