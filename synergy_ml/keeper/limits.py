"""What a site allows: which clocks and power limits, and how often a GPU may switch.

The service enforces them. It also states them in a file, so that programs choose within them
without waiting for it.
"""

from dataclasses import asdict, dataclass, replace
from typing import Literal

from synergy_ml.base.errors import SynergyError
from synergy_ml.base.files import JsonFormat, write_state
from synergy_ml.core.settings import Setting
from synergy_ml.keeper.clock_table import ClockTable
from synergy_ml.keeper.state import StateFolder

# A switch can stall the GPU, and with it every rank that waits in a collective.
LEAST_DWELL_S = 0.1

_FORMAT = JsonFormat("site limits", 1, "Restart the keeper.")


@dataclass(frozen=True)
class PowerLimits:
    """Those that a GPU may be given: a range, which may be empty, and the one that was found."""

    least_w: int
    greatest_w: int
    found_w: int
    site_rule: str | None = None  # why the range is narrower than the board's

    def nearest(self, limit_w: int) -> int:
        inside_w = min(max(limit_w, self.least_w), self.greatest_w)
        choices_w = [self.found_w, *[inside_w] * (self.least_w <= self.greatest_w)]
        return min(choices_w, key=lambda each_w: abs(each_w - limit_w))

    def refusal(self, limit_w: int) -> str | None:
        if self.nearest(limit_w) == limit_w:
            return None
        if limit_w > self.found_w:
            return f"{limit_w} W is above the limit that was found"
        if self.site_rule:
            return f"{limit_w} W is not allowed ({self.site_rule})"
        return f"{limit_w} W is below the board's least limit"

    def adjustment(self, limit_w: int) -> str | None:
        """Says why, if the nearest limit is not the one asked for."""
        cause = self.refusal(limit_w)
        return cause and f"{cause}; the nearest is {self.nearest(limit_w)} W."


@dataclass(frozen=True, kw_only=True)
class Limits:
    core_mhz: tuple[int, int] | None = None  # the least and the greatest
    mem_mhz: tuple[int, int] | None = None
    power_w: tuple[int, int] | None = None
    lever: Literal["clock", "power-limit"] | None = None  # the only one that is lent
    dwell_s: float = LEAST_DWELL_S

    @property
    def rule(self) -> str:
        spans = {"core": self.core_mhz, "memory": self.mem_mhz}
        parts = [f"{name} clocks from {s[0]} to {s[1]} MHz" for name, s in spans.items() if s]
        clocks = "no clock" if self.lever == "power-limit" else " and ".join(parts)
        return f"this site allows {clocks or 'every clock'}"

    @property
    def power_rule(self) -> str:
        span = self.power_w and f"power limits from {self.power_w[0]} to {self.power_w[1]} W"
        allowed = "no power limit" if self.lever == "clock" else span
        return f"this site allows {allowed or 'every lower power limit'}"

    def allows(self, setting: Setting, default: Setting) -> bool:
        """The default clocks are allowed beside a range, since the GPU runs at them unasked."""
        memory_fits = setting.mem_mhz == default.mem_mhz or _within(setting.mem_mhz, self.mem_mhz)
        core_fits = not setting.core_mhz or _within(setting.core_mhz, self.core_mhz)
        return self.lever != "power-limit" and (setting == default or (memory_fits and core_fits))

    def narrow(self, table: ClockTable) -> ClockTable:
        if self.lever == "power-limit":  # no clock is nearer than another; each is refused
            return replace(table, site_rule=self.rule)
        allowed = tuple(each for each in table.settings if self.allows(each, table.default))
        if allowed == table.settings:
            return table
        return replace(table, settings=allowed, site_rule=self.rule, before_rule=table)

    def narrow_power(self, board: PowerLimits) -> PowerLimits:
        found_w = board.found_w
        site_w = (found_w, found_w) if self.lever == "clock" else self.power_w
        low_w, high_w = site_w or (0, found_w)
        span = max(board.least_w, low_w), min(board.greatest_w, high_w)
        if span == (board.least_w, board.greatest_w):
            return board
        return PowerLimits(*span, found_w, self.power_rule)

    def publish(self, folder: StateFolder) -> None:
        write_state(folder.limits, _FORMAT.dumps(asdict(self)))
        folder.limits.chmod(0o644)


def site_limits() -> Limits:
    """Those of the node's service, if it has one."""
    folder = StateFolder.in_use()
    if not folder.is_service:
        return Limits()
    try:
        stated = _FORMAT.read(folder.limits)
        return Limits(
            core_mhz=_span(stated["core_mhz"]),
            mem_mhz=_span(stated["mem_mhz"]),
            power_w=_span(stated.get("power_w")),
            lever=stated.get("lever", "clock"),  # a service that names none knows only clocks
            dwell_s=float(stated["dwell_s"]),
        )
    except (SynergyError, LookupError, TypeError, ValueError):
        return Limits()  # the service still refuses what it does not allow, and says why


def _span(ends: list[int] | None) -> tuple[int, int] | None:
    return (int(ends[0]), int(ends[1])) if ends else None


def _within(mhz: int, span: tuple[int, int] | None) -> bool:
    return not span or span[0] <= mhz <= span[1]
