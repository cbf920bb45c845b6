"""Time and power over core and memory clocks, from a few parameters.

Time is a core-bound part (∝ 1 / core clock) that overlaps a memory-bound part (∝ 1 / memory
clock), plus a part that no clock changes. Energy is the device's background power over that time,
plus the kernel's own work: ∝ V² in the cores and constant in memory. V is flat up to a knee.
The background is a static part, and parts that follow the two clocks. A kernel is five numbers:
three for its time, and two for its power.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from synergy_ml.core.curves import ClockGrid, Floats

# The share of peak bandwidth that a kernel reaches while it waits for nothing but DRAM.
REACHABLE_BANDWIDTH = 0.85


def as_float32(values: Floats) -> Floats:
    """In 32 bits. A population's matrices are then made and read in half the time."""
    return values.astype(np.float32)


def unlocked_mhz(grid: ClockGrid) -> int:
    """The core clock that no lock stands for. 0 if the grid names no clock at all."""
    return grid.default.core_mhz or int(grid.core_mhz.max())


class Clocks(NamedTuple):
    """Settings, as shares of the model's default clocks. `core` may have a row for each kernel."""

    core: Floats
    mem: Floats

    @classmethod
    def of(cls, grid: ClockGrid) -> "Clocks":
        """An unlocked core clock, and a memory clock that is not stated, are the default's."""
        core = np.where(grid.core_mhz > 0, grid.core_mhz / (unlocked_mhz(grid) or 1), 1.0)
        return cls(
            core, np.where(grid.mem_mhz > 0, grid.mem_mhz / (grid.default.mem_mhz or 1), 1.0)
        )


class TimeShape(NamedTuple):
    """What shapes kernels' time. Each array has one entry for each kernel."""

    balance: Floats  # the memory-bound part over the core-bound part, at the default
    overlap: Floats  # 1: the two parts add up; large: the longer one hides the other
    fixed: Floats  # the share of the time at the default that no clock changes

    def time_ratio(self, clocks: Clocks) -> Floats:
        """Kernels by settings."""
        balance, overlap, fixed = (values[:, None] for values in self)
        core, memory = 1 / clocks.core, balance / clocks.mem
        longer = np.maximum(core, memory)
        time = longer * (1 + (np.minimum(core, memory) / longer) ** overlap) ** (1 / overlap)
        time *= (1 - fixed) / (1 + balance**overlap) ** (1 / overlap)
        return np.asarray(time + fixed)

    def dram_active(self) -> Floats:
        """At the default, if DRAM were the whole of the memory-bound part."""
        busy = self.balance / (1 + self.balance**self.overlap) ** (1 / self.overlap)
        return np.asarray(REACHABLE_BANDWIDTH * (1 - self.fixed) * busy)

    def slack(self) -> Floats:
        """How much of a 25% cut in the core clock is free: 0 if core-bound, 1 if not at all."""
        return self.memory_share(Clocks(np.ones(1), np.ones(1)))

    def memory_share(self, clocks: Clocks) -> Floats:
        return memory_share_of(
            lambda *at: self.time_ratio(Clocks(*np.reshape(at, (2, 1))))[:, 0], clocks
        )


def memory_share_of(time_ratio: Callable[[float, float], Floats], clocks: Clocks) -> Floats:
    """From 0 to 1: the slack, and what the lowest memory clock costs if there is a choice."""
    slack, lowest = 1 + np.log(time_ratio(0.75, 1.0)) / np.log(0.75), clocks.mem.min()
    if lowest == 1:
        return np.asarray(slack)
    return np.asarray((slack - np.log(time_ratio(1.0, lowest)) / np.log(lowest)) / 2)


@dataclass(frozen=True)
class DevicePower:
    knee: float  # the core clock, over the default, above which the voltage rises
    voltage_slope: float  # its rise over the flat level, for a rise in clock of one default
    voltage_bend: float  # the same for the square of that rise
    static_w: float
    core_clock_w: float  # at the default; ∝ V² × core clock, whatever the kernel does
    memory_clock_w: float  # at the default; ∝ memory clock

    def voltage(self, core: Floats) -> Floats:
        """Over that at the default."""
        above = np.maximum(np.append(core, core.dtype.type(1)) - self.knee, 0)
        volts = 1 + self.voltage_slope * above + self.voltage_bend * above**2
        return np.asarray(volts[:-1] / volts[-1]).reshape(core.shape)

    def background_w(self, clocks: Clocks) -> Floats:
        core_w = self.core_clock_w * self.voltage(clocks.core) ** 2 * clocks.core
        return np.asarray(self.static_w + core_w + self.memory_clock_w * clocks.mem)

    def power_w(self, clocks: Clocks, time: Floats, core_w: Floats, memory_w: Floats) -> Floats:
        """Kernels by settings. `core_w` and `memory_w` are what each adds at the default."""
        work = core_w[:, None] * self.voltage(clocks.core) ** 2 + memory_w[:, None]
        return np.asarray(self.background_w(clocks) + work / time)


@dataclass(frozen=True, eq=False)
class Kernels:
    """Kernels as the physics sees them. Each array has one entry or row for each."""

    timing: TimeShape
    core_w: Floats
    memory_w: Floats
    dram_active: Floats  # at the default
    loadings: Floats  # on the device's patterns of departure from the physics
    weight: Floats  # in the prior; they add up to 1

    def __len__(self) -> int:
        return len(self.weight)

    def take(self, rows: np.typing.NDArray[np.intp]) -> "Kernels":
        return Kernels(
            TimeShape(*(values[rows] for values in self.timing)),
            self.core_w[rows],
            self.memory_w[rows],
            self.dram_active[rows],
            self.loadings[rows],
            self.weight[rows] / self.weight[rows].sum(),
        )
