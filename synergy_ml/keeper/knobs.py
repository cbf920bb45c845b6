"""What the keeper needs from a vendor: a GPU's controls, each with how to read and write it."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from synergy_ml.core.settings import Setting
from synergy_ml.keeper.clock_table import ClockTable

Value = tuple[int, ...]  # in the driver's own units

POWER_LIMIT = "power limit"
# By vendor. Journals store these names.
KNOBS = {
    "nvidia": ("core", "memory", "application", POWER_LIMIT),
    "amd": ("level", "core levels", "memory levels", "core cap", "memory cap", POWER_LIMIT),
}


class Knob(NamedTuple):
    value_of: Callable[[Setting], Value]
    write: Callable[..., object]  # takes the parts of a value
    reset: Callable[[], object]  # for where the earlier value is unknown
    read: Callable[[], Value] | None = None


class Controls(Protocol):
    id: str
    knobs: dict[str, Knob]
    units_per_watt: int

    @property
    def clocks(self) -> ClockTable: ...

    def ways(self, setting: Setting) -> list[tuple[str, ...]]:
        """Groups of knobs, each of which would give the clocks that are not 0. The best first."""

    def least_limit(self) -> int: ...

    def lock_refusal(self) -> str | None:
        """Why no clock can be set, where that shows without trying."""

    def seen_lock(self, own_mhz: int = 0) -> str | None:
        """What shows that the clocks are held in a way that cannot be read, and so not put back.

        `own_mhz` is a lock of ours that has only just gone.
        """

    def unlocking(self) -> list[str]:
        """The knobs to reset, in order, when nothing is known of what was found."""

    def device_file(self) -> str:
        """Within /dev."""

    def process_ids(self) -> list[int]: ...
