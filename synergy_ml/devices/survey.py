"""Everything that can be said of a device without writing to it."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from synergy_ml.devices.actuator import Actuator
from synergy_ml.devices.device import Device, optional
from synergy_ml.keeper.controls import read_only
from synergy_ml.keeper.errors import DeviceError
from synergy_ml.keeper.recovery import unexpected_setting


def describe(device: Device, index: int | None) -> dict[str, Any]:
    _, no_counter = _attempt(device.energy_j)
    power_w, no_power = _attempt(device.power_w)
    refusal = device.clock_refusal()
    if not refusal and read_only() and device.vendor != "replay":
        refusal = "SYNERGY_READ_ONLY is set. Unset it to let clocks be set."
    limits = Actuator(device).power_limits
    description = {
        "index": index,
        "id": device.id,
        "name": device.name,
        "vendor": device.vendor,
        "pci_address": device.pci_address,
        "energy_method": "counter" if not no_counter else "power" if not no_power else "unknown",
        "counter_problem": no_counter,
        "power_w": power_w,
        "power_problem": no_power,
        **asdict(device.status()),
        "clocks": _clocks(device),
        "power_limits": limits and asdict(limits),
        "left_behind": unexpected_setting(device.vendor, device.id),
        "can_set_clocks": refusal is None,
        "remedy": refusal,
        "caveat": device.caveat,
    }
    return description | {"energy_method": "replayed"} if device.vendor == "replay" else description


def _attempt(read: Callable[[], float]) -> tuple[float | None, str | None]:
    try:
        return read(), None
    except DeviceError as error:
        return None, str(error)


def _clocks(device: Device) -> dict[str, Any] | None:
    if (table := optional(device.clocks)) is None:
        return None
    return {
        "default": table.default.to_json(),
        "default_is_stated": table.default_is_stated,
        "site_rule": table.site_rule,
        "supported": [
            {"mem_mhz": mem_mhz, "core_mhz": table.core_clocks_mhz(mem_mhz)}
            for mem_mhz in table.memory_clocks_mhz
        ],
    }
