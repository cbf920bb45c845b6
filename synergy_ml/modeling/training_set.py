"""A sweep table as matrices over the settings that a model may propose."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from synergy_ml.base.errors import InputError
from synergy_ml.core.curves import ClockGrid, Floats
from synergy_ml.core.settings import Setting
from synergy_ml.modeling.physics import Clocks, unlocked_mhz
from synergy_ml.modeling.power_cap import HELD_SHARE, limits_w
from synergy_ml.tables.sweeps import KernelSweep

_LEAST_CORE_CLOCKS = 4
_LEAST_KERNELS = 3
_LEAST_GROUPS = 3
_PLAUSIBLE_W = (1e-2, 1e6)
# A lower clock never needs more cycles. Where it needs this many times more, it was not in force.
_BROKEN_CYCLES = 1.5
_BROKEN_MARGIN = 1.02
_NEAR_LIMIT = 0.92  # a row that draws this share of the power limit may have been held back


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """Matrices are kernels by settings, with NaN where a row is missing or was throttled."""

    kernels: tuple[KernelSweep, ...]
    grid: ClockGrid
    time_s: Floats
    energy_j: Floats
    avoided: tuple[Setting, ...]
    notes: tuple[str, ...]  # what was left out, and why
    board_limit_w: float | None = None  # of the untouched device

    @property
    def limit_w(self) -> Floats:
        return limits_w(self.grid, self.board_limit_w)

    @property
    def is_capped(self) -> bool:
        """Whether a power limit may have lowered some row's clock."""
        near = self.energy_j / self.time_s > _NEAR_LIMIT * self.limit_w
        return bool(near.any() or self.limit_w.min() < self.limit_w.max())

    @property
    def achieved_core(self) -> Floats:
        """Over the default's core clock; NaN where unknown."""
        mhz = matrix_of(self.kernels, self.grid, "achieved_core_mhz")
        top_mhz = unlocked_mhz(self.grid) or np.nanmax(mhz, initial=1)
        return np.where(mhz > 0, mhz / top_mhz, np.nan)

    @property
    def dram_active(self) -> Floats:
        """At the default."""
        return matrix_of(self.kernels, self.grid, "dram_active")[:, self.grid.default_index]

    @property
    def weight(self) -> Floats:
        """Many variants of one kernel count for more than one kernel, but not for many."""
        groups = groups_of(self.kernels)
        sizes = Counter(groups)
        weight = np.array([sizes[group] ** -0.5 for group in groups])
        return np.asarray(weight / weight.sum())


def groups_of(kernels: Sequence[KernelSweep]) -> list[str]:
    """The same label for related kernels, unless nearly all are related."""
    groups = [kernel.group for kernel in kernels]
    return groups if len(set(groups)) >= _LEAST_GROUPS else [kernel.name for kernel in kernels]


def folds(groups: Sequence[str], most: int) -> list[np.typing.NDArray[np.bool_]]:
    """Masks of the kernels to hold out. Groups stay whole, and the folds are of like size."""
    sizes = Counter(groups)
    members: list[list[str]] = [[] for _ in range(min(most, len(sizes)))]
    for group, _ in sizes.most_common():
        min(members, key=lambda fold: sum(sizes[each] for each in fold)).append(group)
    return [np.isin(groups, fold) for fold in members]


def comparable(kernels: Sequence[KernelSweep], default: Setting) -> tuple[KernelSweep, ...]:
    """Those with a row at the default clock and at another. One row is always its own optimum."""
    return tuple(k for k in kernels if k.index_of(default) is not None and len(k.time_s) > 1)


def training_set(
    kernels: Sequence[KernelSweep], default: Setting, label: str, limit_w: float | None = None
) -> TrainingSet:
    """`label` names the table in errors. `limit_w` is the power limit of the board's data sheet."""
    notes = []
    kept = comparable(kernels, default)
    grid = ClockGrid({setting for kernel in kernels for setting in kernel.settings}, default)
    _check_clocks(grid, label)
    if len(kept) < _LEAST_KERNELS:
        raise InputError(
            f"{label}: {len(kept)} kernel(s) have a row at the default clock, {default}, and at "
            f"another. Measure at least {_LEAST_KERNELS} there (9 or more for a useful model), or "
            "name the right clock with --default-clock."
        )
    if left_out := sorted({kernel.name for kernel in kernels} - {kernel.name for kernel in kept}):
        notes.append(
            f"Left out {len(left_out)} kernel(s) that lack a row at the default clock, or at any "
            f"other, such as {left_out[0]}. Measure them at {default} and at lower clocks."
        )
    time_s, energy_j = matrix_of(kept, grid, "time_s"), matrix_of(kept, grid, "energy_j")
    limit_w = default.power_limit_w or _board_limit_w(energy_j / time_s, grid, limit_w)
    throttled = 0
    for place, kernel in enumerate(kept):
        columns = np.array([grid.index[setting] for setting in kernel.settings])
        spoilt = columns[~trusted_rows(kernel, default, limit_w)]
        time_s[place, spoilt] = energy_j[place, spoilt] = np.nan
        throttled += len(spoilt)
    if throttled:
        notes.append(f"Left out {throttled} throttled row(s): the device did not hold the clock.")
    _check_units(energy_j / time_s, kept, label)
    broken = _broken(time_s, grid)
    if broken.any():
        clocks = grid.core_mhz[broken]
        notes.append(
            f"Left out {len(clocks)} setting(s) from {clocks.min():.0f} to {clocks.max():.0f} MHz, "
            "where kernels ran far slower than the clock explains. The model never proposes them."
        )
    usable = ~broken & ~np.isnan(time_s).all(axis=0)
    avoided = tuple(grid.settings[index] for index in np.flatnonzero(~usable))
    grid = ClockGrid((grid.settings[index] for index in np.flatnonzero(usable)), default)
    _check_clocks(grid, label, notes)
    _check_variation(time_s[:, usable], energy_j[:, usable], label)
    time_s, energy_j = time_s[:, usable], energy_j[:, usable]
    return TrainingSet(kept, grid, time_s, energy_j, avoided, tuple(notes), limit_w)


def trusted_rows(
    kernel: KernelSweep, default: Setting, limit_w: float | None
) -> np.typing.NDArray[np.bool_]:
    """A throttled row counts if the power limit explains it, or if it is what the user gets."""
    in_force_w = np.where(kernel.power_limit_w, kernel.power_limit_w, limit_w or np.inf)
    at_limit = kernel.energy_j / kernel.time_s > _NEAR_LIMIT * in_force_w
    is_default = [setting == default for setting in kernel.settings]
    return np.asarray(~kernel.throttled | at_limit | is_default)


def _board_limit_w(power_w: Floats, grid: ClockGrid, stated_w: float | None) -> float | None:
    """Power rises faster than the clock, so a limit shows where the hottest kernels' is level."""
    at_found_limit = [not each.power_limit_w for each in grid.settings]
    core, power_w = Clocks.of(grid).core[at_found_limit], power_w[:, at_found_limit]
    peak_w = np.nanmax(power_w, axis=1)
    hottest = peak_w > 0.95 * peak_w.max()
    at_peak = np.where(power_w > HELD_SHARE * peak_w[:, None], core, np.nan)[hottest]
    is_level = np.nanmin(at_peak, axis=1) < 0.96 * np.nanmax(at_peak, axis=1)
    if is_level.sum() > max(1, len(is_level) / 2):
        seen_w = float(np.median(peak_w[hottest][is_level])) / HELD_SHARE
        return stated_w if stated_w and abs(seen_w / stated_w - 1) < 0.03 else round(seen_w)
    return stated_w if stated_w and peak_w.max() < 1.02 * stated_w else None


def matrix_of(kernels: Sequence[KernelSweep], grid: ClockGrid, column: str) -> Floats:
    values = np.full((len(kernels), len(grid)), np.nan)
    for row, kernel in zip(values, kernels, strict=True):
        for setting, value in zip(kernel.settings, getattr(kernel, column), strict=True):
            if setting in grid.index:
                row[grid.index[setting]] = value
    return values


def _broken(time_s: Floats, grid: ClockGrid) -> np.typing.NDArray[np.bool_]:
    """Settings that are slower than even a kernel bound wholly by the lowered clock would be."""
    excess = time_s / time_s[:, [grid.default_index]] * np.minimum(*Clocks.of(grid))
    at_found_limit = np.array(
        [s.power_limit_w == grid.default.power_limit_w for s in grid.settings]
    )
    seen = ~np.isnan(excess).all(axis=0) & at_found_limit
    broken = np.zeros(len(grid), dtype=bool)
    broken[seen] = np.nanquantile(excess[:, seen], 0.75, axis=0, method="lower") > _BROKEN_CYCLES
    for mem_mhz in np.unique(grid.mem_mhz):
        level = (grid.mem_mhz == mem_mhz) & (grid.core_mhz < unlocked_mhz(grid)) & at_found_limit
        for core_mhz in grid.core_mhz[level & broken][::-1]:
            # In a sawtooth, the clocks that look right between the teeth are no better.
            if broken[level & (grid.core_mhz <= core_mhz)].mean() > 1 / 3:
                broken |= level & (grid.core_mhz <= core_mhz * _BROKEN_MARGIN)
                break
    return broken


def _check_clocks(grid: ClockGrid, label: str, left_out: Sequence[str] = ()) -> None:
    count = len(set(grid.core_mhz))
    if max(count, len({each.power_limit_w for each in grid.settings})) < _LEAST_CORE_CLOCKS:
        raise InputError(
            f"{label}: column core_mhz has {count} usable clock(s), and a model needs at least "
            f"{_LEAST_CORE_CLOCKS}, or as many power limits. Measure 5 or more, from about half "
            "the default clock up to it: synergy-ml sweep --clocks 6."
            + "".join(f" {note}" for note in left_out)
        )


def _check_units(power_w: Floats, kernels: Sequence[KernelSweep], label: str) -> None:
    for kernel, watts in zip(kernels, np.nanmedian(power_w, axis=1), strict=True):
        if not _PLAUSIBLE_W[0] < watts < _PLAUSIBLE_W[1]:
            raise InputError(
                f"{label}: kernel {kernel.name} draws {watts:.3g} W, which no device does. "
                "Give time_s in seconds and energy_j in joules, both for the same work."
            )


def _check_variation(time_s: Floats, energy_j: Floats, label: str) -> None:
    columns = {
        "column time_s": (time_s, "that the clocks are really set, and time core-bound kernels"),
        "column energy_j": (energy_j, "the meter, and measure the energy at each clock"),
        "power (energy_j over time_s)": (energy_j / time_s, "the meter, and measure real power"),
    }
    for name, (values, remedy) in columns.items():
        if np.allclose(np.nanmin(values, axis=1), np.nanmax(values, axis=1), rtol=1e-4, atol=0):
            raise InputError(
                f"{label}: {name} is constant over the clocks, for every kernel. Check {remedy}."
            )
