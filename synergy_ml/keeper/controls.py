"""Opens a GPU's controls, and is the one place that writes to them."""

import os
from pathlib import Path

from synergy_ml.keeper.amd_knobs import AmdControls
from synergy_ml.keeper.errors import DeviceError, UnsupportedError
from synergy_ml.keeper.knobs import Controls, Knob, Value
from synergy_ml.keeper.nvidia_knobs import NvidiaControls

TAKE_OVER_VARIABLE = "SYNERGY_TAKE_OVER"

_NO = {"", "0", "false", "no", "off"}


def read_only() -> bool:
    """Any value but an explicit "no" forbids writing, so that a misspelling is safe."""
    return os.environ.get("SYNERGY_READ_ONLY", "").strip().lower() not in _NO


def takes_over() -> bool:
    return os.environ.get(TAKE_OVER_VARIABLE, "").strip().lower() not in _NO


def open_controls(vendor: str, device_id: str) -> Controls:
    if vendor == "nvidia":
        return NvidiaControls(device_id)
    if vendor == "amd":
        return AmdControls(device_id)
    raise UnsupportedError(f"nothing can be set on a device of {vendor!r}")


def vendor_of(device_id: str) -> str:
    return "nvidia" if device_id.startswith("GPU-") else "amd"


def device_file(device_id: str) -> Path:
    """Whoever can open it can use the GPU."""
    name = open_controls(vendor_of(device_id), device_id).device_file()
    return Path(os.environ.get("SYNERGY_DEVICE_DIR") or "/dev", name)


def read(controls: Controls, name: str) -> Value | None:
    """None if this knob cannot be read."""
    reader = _knob(controls, name).read
    try:
        return reader() if reader else None
    except UnsupportedError:
        return None


def write(controls: Controls, name: str, value: Value | None) -> None:
    """Without a value, the knob is reset."""
    knob = _knob(controls, name)
    if read_only():
        raise DeviceError("SYNERGY_READ_ONLY is set")
    if value is None:
        knob.reset()
    else:
        knob.write(*value)


def _knob(controls: Controls, name: str) -> Knob:
    if name not in controls.knobs:
        raise DeviceError(f"it has no knob {name!r}")
    return controls.knobs[name]
