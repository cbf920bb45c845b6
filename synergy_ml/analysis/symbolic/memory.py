"""The memory accesses that a PTX instruction makes."""

import re
from collections.abc import Callable

from synergy_ml.analysis.ptx.matrices import fragment_bytes, fragment_row
from synergy_ml.analysis.ptx.opcodes import Opcode, elements
from synergy_ml.analysis.ptx.parser import Instruction
from synergy_ml.analysis.symbolic import indices
from synergy_ml.analysis.symbolic.expressions import Builder, Expr
from synergy_ml.analysis.symbolic.program import Access, Effects, ExpectedBytes, Operand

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
UNKNOWN_COPY_BYTES = 1 << 12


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
    if "bulk" in opcode.suffixes or opcode.name == "cp":
        _add_copy(build, opcode, instruction, read, effects)
    elif opcode.name in _PLAIN:
        add(address, opcode.space, opcode.size_bytes, *_PLAIN[opcode.name])
    elif opcode.name == "multimem":  # this device's part of an access to several
        reads = "st" not in opcode.suffixes
        add(address, "global", opcode.size_bytes, reads, "ld_reduce" not in opcode.suffixes)
    elif opcode.name == "mbarrier" and "expect_tx" in opcode.suffixes:
        effects.operands.append(ExpectedBytes(_word(build, read(instruction.operands[-1]))))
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


def _word(build: Builder, value: Expr) -> Expr:
    return build.extend(value, 32, False)


def _add_copy(
    build: Builder,
    opcode: Opcode,
    instruction: Instruction,
    read: Callable[[str], Expr],
    effects: Effects,
) -> None:
    """`cp.async` in all its forms, and `st.bulk`, which fills shared memory."""
    operands, at = instruction.operands, instruction.location
    spaces = ("shared",) if opcode.name == "st" else opcode.spaces
    if len(spaces) != 2 - (opcode.name == "st") or len(operands) < 2:  # as a prefetch
        return
    is_announced, updates = "mbarrier" in opcode.suffixes, "reduce" in opcode.suffixes
    if "tensor" in opcode.suffixes:
        loads = spaces[0] == "shared"
        tensor_map, *coordinates = re.split(r"[,{}]+", operands[loads].strip("[]{}"))
        signed = (build.extend(read(each), 32, True) for each in coordinates if each)
        tile = build.apply("tile", read(f"[{tensor_map}]"), *signed)
        effects.accesses.append(
            Access(tile, "global", 0, loads or updates, not loads, at, None, is_announced)
        )
        return
    size, *others = [each for each in operands if each[0] != "["] or ["0"]
    whole = _word(build, read(size))
    is_known = whole.number in range(1, 1 << 24)
    for side, (space, operand) in enumerate(zip(spaces, operands, strict=False)):
        size_bytes = whole.data if is_known else UNKNOWN_COPY_BYTES
        access = Access(read(operand), space, size_bytes, side == 1 or updates, side == 0, at)
        access.is_announced = is_announced and side == 0
        if "bulk" in opcode.suffixes:
            access.size = None if is_known else Operand(whole)
        elif side == 1 and len(others) > ("cache_hint" in opcode.text):
            # A masked copy reads less, or nothing, and fills the rest with zeros.
            mask = read(others[0])
            is_predicate = others[0].lstrip("!%").startswith("p")
            part = build.select(mask, build.false, whole) if is_predicate else _word(build, mask)
            access.size = Operand(part)
        effects.accesses.append(access)
        effects.operands += [access.size] if access.size else []
