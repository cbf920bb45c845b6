"""The memory accesses that a PTX instruction makes."""

import re
from collections.abc import Callable

from synergy_ml.analysis.ptx.matrices import fragment_bytes, fragment_row
from synergy_ml.analysis.ptx.opcodes import Opcode, elements
from synergy_ml.analysis.ptx.parser import Instruction
from synergy_ml.analysis.symbolic import indices
from synergy_ml.analysis.symbolic.expressions import Builder, Expr
from synergy_ml.analysis.symbolic.program import Access, Effects, Unknown

# Whether each reads and writes.
_PLAIN = {
    "ld": (True, False),
    "ldu": (True, False),
    "st": (False, True),
    "atom": (True, True),
    "red": (True, True),
}
_IMAGE = {
    "tex": (True, False),
    "tld4": (True, False),
    "suld": (True, False),
    "sust": (False, True),
    "sured": (True, True),
}
_UNKNOWN_COPY_BYTES = 16


def add_accesses(
    build: Builder,
    opcode: Opcode,
    instruction: Instruction,
    read: Callable[[str], Expr],
    is_used: Callable[[str], bool],
    effects: Effects,
) -> None:
    """`read` gives the value of an operand, or the address of one in brackets."""
    places = [operand for operand in instruction.operands if operand[0] == "["]
    if not places:
        return

    def add(address: Expr, space: str | None, size_bytes: int, reads: bool, writes: bool) -> None:
        effects.accesses.append(
            Access(address, space, size_bytes, reads, writes, instruction.location)
        )

    address = read(places[0])
    if opcode.name in _PLAIN:
        add(address, opcode.space, opcode.size_bytes, *_PLAIN[opcode.name])
    elif opcode.name in _IMAGE:
        index, size_bytes = _texel(build, opcode, instruction, read, is_used)
        texel = build.combine((address, 1), (index, size_bytes))
        add(texel, "global", size_bytes, *_IMAGE[opcode.name])
    elif opcode.name in ("ldmatrix", "stmatrix"):
        loads = opcode.name == "ldmatrix"
        add(address, "shared", 4 * len(elements(instruction.operands[not loads])), loads, not loads)
    elif opcode.name == "wmma":
        loads, size_bytes = "load" in opcode.suffixes, fragment_bytes(opcode)
        own_part = build.add(address, _fragment_offset(build, opcode, instruction, read))
        add(own_part, opcode.space, size_bytes, loads, not loads)
    elif opcode.name == "cp" and len(opcode.spaces) == 2 and len(places) >= 2:
        size_bytes = _copy_bytes(instruction, read, effects)
        add(address, opcode.spaces[0], size_bytes, False, True)
        add(read(places[1]), opcode.spaces[1], size_bytes, True, False)


def _fragment_offset(
    build: Builder, opcode: Opcode, instruction: Instruction, read: Callable[[str], Expr]
) -> Expr:
    """Of a thread's share of a matrix, whose rows lie the last operand's elements apart."""
    lane, size_bytes = indices.lane(build), fragment_bytes(opcode)
    row_bytes, element_bytes = fragment_row(opcode)
    if len(instruction.operands) < 3 or not element_bytes or row_bytes < size_bytes:
        return build.combine((lane, size_bytes))
    shift = (row_bytes // size_bytes).bit_length() - 1
    row = build.shift_right(lane, build.constant(shift), 32, False)
    start = build.multiply(row, build.extend(read(instruction.operands[2]), 32, False))
    return build.combine((start, element_bytes), (lane, size_bytes), (row, -row_bytes))


def _texel(
    build: Builder,
    opcode: Opcode,
    instruction: Instruction,
    read: Callable[[str], Expr],
    is_used: Callable[[str], bool],
) -> tuple[Expr, int]:
    """Its index and size. In an image, each thread is taken to have a texel of its own."""
    index = re.search(r"\[[^,]*,\{?([^,{}\]]+)", ",".join(instruction.operands))
    if index and opcode.name == "tex" and "1d" in opcode.suffixes and opcode.type.kind == "s":
        # The host sets the format, so it is guessed from the words that the kernel goes on to use.
        words = elements(instruction.operands[0])[:4]
        last = max((at for at, name in enumerate(words) if is_used(name)), default=0)
        return build.extend(read(index[1]), 32, True), 4 << last.bit_length()
    return indices.thread_number(build), 4 if opcode.name in ("tex", "tld4") else opcode.size_bytes


def _copy_bytes(instruction: Instruction, read: Callable[[str], Expr], effects: Effects) -> int:
    size = instruction.operands[2] if len(instruction.operands) > 2 else "["
    size_bytes = read(size).number if size[0] != "[" else None
    if size_bytes is not None and 0 < size_bytes < 1 << 24:
        return size_bytes
    message = f"the size of a bulk copy is not in the PTX; taken as {_UNKNOWN_COPY_BYTES} bytes"
    effects.unknowns.append(Unknown("copy_size", message, instruction.location))
    return _UNKNOWN_COPY_BYTES
