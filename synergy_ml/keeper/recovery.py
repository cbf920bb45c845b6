"""Finds and mends what a killed keeper has left behind."""

import time
from contextlib import closing, suppress
from dataclasses import dataclass, field

from synergy_ml.base.errors import SynergyError
from synergy_ml.keeper.client import KeeperClient, connect_if_running, is_served
from synergy_ml.keeper.controls import open_controls, write
from synergy_ml.keeper.errors import DeviceError, UnsupportedError
from synergy_ml.keeper.journal import Journal
from synergy_ml.keeper.lending import Lender
from synergy_ml.keeper.state import StateFolder

_PATIENCE_S = 10.0
_REMEDY = "Run `sudo synergy-ml restore`."


@dataclass(frozen=True)
class Recovery:
    restored: dict[str, str | None] = field(default_factory=dict)  # by device: why not, or None
    held: dict[str, int] = field(default_factory=dict)  # by device: the living holder's process


def recover(folder: StateFolder) -> Recovery:
    """Restore what the journal names, except what a running program still holds."""
    if not folder.path.exists():
        return Recovery()
    folder.prepare()
    deadline_s = time.monotonic() + _PATIENCE_S
    while time.monotonic() < deadline_s:
        with folder.lock() as held:
            if held:
                return Recovery(Lender(Journal(folder.journal)).mend())
        if running := connect_if_running(folder):
            with running, closing(KeeperClient(folder)) as client:
                reply = client.mend()
            return Recovery(reply["restored"], reply["held"])
        time.sleep(0.05)  # a keeper is just starting or leaving
    raise DeviceError(f"A keeper has {folder.path} but does not answer. End it, and try again.")


def readable_journal() -> Journal | None:
    """That of the keeper in use, unless it is damaged or closed to this user."""
    try:
        return Journal(StateFolder.in_use().journal)
    except (SynergyError, OSError):
        return None


def left_behind() -> dict[str, str]:
    """By device, what a journal names that no keeper will put back by itself. Only reads."""
    found: dict[str, str] = {}
    for folder in (StateFolder.of_user(), StateFolder.of_service()):
        with suppress(SynergyError, OSError):
            entries = Journal(folder.journal).entries
            is_kept = bool(entries) and is_served(folder)
            for entry in entries:
                if entry.failure or not is_kept:
                    cause = entry.failure or "its keeper was killed"
                    found[entry.device_id] = f"A setting was left behind ({cause}). {_REMEDY}"
    return found


def unexpected_setting(vendor: str, device_id: str) -> str | None:
    """A sentence on what was left behind, or on a lock that no journal explains. Only reads."""
    if left := left_behind().get(device_id):
        return left

    def is_lent() -> bool:
        return bool((journal := readable_journal()) and journal.of(device_id))

    with suppress(DeviceError):  # a keeper may switch at any moment, so it is asked on both sides
        if (
            not is_lent()
            and (sign := open_controls(vendor, device_id).seen_lock())
            and not is_lent()
        ):
            remedy = f"If it was left behind, run `sudo synergy-ml restore --device {device_id}`."
            return f"{sign[0].upper()}{sign[1:]} by another program. {remedy}"
    return None


def unlock(vendor: str, device_id: str) -> None:
    """Free a GPU's clocks, for when its journal is lost. Its power limit may be the site's."""
    controls = open_controls(vendor, device_id)
    failures = []
    for knob in controls.unlocking():
        try:
            write(controls, knob, None)
        except UnsupportedError:
            continue
        except DeviceError as error:
            failures.append(error)
    if failures:
        raise failures[0]
