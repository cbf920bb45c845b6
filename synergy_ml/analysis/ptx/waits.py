"""How many times in turn a basic block waits for global memory."""

from collections.abc import Iterable

from synergy_ml.analysis.ptx.opcodes import decode, registers
from synergy_ml.analysis.ptx.parser import Instruction

_LOADS = frozenset({"ld", "ldu", "tex", "tld4", "suld", "atom", "wmma"})
_FENCES = frozenset({"st", "bar", "barrier"})


def memory_waits(instructions: Iterable[Instruction]) -> int:
    """Loads travel together, unless one needs another's value or may not pass a store."""
    ready: dict[str, int] = {}  # the waits after which each register has its value
    fence = issued = longest = 0
    for instruction in instructions:
        opcode = decode(instruction.opcode)
        is_global = opcode.space in (None, "global")
        is_load = is_global and opcode.name in _LOADS and "[" in "".join(instruction.operands[1:])
        if not (ready or is_load):
            continue
        read, written = registers(instruction)
        waits = max((ready.get(name, 0) for name in read), default=0)
        if is_load:
            waits = 1 + max(waits, 0 if "nc" in opcode.suffixes else fence)
            issued = max(issued, waits)
            # An atomic whose result is never read is not waited for.
            longest = max(longest, waits - (opcode.name == "atom"))
        elif is_global and opcode.name in _FENCES:
            fence = max(fence, waits if opcode.name == "st" else issued)
        longest = longest if is_load else max(longest, waits)
        ready |= dict.fromkeys(written, waits)
    return longest
