"""A user's kernel as a queue sees it: how to launch it, and what there is to analyse."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from synergy_ml.core.features import Dim3
from synergy_ml.launch.interface import (
    KernelSource,
    as_dim3,
    scalar_arguments,
)

Numbers = dict[int | str, int | float]


@dataclass(frozen=True)
class Call:
    """One launch, as the user wrote it."""

    grid: Any
    block: Any
    args: Sequence[Any]
    options: Mapping[str, Any]


@dataclass(frozen=True)
class Shape:
    """One launch, as the compiled kernel gets it."""

    grid: Dim3
    block: Dim3 | None  # None: the runtime chooses, and the grid counts threads
    numbers: Numbers  # by the position of the compiled kernel's parameter


class UserKernel:
    """`launched` is what the latest launch returned, or None before the first."""

    runtime: str
    name: str
    compiles_at_launch = False  # so there is nothing to analyse before that
    include_dirs: tuple[str, ...] = ()  # known once `source` has been called
    source_remedy = ""  # where `source` finds none

    def launcher(self, call: Call) -> Callable[..., Any]:
        """Takes grid, block, arguments and options of this form, and gives the runtime's result."""
        raise NotImplementedError

    def shape(self, call: Call, launched: Any) -> Shape:
        block = None if call.block is None else as_dim3(call.block, "The block")
        return Shape(as_dim3(call.grid, "The grid"), block, scalar_arguments(call.args))

    def source(self, args: Sequence[Any], launched: Any) -> KernelSource | None:
        """None for a binary. An empty name stands for the only kernel in the text."""
        raise NotImplementedError


def as_tuple(size: Any) -> tuple[Any, ...]:
    return tuple(size) if isinstance(size, Sequence) else (size,)
