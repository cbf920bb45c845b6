"""Weighted samples that stand for all threads and passes. Few enough are all taken."""

import math
from collections.abc import Sequence
from functools import cache

import numpy as np

from synergy_ml.analysis.symbolic.operations import Values

_MOST_SAMPLES = 1024
_PERIODS = np.array([1, 2, 6, 12, 60, 120, 240, 1680])


@cache
def _fractions(sequence: int) -> Values:
    # Steps of an irrational size spread evenly, and need no random generator.
    primes = (5, 2, 3, 7, 11, 13, 17, 19, 23, 29, 31, 37)
    root = math.sqrt(primes[sequence % len(primes)]) / 2 * (1 + sequence // len(primes) / math.pi)
    return (0.5 + np.arange(1 << 12) * (0.5 + root)) % 1


def fractions(count: int, sequence: int) -> Values:
    """Evenly spread numbers in [0, 1). Different sequences are unrelated."""
    known = _fractions(sequence)
    if count <= len(known):
        return known[:count]
    return (0.5 + np.arange(count) * ((known[1] - known[0]) % 1)) % 1


def stratify(totals: Values, samples: int, sequence: int) -> tuple[Values, Values, Values]:
    """Up to `samples` indices below each total: the total's position, the index and its weight.

    Strata are finest at the start, and the first and last index stand alone, because that is where
    guards such as `i < n` and `k == 0` draw their line.
    """
    samples = max(1, min(samples, _MOST_SAMPLES, int(totals.max())))
    ranks = np.arange(samples + 1)
    spare = np.maximum(totals - samples, 0)[:, None]
    if samples >= 8:  # widths grow geometrically over the first third, then linearly
        along = np.clip((ranks - 1) / (samples - 2), 0, 1)
        exponent = np.minimum(1, 3 * along)
        if samples == _MOST_SAMPLES:  # a sudden change of width would favour some remainders
            exponent *= 2 - exponent
        spare_before = spare**exponent * along**2
    else:
        spare_before = spare * (ranks / samples)
    edges = np.minimum(ranks + spare_before.astype(np.int64), totals[:, None])
    widths = np.diff(edges)
    # Each stratum starts the sequence elsewhere, so that it does not beat with the samples.
    offsets = fractions(len(totals), sequence)[:, None] + _scattered(samples)
    if samples < _MOST_SAMPLES:
        indices = edges[:, :-1] + (offsets % 1 * widths).astype(np.int64)
    else:  # successive strata take successive remainders, so that `k % 3 == 0` comes out right
        periods = _PERIODS[np.searchsorted(_PERIODS, np.maximum(widths, 1), "right") - 1]
        earliest = edges[:, :-1] + (offsets % 1 * (widths - periods + 1)).astype(np.int64)
        indices = earliest + (ranks[:-1] - earliest) % periods
    owners, columns = np.nonzero(widths)
    return owners, indices[owners, columns], widths[owners, columns].astype(float)


def stratify_runs(owners: int, total: int, samples: int, run: int) -> tuple[Values, Values, Values]:
    """As `stratify` for equal totals, but each index comes with the rest of its run."""
    drawn = stratify(np.full(owners, total // run), samples // run, 0)
    if run == 1:
        return drawn
    owner, first, widths = (np.repeat(each, run) for each in drawn)
    return owner, first * run + np.arange(len(first)) % run, widths


def _scattered(count: int) -> Values:
    return np.arange(count, dtype=float) ** 2 * math.e % 1


def merge_alike(keys: Sequence[Values], weights: Values) -> tuple[Values, Values]:
    """One sample for each combination of keys that has weight, with the sum of that weight."""
    active = np.flatnonzero(weights)
    varying = [key[active] for key in keys if key.ndim and len(key) > 1]
    if not varying:
        return active[:1], weights.sum(keepdims=True)
    mixed = np.zeros(len(active), np.int64)
    for key in varying:
        mixed = mixed * 0x2545F4914F6CDD1D + key
    _, first, group = np.unique(mixed, return_index=True, return_inverse=True)
    return active[first], np.bincount(group, weights[active])


def split_index(index: Values, extents: Sequence[int]) -> tuple[Values, Values, Values]:
    """x, y and z of a linear index."""
    if extents[1] * extents[2] == 1:
        return index, np.int64(0), np.int64(0)
    return index % extents[0], index // extents[0] % extents[1], index // (extents[0] * extents[1])
