"""The sizes and weights that a profile has of the kernels in some source."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from synergy_ml.base.errors import InputError
from synergy_ml.core.features import KernelFeatures
from synergy_ml.core.profiles import read_profile


def profiled_sizes(
    path: Path, kernels: Sequence[KernelFeatures], given: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[str, float]]:
    """Options of `extract_features` that keep the `given` ones, and the seconds of each entry.

    Of a kernel's sizes, that which took longest is taken.
    """
    seen = {each.entry: each for each in read_profile(path).kernels if each.sizes}
    if not (found := [each for each in kernels if each.entry in seen]):
        raise InputError(f"{path}: has none of this source's kernels. Profile its program.")
    args = dict(given.get("args") or {})
    grids, blocks = (_by_kernel(given.get(name)) for name in ("grid", "block"))
    for features in found:
        size, entry = seen[features.entry].sizes[0], features.entry
        args |= {f"{entry}.{at}": each for at, each in enumerate(size.argument_bytes()) if each}
        grid, block = size.launch()
        grids[entry], blocks[entry] = features.grid or grid, features.block or block
    times_s = {entry: each.time_s for entry, each in seen.items()}
    return {"args": args, "grid": grids, "block": blocks}, times_s


def _by_kernel(sizes: Any) -> dict[str | None, Any]:
    return dict(sizes) if isinstance(sizes, Mapping) else {} if sizes is None else {None: sizes}
