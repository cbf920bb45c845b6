"""One clock for a whole job step, as Slurm's own flag sets it."""

from statistics import fmean
from typing import NamedTuple

from synergy_ml.core.plans import Plan
from synergy_ml.governor.plans import best_single_clock
from synergy_ml.keeper.clock_table import ClockTable


class GpuFreq(NamedTuple):
    flag: str | None  # None where the default clock is best
    time_ratio: float  # predicted, if the kernels run equally long
    energy_ratio: float

    def __str__(self) -> str:
        if not self.flag:
            return "No single clock beats the default, so srun needs no --gpu-freq."
        return (
            f"The best single clock, if the kernels run equally long (predicted time "
            f"{self.time_ratio - 1:+.1%}, energy {self.energy_ratio - 1:+.1%}):\nsrun {self.flag}"
        )


def gpu_freq(plan: Plan) -> GpuFreq:
    """The clock that `run --plan` would give a program without queues."""
    clocks = ClockTable.of(plan.grid.settings, plan.grid.default)
    setting = best_single_clock(plan, clocks, plan.grid.default.core_mhz)
    if not (setting and plan.entries):
        return GpuFreq(None, 1.0, 1.0)
    index, curves = plan.grid.index[setting], [entry.curve for entry in plan.entries]
    # Where memory cannot be set, naming it fails, and on an MI300 the core clock with it.
    memory = "" if setting.mem_mhz == plan.grid.default.mem_mhz else f",memory={setting.mem_mhz}"
    return GpuFreq(
        f"--gpu-freq={setting.core_mhz}{memory}",
        fmean(curve.time.expected[index] for curve in curves),
        fmean(curve.energy.expected[index] for curve in curves),
    )
