"""A launch, and which rows of its arrays belong to which work-groups."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from synergy_ml.base.errors import InputError
from synergy_ml.core.features import Dim3
from synergy_ml.launch.interface import as_dim3
from synergy_ml.scheduling.options import count

Sizes = int | Iterable[int]
# Positions among the arguments, each with the rows that one work-group owns if that is not plain.
Positions = Iterable[int] | Mapping[int, int]


@dataclass(frozen=True, eq=False)
class RowLayout:
    grid: Dim3
    block: Dim3
    axis: int
    args: Sequence[Any]
    outputs: tuple[int, ...]
    sliced: tuple[int, ...]  # sent a package at a time, and not whole
    rows_per_slab: Mapping[int, int]  # of both kinds

    @property
    def slabs(self) -> int:
        return self.grid[self.axis]

    @property
    def arrays(self) -> list[int]:
        return [place for place, arg in enumerate(self.args) if isinstance(arg, np.ndarray)]

    @property
    def shape(self) -> object:
        """Equal for launches that differ only in their arguments' values."""
        sizes = tuple(self.args[place].shape for place in self.arrays)
        return self.grid, self.block, self.axis, sizes, self.sliced, *self.rows_per_slab.items()

    def rows(self, place: int, package: range) -> slice:
        step, length = self.rows_per_slab[place], len(self.args[place])
        return slice(min(package.start * step, length), min(package.stop * step, length))


def lay_out(
    grid: Sizes,
    block: Sizes,
    args: Sequence[Any],
    outputs: Positions,
    sliced: Positions,
    axis: int | None,
) -> RowLayout:
    groups, items = as_dim3(grid, "grid"), as_dim3(block, "block")
    if axis is None:
        axis = max((at for at in range(3) if groups[at] * items[at] > 1), default=0)
    if axis not in (0, 1, 2):
        raise InputError(f"axis is {axis!r}. Give 0, 1 or 2.")
    for place, arg in enumerate(args):
        _check_argument(place, arg)
    written, parted = _stated_rows(outputs), _stated_rows(sliced)
    if not written:
        raise InputError("outputs is empty. Give the positions of the arrays that are written.")
    rows = {}
    for place in (*written, *parted):
        if place not in range(len(args)) or not isinstance(args[place], np.ndarray):
            raise InputError(f"Argument {place!r} is not an array. Positions count from 0.")
        stated = written.get(place) or parted.get(place)
        rows[place] = _rows_per_slab(place, len(args[place]), groups[axis], items[axis], stated)
    for place in written:
        _check_output(place, args)
    return RowLayout(groups, items, axis, tuple(args), tuple(written), tuple(parted), rows)


def _stated_rows(positions: Positions) -> dict[int, int | None]:
    if isinstance(positions, Mapping):
        return {at: count(rows, f"The rows of argument {at}") for at, rows in positions.items()}
    return dict.fromkeys(positions if isinstance(positions, Iterable) else [positions])


def _check_argument(place: int, arg: object) -> None:
    if isinstance(arg, np.ndarray):
        if not (arg.ndim and arg.size and arg.flags.c_contiguous) or arg.dtype.hasobject:
            raise InputError(
                f"Argument {place} is empty, or not a contiguous array of numbers. "
                "Use numpy.ascontiguousarray."
            )
    elif not isinstance(arg, np.generic) and type(arg).__name__ != "LocalMemory":
        raise InputError(
            f"Argument {place} is a {type(arg).__name__}. Give a NumPy array, a sized number such "
            "as numpy.int32(5), or a pyopencl.LocalMemory."
        )


def _check_output(place: int, args: Sequence[Any]) -> None:
    if not args[place].flags.writeable:
        raise InputError(f"Argument {place} is an output, but is read-only. Give a copy.")
    for other, arg in enumerate(args):
        if other != place and isinstance(arg, np.ndarray) and np.shares_memory(arg, args[place]):
            raise InputError(
                f"Arguments {place} and {other} share memory, but each gets a buffer of its own. "
                "Give a copy for one."
            )


def _rows_per_slab(place: int, length: int, slabs: int, block: int, stated: int | None) -> int:
    if stated:
        return stated
    if length == slabs:
        return 1
    if (slabs - 1) * block < length <= slabs * block:
        return block
    if length % (slabs * block) == 0:
        return length // slabs
    raise InputError(
        f"Argument {place} has {length} rows, for {slabs} work-groups of {block} along the split "
        f"axis. Say how many rows one work-group owns, as in outputs={{{place}: ROWS}}."
    )
