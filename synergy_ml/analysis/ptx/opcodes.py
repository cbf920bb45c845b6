"""What an opcode's suffixes and an instruction's operands mean."""

import re
import struct
from dataclasses import dataclass
from functools import cached_property, lru_cache

from synergy_ml.analysis.ptx.parser import Instruction

_TYPE = re.compile(r"(u|s|b|f|bf|tf)(8|16|32|64|128)(?:x([24]))?|pred")
_SPACES = ("global", "shared", "local", "const", "param")
_REGISTER = re.compile(r"(?<![\w$%.])[A-Za-z_$%][\w$]*+(?:\.[xyz]\b)?")
_ADDRESS = re.compile(r"\[([^+\-,\]]++)\+?(-?\w++)?")
# Those that may have a register as their first operand, and only read it.
_WITHOUT_RESULT = re.compile(
    r"(bar(rier)?(?!.*\.red)|bra|brx|call|cp|nanosleep|pmevent|setmaxnreg|stackrestore"
    r"|wgmma\.wait_group|tcgen05\.dealloc)\b"
)


@dataclass(frozen=True)
class Type:
    kind: str  # "u", "s", "b", "f" or "pred"
    bits: int
    lanes: int = 1  # of a packed type such as f16x2


@dataclass(frozen=True, eq=False)
class Opcode:
    text: str
    name: str
    suffixes: tuple[str, ...]  # each without what follows its `::`
    types: tuple[Type, ...]
    spaces: tuple[str, ...]
    vector: int

    @cached_property
    def type(self) -> Type:
        return self.types[-1] if self.types else Type("b", 32)

    @cached_property
    def space(self) -> str | None:
        return self.spaces[0] if self.spaces else None

    def writes(self, first_operand: str) -> bool:
        return self._has_result and first_operand[0] not in "[-0123456789"

    @cached_property
    def _has_result(self) -> bool:
        return not _WITHOUT_RESULT.match(self.text)

    @property
    def size_bytes(self) -> int:
        return max(1, self.vector * self.type.lanes * self.type.bits // 8)


@lru_cache(maxsize=4096)
def decode(opcode: str) -> Opcode:
    name, *suffixes = (part.partition("::")[0] for part in opcode.split("."))
    types = [
        Type(match[1][-1], int(match[2]), int(match[3] or 1)) if match[1] else Type("pred", 1)
        for match in map(_TYPE.fullmatch, suffixes)
        if match
    ]
    vectors = [int(suffix[1]) for suffix in suffixes if suffix in ("v2", "v4", "v8")]
    spaces = tuple(suffix for suffix in suffixes if suffix in _SPACES)
    return Opcode(opcode, name, tuple(suffixes), tuple(types), spaces, vectors[0] if vectors else 1)


@lru_cache(maxsize=4096)
def literal(operand: str) -> int | None:
    """An integer's value or a float's bits; None for any other operand."""
    if not operand or operand[0] not in "-0123456789" or len(operand) > 70:
        return None
    try:
        if operand[:2].lower() in ("0f", "0d"):
            return int(operand[2:], 16)
        if "." in operand:
            return int(struct.unpack("q", struct.pack("d", float(operand)))[0])
        digits = operand.removesuffix("U")
        return int(digits, 8 if re.fullmatch(r"-?0\d+", digits) else 0)
    except ValueError:
        return None


def split_address(operand: str) -> tuple[str, int]:
    """`[base+offset]` as its two parts."""
    match = _ADDRESS.match(operand)
    return (match[1], literal(match[2] or "0") or 0) if match else (operand, 0)


def elements(operand: str) -> list[str]:
    """The members of `{a,b}`, `(a,b)` or `a|b`; any other operand alone."""
    if operand[0] in "{(":
        return [item for item in operand[1:-1].split(",") if item]
    return operand.split("|")


def registers(instruction: Instruction) -> tuple[list[str], list[str]]:
    """The names that an instruction reads, and those that it writes."""
    opcode, sources, written = decode(instruction.opcode), instruction.operands, []
    returns_in_registers = opcode.name == "call" and sources and sources[0][0] == "("
    if sources and (opcode.writes(sources[0]) or returns_in_registers):
        written, sources = _REGISTER.findall(sources[0]), sources[1:]
    read = _REGISTER.findall(",".join(sources))
    if instruction.guard:
        read += [instruction.guard.lstrip("!"), *written]
    return read, written
