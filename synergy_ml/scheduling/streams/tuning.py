"""The three tuners, which decide how much a device runs of a task type that is new to it."""

import math
from dataclasses import dataclass

from synergy_ml.base.errors import InputError
from synergy_ml.scheduling.options import count, number, positive

_BLOCK = 10


@dataclass(frozen=True)
class BlockTuner:
    tasks: int | None = None
    share: float | None = None
    time_s: float | None = None

    def __post_init__(self) -> None:
        if sum(value is not None for value in vars(self).values()) > 1:
            raise InputError("Give only one of tune_tasks, tune_share and tune_s.")
        if self.tasks is not None:
            count(self.tasks, "tune_tasks")
        if self.share is not None:
            positive(number(self.share, "tune_share", 0, 1), "tune_share")
        if self.time_s is not None:
            positive(self.time_s, "tune_s")

    def workload(self, queue_size: int, devices: int) -> int:
        """The most for one device. The others that need tuning must get their part too."""
        wanted = self.tasks or _BLOCK
        if self.share:
            wanted = math.ceil(round(self.share * queue_size, 9))
        if self.time_s:
            wanted = queue_size
        return max(1, min(wanted, queue_size // devices))
