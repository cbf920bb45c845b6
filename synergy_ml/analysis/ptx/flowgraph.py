"""A function's basic blocks, dominators, loops and live registers."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import pairwise

from synergy_ml.analysis.limits import LIVE_REGISTERS, NESTING_DEPTH, LimitError
from synergy_ml.analysis.ptx.opcodes import decode, registers
from synergy_ml.analysis.ptx.parser import Body, Instruction

_ENDS_BLOCK = frozenset({"bra", "brx", "ret", "exit", "trap"})
_NEARBY_BLOCKS = 8


@dataclass(eq=False)
class Block:
    instructions: list[Instruction]
    jump: Instruction | None = None  # the last instruction, if it transfers control
    # The jump's targets in its own order, then the next block if control can fall through.
    successors: list["Block"] = field(default_factory=list)
    predecessors: list["Block"] = field(default_factory=list)
    order: int = -1  # in reverse postorder
    loop: "NaturalLoop | None" = None  # the innermost one that holds it
    live_in: set[str] = field(default_factory=set)
    written: set[str] = field(default_factory=set)
    # Registers that keep their value from its end to their last use, and count as live no further.
    final: list[str] = field(default_factory=list)


@dataclass(eq=False)
class NaturalLoop:
    header: Block
    latches: list[Block]
    blocks: set[Block]
    # Its own blocks and the headers of the loops directly within it, in order.
    nodes: list[Block] = field(default_factory=list)


def common_dominator(nodes: Iterable[int], dominator: Mapping[int, int]) -> int:
    """The nearest node that dominates all. A node's number exceeds its dominator's."""
    found, *others = sorted(nodes, reverse=True)
    for other in others:
        while found != other:
            if found > other:
                found = dominator[found]
            else:
                other = dominator[other]
    return found


class FlowGraph:
    def __init__(self, body: Body) -> None:
        self.exit = Block([])
        self.blocks = _in_reverse_postorder(_split(body, self.exit))
        self.nodes: list[Block] = []  # as in NaturalLoop, for the code outside all loops
        self.irreducible: list[Block] = []  # blocks that jump back into the middle of a cycle
        self._dominates = self._dominance()
        self._find_loops()
        self._find_live_registers()

    def _dominance(self) -> Callable[[int, int], bool]:
        """Leaving out the edges that go back is exact for reducible graphs, and takes one pass."""
        dominator: dict[int, int] = {}
        for block in self.blocks[1:]:
            earlier = (other.order for other in block.predecessors if other.order < block.order)
            dominator[block.order] = common_dominator(earlier, dominator)

        # In a preorder of the tree, the nodes that one dominates come right after it.
        sizes, starts, used = [1] * len(self.blocks), [0], [1] * len(self.blocks)
        for node, above in reversed(dominator.items()):
            sizes[above] += sizes[node]
        for node, above in dominator.items():
            starts.append(starts[above] + used[above])
            used[above] += sizes[node]

        def dominates(upper: int, lower: int) -> bool:
            return 0 <= starts[lower] - starts[upper] < sizes[upper]

        return dominates

    def _find_loops(self) -> None:
        depth: dict[NaturalLoop | None, int] = {None: 0}
        for header in self.blocks:
            outer = header.loop
            (outer.nodes if outer else self.nodes).append(header)
            latches: list[Block] = []
            for block in header.predecessors:
                if block.order >= header.order:
                    is_latch = self._dominates(header.order, block.order)
                    (latches if is_latch else self.irreducible).append(block)
            if not latches:
                continue
            loop = NaturalLoop(header, latches, _loop_blocks(header, latches), [header])
            depth[loop] = depth[outer] + 1
            if depth[loop] > NESTING_DEPTH:
                raise LimitError(f"loops are nested more than {NESTING_DEPTH} deep")
            for block in loop.blocks:
                block.loop = loop

    def _find_uses(self) -> tuple[dict[str, list[Block]], dict[str, Block]]:
        """By register: the blocks that read it before any write, and the last that writes it."""
        readers: dict[str, list[Block]] = defaultdict(list)
        last_writer: dict[str, Block] = {}
        for block in self.blocks:
            for instruction in [*block.instructions, *filter(None, [block.jump])]:
                read, written = registers(instruction)
                for name in read:
                    if name not in block.written and name not in block.live_in:
                        block.live_in.add(name)
                        readers[name].append(block)
                block.written.update(written)
            last_writer |= dict.fromkeys(block.written, block)
        return readers, last_writer

    def _find_live_registers(self) -> None:
        readers, last_writer = self._find_uses()
        entries = 0
        # Special registers and variables' names are never written, so they need no tracking.
        for name in readers.keys() & last_writer.keys():
            pending = readers[name]
            if home := self._final_in(last_writer[name], pending):
                for block in pending:
                    block.live_in.remove(name)
                home.final.append(name)
                if name in home.written:
                    continue
                home.live_in.add(name)
                pending = [home]
            while pending:
                for block in pending.pop().predecessors:
                    if name not in block.written and name not in block.live_in:
                        block.live_in.add(name)
                        pending.append(block)
                        entries += 1
            if entries > LIVE_REGISTERS:
                raise LimitError(f"its blocks hold over {LIVE_REGISTERS:,} live registers in all")

    def _final_in(self, last_writer: Block, readers: list[Block]) -> Block | None:
        """A block between all writes and all reads, if that saves carrying the register far."""
        start = last_writer.order
        if readers[-1].order < start + _NEARBY_BLOCKS or readers[0].order <= start:
            return None
        for block in self.blocks[start : start + _NEARBY_BLOCKS]:
            # Leaving a loop changes the form of the values that it computed.
            in_loop = block.loop is None or block.loop.blocks.issuperset(readers)
            if in_loop and all(self._dominates(block.order, each.order) for each in readers):
                return block
        return None


def _split(body: Body, exit_block: Block) -> Block:
    """Cut the instructions into linked blocks, and return the first."""
    instructions = body.instructions
    starts = {0}
    for index, instruction in enumerate(instructions):
        name = decode(instruction.opcode).name
        if name in _ENDS_BLOCK:
            starts.add(index + 1)
        if name in ("bra", "brx"):
            starts.update(body.labels[key] for key in instruction.operands[name == "brx" :])
    bounds = sorted(starts | {len(instructions)})
    spans = list(pairwise(bounds))
    block_at = {start: Block(instructions[start:end]) for start, end in spans}
    block_at[len(instructions)] = exit_block
    for start, end in spans:
        block = block_at[start]
        name = decode(block.instructions[-1].opcode).name
        if name in _ENDS_BLOCK:
            block.jump = block.instructions.pop()
            keys = block.jump.operands[name == "brx" :] if name in ("bra", "brx") else ()
            block.successors = [block_at[body.labels[key]] for key in keys] or [exit_block]
        if block.jump is None or block.jump.guard:
            block.successors.append(block_at[end])
    # An empty first block gives a loop at the very start a way in.
    return Block([], successors=[block_at[0]])


def _in_reverse_postorder(entry: Block) -> list[Block]:
    finished, seen, path = [], {entry}, [(entry, iter(entry.successors))]
    while path:
        block, successors = path[-1]
        if following := next((other for other in successors if other not in seen), None):
            seen.add(following)
            path.append((following, iter(following.successors)))
        else:
            finished.append(block)
            path.pop()
    finished.reverse()
    for order, block in enumerate(finished):
        block.order = order
        for successor in dict.fromkeys(block.successors):
            successor.predecessors.append(block)
    return finished


def _loop_blocks(header: Block, latches: list[Block]) -> set[Block]:
    blocks, pending = {header}, list(latches)
    while pending:
        block = pending.pop()
        if block not in blocks and block.order > header.order and block.loop is header.loop:
            blocks.add(block)
            pending.extend(block.predecessors)
    return blocks
