"""A clock setting. Free of NumPy, because the clock keeper uses it too."""

import re
from dataclasses import dataclass
from typing import Literal

from synergy_ml.base.errors import InputError

LeverName = Literal["clock", "power-limit"]

_CLOCK = re.compile(r"\s*([1-9][0-9]{0,5})\s*(?:,\s*([1-9][0-9]{0,5})\s*)?")


@dataclass(frozen=True, order=True)
class Setting:
    core_mhz: int  # 0: not locked
    mem_mhz: int
    power_limit_w: int = 0  # 0: the limit that was found

    def __str__(self) -> str:
        return f"{self.core_mhz},{self.mem_mhz}"

    def to_json(self) -> dict[str, int]:
        clocks = {"core_mhz": self.core_mhz, "mem_mhz": self.mem_mhz}
        return clocks | ({"power_limit_w": self.power_limit_w} if self.power_limit_w else {})


def parse_clock(text: str) -> tuple[int, int | None]:
    """Read `CORE[,MEM]` as the core clock and, if given, the memory clock, in MHz."""
    match = _CLOCK.fullmatch(text)
    if not match:
        raise InputError(f"{text!r} is not a clock. Write CORE or CORE,MEM in MHz: 1005,877.")
    return int(match[1]), int(match[2]) if match[2] else None
