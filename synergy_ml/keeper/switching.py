"""Sets a GPU's knobs with the journal written first, and puts back what was found."""

import logging
from collections.abc import Collection
from contextlib import suppress

from synergy_ml.base.errors import SynergyError
from synergy_ml.core.settings import Setting
from synergy_ml.keeper.controls import open_controls, read, write
from synergy_ml.keeper.errors import DeviceError, NoPermissionError, UnsupportedError
from synergy_ml.keeper.journal import Journal, JournalEntry
from synergy_ml.keeper.knobs import POWER_LIMIT, Controls, Value
from synergy_ml.keeper.limits import PowerLimits

_log = logging.getLogger(__name__)


class Switcher:
    """One GPU, for as long as it is lent."""

    def __init__(self, journal: Journal, vendor: str, device_id: str) -> None:
        self.controls = open_controls(vendor, device_id)
        # Another spelling of one GPU would slip past the keeper's record of who holds it.
        if self.controls.id != device_id:
            raise DeviceError(f"the keeper knows this GPU as {self.controls.id}")
        self._journal, self._vendor = journal, vendor
        self._written: dict[str, Value] = {}
        self._unavailable: dict[str, DeviceError] = {}

    def switch(self, setting: Setting) -> None:
        """Whatever is 0 in the setting is left as it was found."""
        limit = (POWER_LIMIT,) if setting.power_limit_w else ()
        ways = self.controls.ways(setting) if setting.core_mhz or setting.mem_mhz else [()]
        ways = [(*limit, *way) for way in ways]
        for knobs in ways:
            if self._unavailable.keys().isdisjoint(knobs):
                self.put_back(keep=knobs)
                if all(self._turn(knob, setting) for knob in knobs):
                    return
        refusals = [self._unavailable[k] for way in ways for k in way if k in self._unavailable]
        raise next((each for each in refusals if isinstance(each, NoPermissionError)), refusals[0])

    def put_back(self, keep: Collection[str] = ()) -> None:
        self._written = {knob: value for knob, value in self._written.items() if knob in keep}
        put_back(self._journal, self.controls.id, self.controls, keep)

    def _turn(self, knob: str, setting: Setting) -> bool:
        controls, journal = self.controls, self._journal
        value = controls.knobs[knob].value_of(setting)
        if self._written.get(knob) == value:
            return True
        present, earlier = read(controls, knob), journal.of(controls.id).get(knob)
        entry = earlier or JournalEntry(self._vendor, controls.id, knob)
        if present is not None:
            found = earlier.found if earlier and _is_ours(earlier, present) else present
            entry = entry._replace(found=found, ours=None)
        journal.put(entry)
        try:
            write(controls, knob, value)
        except (UnsupportedError, NoPermissionError) as refusal:
            if earlier:
                journal.put(earlier)
            else:
                journal.remove(entry)
            self._unavailable[knob] = refusal
            return False
        self._written[knob] = value
        journal.put(entry._replace(applied=True, ours=read(controls, knob)))  # drivers round
        return True


def put_back(
    journal: Journal, device_id: str, controls: Controls | None = None, keep: Collection[str] = ()
) -> None:
    """Tries every knob, the latest first. One that fails stays in the journal, with the cause."""
    failures: list[SynergyError] = []
    for entry in reversed(journal.of(device_id).values()):
        if entry.knob in keep:
            continue
        try:
            controls = controls or open_controls(entry.vendor, device_id)
            # A keeper can die between journalling a knob and learning that the GPU lacks it.
            with suppress(*() if entry.applied else (UnsupportedError,)):
                _undo(controls, entry)
        except DeviceError as error:
            failures.append(error)
            with suppress(SynergyError):
                journal.put(entry._replace(failure=str(error)))
        else:
            with suppress(SynergyError):
                journal.remove(entry)
    if failures:
        raise failures[0]


def power_limits(controls: Controls, journal: Journal | None) -> PowerLimits:
    """The board's, up to the limit that was found. Only reads."""
    if not (present := read(controls, POWER_LIMIT)) or not present[0]:
        raise UnsupportedError("it has no power limit")
    entry = journal and journal.of(controls.id).get(POWER_LIMIT)
    (found,) = entry.found if entry and _is_ours(entry, present) else present
    found_w = found // controls.units_per_watt
    least_w = -(-controls.least_limit() // controls.units_per_watt)
    return PowerLimits(min(least_w, found_w), found_w, found_w)


def _undo(controls: Controls, entry: JournalEntry) -> None:
    present = read(controls, entry.knob)
    if not _is_ours(entry, present):
        _log.info("left as another tool has set it: %s, %s", entry.device_id, entry.knob)
    elif not (entry.found and present == entry.found):
        write(controls, entry.knob, entry.found or None)
        _log.info("restored: %s, %s", entry.device_id, entry.knob)


def _is_ours(entry: JournalEntry, present: Value | None) -> bool:
    return present is None or entry.ours in (None, present)
