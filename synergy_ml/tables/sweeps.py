"""A sweep table in memory: each kernel's time and energy at the settings that were measured."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from synergy_ml.base.errors import InputError
from synergy_ml.core.features import FEATURES
from synergy_ml.core.settings import Setting
from synergy_ml.tables.facts import DeviceFacts

# Where a kernel's features came from. Only the first can be compared with `features`' output.
OWN_EXTRACTOR = "synergy-ml"
AUTHORS_EXTRACTOR = "synergy-sc23"  # shares of LLVM IR instructions
UNSTATED_EXTRACTOR = "unstated"

# The launch's size, and the mean thread's traffic as in `core.features.Traffic`.
LAUNCH_FEATURES = ("threads", "blocks", "sector_bytes", "footprint_bytes", "dram_bytes")
SETTING_COLUMNS = ("core_mhz", "mem_mhz", "power_limit_w")
FEATURE_COLUMNS = FEATURES + LAUNCH_FEATURES


@dataclass(frozen=True, eq=False)
class KernelSweep:
    """Arrays have one entry for each setting, in the order in which settings sort."""

    name: str
    core_mhz: NDArray[np.int64]  # 0: not locked
    mem_mhz: NDArray[np.int64]  # 0 throughout if the table states no memory clock
    power_limit_w: NDArray[np.int64]  # 0: the limit that was found
    time_s: NDArray[np.float64]
    energy_j: NDArray[np.float64]
    repeats: NDArray[np.int64]  # rows that were averaged
    throttled: NDArray[np.bool_]  # the device did not hold the clock in any of them
    # NaN where unknown
    dram_active: NDArray[np.float64]
    achieved_core_mhz: NDArray[np.float64]
    idle_w: NDArray[np.float64]
    temperature_c: NDArray[np.float64]
    time_spread: NDArray[np.float64]  # standard deviation over the mean
    energy_spread: NDArray[np.float64]  # the meter's uncertainty over the energy
    features: Mapping[str, float]  # those of FEATURE_COLUMNS that are known; counts or shares
    extractor: str | None  # None without features
    group: str  # the same for related kernels, which belong in one fold
    program: str | None = None
    entry: str | None = None

    @property
    def settings(self) -> list[Setting]:
        columns = (self.core_mhz, self.mem_mhz, self.power_limit_w)
        return list(map(Setting, *(column.tolist() for column in columns)))

    def index_of(self, setting: Setting) -> int | None:
        matches = (self.core_mhz == setting.core_mhz) & (self.mem_mhz == setting.mem_mhz)
        matches &= self.power_limit_w == setting.power_limit_w
        return int(matches.argmax()) if matches.any() else None


@dataclass(frozen=True, eq=False)
class SweepTable:
    kernels: tuple[KernelSweep, ...]  # sorted by name; never empty
    device: DeviceFacts
    paths: tuple[Path, ...]
    authors_format: bool = False  # some file is in the format of Fan et al.
    replayed: bool = False  # some row was replayed, not measured

    @property
    def label(self) -> str:
        """Names the table in a message."""
        others = len(self.paths) - 1
        return f"{self.paths[0]}" + (f" and {others} more" if others else "")

    @property
    def settings(self) -> list[Setting]:
        """Those at which any kernel was measured, sorted."""
        return sorted({setting for kernel in self.kernels for setting in kernel.settings})

    def default_setting(self, clock: tuple[int, int | None] | None = None) -> tuple[Setting, bool]:
        """The default setting, and whether it had to be assumed. `clock` is the user's word.

        Of the rows at the default clock, it is the one with the least restrictive power limit.
        """
        settings, stated = self.settings, self.device.default
        freest = max(settings, key=_freedom)
        if clock is None and stated is None:
            if self.authors_format:
                raise InputError(
                    f"{self.label}: this format does not state the default clock. "
                    "Give it with --default-clock CORE[,MEM]."
                )
            return freest, bool(freest.core_mhz or freest.power_limit_w)
        if clock is None:
            assert stated
            # Rows without a lock are what a stated default clock stands for.
            return self._at(stated) or self._at(Setting(0, stated.mem_mhz)) or stated, False
        wanted = Setting(clock[0], freest.mem_mhz and (clock[1] or freest.mem_mhz))
        locks_clocks = any(each.core_mhz for each in settings)
        if found := self._at(wanted if locks_clocks else Setting(0, wanted.mem_mhz)):
            return found, False
        nearest = min(
            settings,
            key=lambda each: (
                abs(each.mem_mhz - wanted.mem_mhz),
                abs(each.core_mhz - wanted.core_mhz),
            ),
        )
        raise InputError(
            f"{self.label}: no row at the default clock {wanted}. Measure it, or correct "
            f"--default-clock; the nearest in the table is {nearest}."
        )

    def _at(self, clocks: Setting) -> Setting | None:
        at_clocks = (
            each
            for each in self.settings
            if (each.core_mhz, each.mem_mhz) == (clocks.core_mhz, clocks.mem_mhz)
        )
        return max(at_clocks, key=_freedom, default=None)


def _freedom(setting: Setting) -> tuple[float, ...]:
    """Sorts last the setting that holds the device back least."""
    return setting.mem_mhz, setting.core_mhz or math.inf, setting.power_limit_w or math.inf


def family_of(kernel_name: str) -> str:
    """A name's first word, which variants of one kernel share: `Stencil_float_2` -> `Stencil`."""
    first_word = re.search(r"[^\W_]+", kernel_name)
    return first_word[0] if first_word else kernel_name
