"""What a governor hears. Times are those of `time.monotonic()`, or of a simulation."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from synergy_ml.core.settings import Setting
from synergy_ml.core.work import Work


@dataclass(frozen=True, slots=True)
class Activity:
    """Work that was done. Its kind says what its time proves:

    timed     `count` units ended with it, after any parts before it. With 0, it is such a part
    counted   its time is estimated from other units
    unknown   nothing says how much was done
    """

    key: Work
    kind: Literal["timed", "counted", "unknown"]
    start_s: float
    end_s: float
    count: float
    duty: float = 1.0  # the share of the span that it took

    @property
    def seconds(self) -> float:
        return (self.end_s - self.start_s) * self.duty


class Agreement(NamedTuple):
    """The setting that coupled ranks have settled on for one entry of a phase."""

    phase: Work
    setting: Setting | None
    expected_s: float


class Upcoming(NamedTuple):
    """The device is starting this work."""

    key: Work
    expected_s: float = 0.0
    agreed: Agreement | None = None


class Reading(NamedTuple):
    """The device at one moment."""

    time_s: float
    setting: Setting | None  # None: untouched
    held: bool
    core_mhz: int | None  # None while it rests
    busy: float | None = None  # the share of the time, lately
    dram_active: float | None = None  # the share of peak bandwidth, if newly read


class EnergyStep(NamedTuple):
    """From one step of the sensor to the next."""

    start_s: float
    end_s: float
    energy_j: float


Event = Activity | Upcoming | Reading | EnergyStep
