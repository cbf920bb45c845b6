"""The outcomes of instructions by which threads and blocks agree, which no data decides."""

from synergy_ml.analysis.ptx.opcodes import Opcode
from synergy_ml.analysis.symbolic import indices
from synergy_ml.analysis.symbolic.expressions import Builder, Expr

INSTRUCTIONS = ("elect", "mbarrier", "clusterlaunchcontrol")


def results(build: Builder, opcode: Opcode, last_operand: Expr) -> list[Expr]:
    """One value for each destination that can be followed."""
    if opcode.name == "elect":
        mask = last_operand.number or 1
        leader = build.constant((mask & -mask).bit_length() - 1)
        return [leader, build.compare("eq", indices.lane(build), leader)]
    if "try_wait" in opcode.suffixes or "test_wait" in opcode.suffixes:
        return [build.true]  # waiting is not work, so a wait succeeds at once
    # A block may take over blocks that have not begun. If none does, the work is the same.
    return [build.false] if "is_canceled" in opcode.suffixes else []
