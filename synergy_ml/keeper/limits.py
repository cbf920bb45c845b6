"""What a site allows: which clocks, and how often a GPU may switch.

The service enforces them. It also states them in a file, so that programs choose within them
without waiting for it.
"""

from dataclasses import asdict, dataclass, replace

from synergy_ml.base.errors import SynergyError
from synergy_ml.base.files import JsonFormat, write_state
from synergy_ml.core.settings import Setting
from synergy_ml.keeper.clock_table import ClockTable
from synergy_ml.keeper.state import StateFolder

# A switch can stall the GPU, and with it every rank that waits in a collective.
LEAST_DWELL_S = 0.1

_FORMAT = JsonFormat("site limits", 1, "Restart the keeper.")


@dataclass(frozen=True, kw_only=True)
class Limits:
    core_mhz: tuple[int, int] | None = None  # the least and the greatest
    mem_mhz: tuple[int, int] | None = None
    dwell_s: float = LEAST_DWELL_S

    @property
    def rule(self) -> str:
        spans = {"core": self.core_mhz, "memory": self.mem_mhz}
        parts = [f"{name} clocks from {s[0]} to {s[1]} MHz" for name, s in spans.items() if s]
        return f"this site allows {' and '.join(parts) or 'every clock'}"

    def allows(self, setting: Setting, default: Setting) -> bool:
        """The default is always allowed, since the GPU runs at it unasked."""
        memory_fits = setting.mem_mhz == default.mem_mhz or _within(setting.mem_mhz, self.mem_mhz)
        return setting == default or (memory_fits and _within(setting.core_mhz, self.core_mhz))

    def narrow(self, table: ClockTable) -> ClockTable:
        allowed = tuple(each for each in table.settings if self.allows(each, table.default))
        if allowed == table.settings:
            return table
        return replace(table, settings=allowed, site_rule=self.rule, before_rule=table)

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
        core_mhz, mem_mhz = (_span(stated[key]) for key in ("core_mhz", "mem_mhz"))
        return Limits(core_mhz=core_mhz, mem_mhz=mem_mhz, dwell_s=float(stated["dwell_s"]))
    except (SynergyError, LookupError, TypeError, ValueError):
        return Limits()  # the service still refuses what it does not allow, and says why


def _span(ends: list[int] | None) -> tuple[int, int] | None:
    return (int(ends[0]), int(ends[1])) if ends else None


def _within(mhz: int, span: tuple[int, int] | None) -> bool:
    return not span or span[0] <= mhz <= span[1]
