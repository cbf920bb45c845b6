"""The SYnergy paper's mechanism: opening application clocks to every user, for one job."""

from synergy_ml.keeper.controls import open_controls, read, write
from synergy_ml.keeper.errors import DeviceError, UnsupportedError
from synergy_ml.keeper.journal import Journal, JournalEntry
from synergy_ml.keeper.nvidia_knobs import NvidiaControls


def open_application_clocks(journal: Journal, device_id: str) -> None:
    """Raises UnsupportedError where the driver has dropped the call. What is open is left so."""
    controls = NvidiaControls(device_id)
    if not controls.restricts_application_clocks():
        return
    entry = JournalEntry(
        "nvidia", device_id, "application", found=read(controls, "application") or ()
    )
    journal.put(entry)
    try:
        write(controls, "access", (0,))
    except UnsupportedError:
        journal.remove(entry)
        raise


def close_application_clocks(journal: Journal) -> dict[str, str | None]:
    """Closes, then undoes whatever the job set. Returns, by device, why it failed or None."""
    outcomes: dict[str, str | None] = {}
    for entry in journal.entries:
        outcomes[entry.device_id] = None
        for knob, found in (("access", None), (entry.knob, entry.found or None)):
            try:
                write(open_controls(entry.vendor, entry.device_id), knob, found)
            except DeviceError as error:
                outcomes[entry.device_id] = str(error)
        if not outcomes[entry.device_id]:
            journal.remove(entry)
    return outcomes
