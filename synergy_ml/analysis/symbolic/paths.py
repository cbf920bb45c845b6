"""Under which condition a node of an acyclic region is reached, and with which register values."""

from collections.abc import Set
from dataclasses import dataclass
from fractions import Fraction
from functools import reduce

from synergy_ml.analysis.ptx.flowgraph import common_dominator
from synergy_ml.analysis.symbolic.expressions import Builder, Expr

Registers = dict[str, Expr]


@dataclass(frozen=True)
class IncomingEdge:
    source: int
    condition: Expr  # given that the source is reached
    registers: Registers
    siblings: int = 1  # how many edges of the source stay in the region


class Paths:
    """Nodes are added in topological order, starting with `entry`."""

    def __init__(self, build: Builder, entry: int) -> None:
        self._build = build
        self.dominator: dict[int, int] = {}
        self._from_dominator: dict[int, Expr] = {}
        self._between: dict[tuple[int, int], Expr] = {}
        # Each branch splits a unit flow evenly. A node that gets all of its dominator's flow
        # always follows it, whatever the branches in between decide.
        self._flow = {entry: Fraction(1)}

    def add(self, node: int, edges: list[IncomingEdge], live: Set[str]) -> Registers:
        above = self.dominator[node] = common_dominator((a.source for a in edges), self.dominator)
        self._flow[node] = sum((self._flow[a.source] / a.siblings for a in edges), Fraction(0))
        conditions = [self._build.both(self.between(above, a.source), a.condition) for a in edges]
        is_certain = self._flow[node] == self._flow[above]
        self._from_dominator[node] = (
            self._build.true if is_certain else reduce(self._build.either, conditions)
        )
        last = edges[-1].registers
        merged = {name: last[name] for name in last.keys() & live}
        for edge, condition in zip(edges[-2::-1], conditions[-2::-1], strict=True):
            incoming = edge.registers
            differing = [n for n in incoming.keys() & live if incoming[n] is not merged.get(n)]
            for name in sorted(differing):  # so that expressions are numbered alike in every run
                value = incoming[name]
                merged[name] = self._build.select(condition, value, merged.get(name, value))
        return merged

    def between(self, above: int, node: int) -> Expr:
        """The condition for reaching `node`, given that its dominator `above` is reached."""
        chain = []
        while node != above and (above, node) not in self._between:
            chain.append(node)
            node = self.dominator[node]
        condition = self._between.get((above, node), self._build.true)
        for link in reversed(chain):
            condition = self._build.both(condition, self._from_dominator[link])
            self._between[above, link] = condition
        return condition
