"""Lends each GPU to one holder or one job's ranks at a time, and takes it back."""

import logging
import math
import time
from contextlib import suppress
from dataclasses import astuple, dataclass, field

from synergy_ml.base.errors import SynergyError
from synergy_ml.core.settings import Setting
from synergy_ml.keeper.controls import TAKE_OVER_VARIABLE
from synergy_ml.keeper.errors import BusyError, DeviceError, UnsupportedError
from synergy_ml.keeper.journal import Journal, JournalEntry
from synergy_ml.keeper.limits import Limits
from synergy_ml.keeper.peers import Peer
from synergy_ml.keeper.switching import Switcher, power_limits, put_back

SETTLING_S = 0.5  # a switch is reported to take up to so long

_log = logging.getLogger(__name__)


@dataclass
class _Loan:
    team: tuple[int, str] | None  # a user and one launch of theirs, whose ranks may all hold it
    switcher: Switcher
    wishes: dict[Peer, Setting | None] = field(default_factory=dict)  # None: untouched
    setting: Setting | None = None


class Lender:
    def __init__(self, journal: Journal, limits: Limits | None = None) -> None:
        self.journal = journal
        self._limits = limits or Limits()
        self._loans: dict[str, _Loan] = {}
        self._switched_s: dict[str, float] = {}
        self._last_lock: dict[str, tuple[int, float]] = {}  # its clock, and when it went

    def loans(self) -> list[tuple[Peer, str]]:
        return [(peer, device) for device, loan in self._loans.items() for peer in loan.wishes]

    def settings(self) -> dict[str, Setting]:
        return {device: loan.setting for device, loan in self._loans.items() if loan.setting}

    def set(
        self,
        holder: Peer,
        vendor: str,
        device_id: str,
        core_mhz: int | None,
        mem_mhz: int | None,
        power_limit_w: int | None = None,
        *,
        team: str | None = None,
        takes_over: bool = False,
    ) -> float:
        """Set all of it or none of it. Returns 0, or how long to wait and ask again.

        Ranks that share the GPU get the fastest of their wishes, so that none holds another up.
        """
        own_team = (holder.uid, team) if team else None
        loan = self._loans.get(device_id)
        loan = loan or _Loan(own_team, Switcher(self.journal, vendor, device_id))
        if loan.wishes and holder not in loan.wishes and not (team and loan.team == own_team):
            raise BusyError(f"its clocks are held by process {next(iter(loan.wishes)).pid}")
        wish = Setting(core_mhz or 0, mem_mhz or 0, power_limit_w or 0)
        self._check(loan, wish)
        wishes = {**loan.wishes, holder: wish}
        fastest = max(wishes.values(), key=lambda each: _speed(loan, each))
        if fastest != loan.setting:
            wait_s = self._switched_s.get(device_id, -math.inf) + self._limits.dwell_s
            if (wait_s := wait_s - time.monotonic()) > 0:
                return wait_s
            if not (loan.setting or takes_over):
                self._check_for_lock(loan, device_id)
            self._switch(loan, device_id, fastest)
            by = holder.pid, holder.uid
            _log.info("set: process %d, user %d, %s, %s", *by, device_id, in_words(fastest))
        loan.wishes = wishes
        return 0.0

    def reset(self, holder: Peer, device_id: str) -> None:
        """Back to what was found, while the holder keeps the device."""
        loan = self._loans.get(device_id)
        if loan and holder in loan.wishes:
            loan.wishes[holder] = None
            if loan.setting:
                self._switched_s[device_id] = time.monotonic()
            if failure := self._restore(device_id, loan):
                raise DeviceError(failure)

    def take_back(self, holder: Peer, device_id: str | None = None) -> dict[str, str | None]:
        """That GPU or all, whatever the dwell. Returns, by device, why it failed or None.

        A GPU that ranks share keeps its setting until the last of them lets go.
        """
        for each, loan in self._loans.items():
            if device_id in (None, each):
                loan.wishes.pop(holder, None)
        unheld = [each for each, loan in self._loans.items() if not loan.wishes]
        return {each: self._restore(each, self._loans.pop(each)) for each in unheld}

    def adopt(self, entries: list[JournalEntry]) -> None:
        """Puts back what an earlier keeper had set, even if its journal is gone."""
        for entry in entries:
            if entry.device_id not in self._loans:
                self.journal.put(self.journal.of(entry.device_id).get(entry.knob, entry))
        self.mend()

    def mend(self) -> dict[str, str | None]:
        """Restore what is journalled but wished by no one. Returns what `take_back` does."""
        journalled = {e.device_id: self._loans.get(e.device_id) for e in self.journal.entries}
        unwished = {each: loan for each, loan in journalled.items() if not (loan and loan.setting)}
        return {each: self._restore(each, loan) for each, loan in unwished.items()}

    def _check(self, loan: _Loan, wish: Setting) -> None:
        controls = loan.switcher.controls
        if wish.core_mhz or wish.mem_mhz:
            if cause := controls.lock_refusal():
                raise UnsupportedError(cause)
            clocks = controls.clocks
            wanted = Setting(wish.core_mhz, wish.mem_mhz or clocks.default.mem_mhz)
            if wanted.core_mhz not in [0, *clocks.core_clocks_mhz(wanted.mem_mhz)] or (
                wanted.mem_mhz not in clocks.memory_clocks_mhz
            ):
                raise UnsupportedError(f"{in_words(wanted)} is not among its clocks")
            if not self._limits.allows(wanted, clocks.default):
                raise UnsupportedError(self._limits.rule)
        if wish.power_limit_w:
            allowed = self._limits.narrow_power(power_limits(controls, self.journal))
            if cause := allowed.refusal(wish.power_limit_w):
                raise UnsupportedError(cause)

    def _check_for_lock(self, loan: _Loan, device_id: str) -> None:
        """The journal's own entries, and a lock that has only just gone, are not another's."""
        own_mhz, freed_s = self._last_lock.get(device_id, (0, math.inf))
        sign = loan.switcher.controls.seen_lock(own_mhz * (time.monotonic() < freed_s + SETTLING_S))
        if sign and not self.journal.of(device_id):
            raise DeviceError(
                f"{sign} by another tool, which could not be put back. Root can take the GPU over "
                f"with {TAKE_OVER_VARIABLE}=1, or unlock it with `synergy-ml restore --device ID`"
            )

    def _switch(self, loan: _Loan, device_id: str, wish: Setting | None) -> None:
        self._loans[device_id] = loan
        self._note_lock(device_id, loan)
        try:
            if wish:
                loan.switcher.switch(wish)
            else:
                loan.switcher.put_back()
        except BaseException:
            self._restore(device_id, self._loans.pop(device_id))
            raise
        loan.setting = wish
        self._switched_s[device_id] = time.monotonic()

    def _restore(self, device_id: str, loan: _Loan | None) -> str | None:
        try:
            if loan:
                self._note_lock(device_id, loan)
                loan.setting = None
                loan.switcher.put_back()
            else:
                put_back(self.journal, device_id)
        except (SynergyError, OSError) as error:
            return str(error)
        return None

    def _note_lock(self, device_id: str, loan: _Loan) -> None:
        if loan.setting and loan.setting.core_mhz:
            self._last_lock[device_id] = loan.setting.core_mhz, time.monotonic()


def _speed(loan: _Loan, wish: Setting | None) -> tuple[float, ...]:
    """Untouched wins a tie."""
    default = Setting(0, 0)
    with suppress(UnsupportedError):
        default = loan.switcher.controls.clocks.default
    own = wish or default
    clocks_mhz = own.core_mhz or default.core_mhz, own.mem_mhz or default.mem_mhz
    return *clocks_mhz, own.power_limit_w or math.inf, not wish


def in_words(setting: Setting | None) -> str:
    if not setting:
        return "untouched"
    clocks = setting.core_mhz and ",".join(map(str, filter(None, astuple(setting)[:2])))
    parts = {"MHz": clocks, "W": setting.power_limit_w}
    return " and ".join(f"{value} {unit}" for unit, value in parts.items() if value) or (
        f"memory {setting.mem_mhz} MHz"
    )
