"""The record of what may be pinned, written before the hardware is."""

from pathlib import Path
from typing import NamedTuple

from synergy_ml.base.files import JsonFormat, write_state
from synergy_ml.keeper.controls import KNOBS

_FORMAT = JsonFormat(
    "clock journal",
    1,
    "Unlock the GPUs with `synergy-ml restore --device ID`, then delete this file.",
)


class Pin(NamedTuple):
    vendor: str
    device_id: str
    knob: str


class Journal:
    """The file exists only while something may be pinned."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._applied = self._read() if path.exists() else {}

    @property
    def pins(self) -> list[Pin]:
        return list(self._applied)

    def was_applied(self, pin: Pin) -> bool:
        """Whether the driver is known to have taken it."""
        return self._applied.get(pin, False)

    def add(self, pin: Pin) -> None:
        if pin not in self._applied:
            self._write({**self._applied, pin: False})

    def confirm(self, pin: Pin) -> None:
        if not self.was_applied(pin):
            self._write({**self._applied, pin: True})

    def remove(self, pin: Pin) -> None:
        self._write({other: known for other, known in self._applied.items() if other != pin})

    def _write(self, applied: dict[Pin, bool]) -> None:
        if entries := [{**pin._asdict(), "applied": known} for pin, known in applied.items()]:
            write_state(self._path, _FORMAT.dumps({"pins": entries}), mode=0o600)
        else:
            self._path.unlink(missing_ok=True)
        self._applied = applied

    def _read(self) -> dict[Pin, bool]:
        document = _FORMAT.read(self._path)
        try:
            pins = {
                Pin(*(entry[key] for key in Pin._fields)): entry.get("applied") is True
                for entry in document["pins"]
            }
            if all(pin.knob in KNOBS[pin.vendor] and type(pin.device_id) is str for pin in pins):
                return pins
        except (KeyError, TypeError):
            pass
        raise _FORMAT.damaged(self._path, "key 'pins'")
