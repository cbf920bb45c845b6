"""Joins launches into pieces of time, so that a hundred thousand a second cost little."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from synergy_ml.core.features import Dim3
from synergy_ml.sources.watched.frames import Launches, size_keys

_PIECE_S = 0.025  # a longer launch is a piece of its own
_SEAM_S = 5e-6  # so short a gap is the device's own work, and may follow its clock


class Sized(NamedTuple):
    """One kernel's launches of one size."""

    kernel: int
    key: int
    grid: Dim3
    block: Dim3
    launches: int
    seconds: float


class Piece(NamedTuple):
    start_s: float
    end_s: float
    busy_s: float  # in which anything ran
    parts: list[Sized]


def pieces(launches: Launches, after_s: float) -> Iterator[Piece]:
    """Of launches that have ended. Time before `after_s` has been accounted for."""
    launches = launches[np.argsort(launches["end_ns"], kind="stable")]
    seconds = (launches["end_ns"] - launches["start_ns"]) / 1e9
    ends_s = np.maximum(launches["end_ns"] / 1e9, after_s)
    earlier_s = np.append(after_s, ends_s[:-1])
    # From each end back to the end before it, the device was busy since the earliest later start.
    starts_s = np.minimum.accumulate(launches["start_ns"][::-1])[::-1] / 1e9
    starts_s = np.where(starts_s < earlier_s + _SEAM_S, earlier_s, np.minimum(starts_s, ends_s))
    is_long, keys = seconds >= _PIECE_S, size_keys(launches)
    breaks = np.flatnonzero((np.diff(ends_s // _PIECE_S) > 0) | is_long[1:] | is_long[:-1]) + 1
    for first, last in pairwise([0, *breaks.tolist(), len(launches)] if len(launches) else []):
        own = slice(first, last)
        found, places, which = np.unique(keys[own], return_index=True, return_inverse=True)
        samples = launches[own][places]
        parts = map(
            Sized,
            samples["kernel"].tolist(),
            found.tolist(),
            map(tuple, samples["grid"].tolist()),
            map(tuple, samples["block"].tolist()),
            np.bincount(which).tolist(),
            np.bincount(which, seconds[own]).tolist(),
        )
        busy_s = float((ends_s[own] - starts_s[own]).sum())
        yield Piece(float(starts_s[first]), float(ends_s[last - 1]), busy_s, list(parts))
