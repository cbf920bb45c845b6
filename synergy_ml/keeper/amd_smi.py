"""AMD SMI: calls with their errors translated."""

import ctypes
import io
from contextlib import redirect_stdout, suppress
from functools import cache
from typing import Any

from synergy_ml.core.settings import Setting
from synergy_ml.keeper.clock_table import ClockTable
from synergy_ml.keeper.errors import DeviceError, NoPermissionError, UnsupportedError

HZ_PER_MHZ = 1_000_000
# Where the clock is continuous, the driver lists only its least, present and greatest value.
_LEVELS_IF_CONTINUOUS = 3
_CONTINUOUS_STEP_MHZ = 25
# Values of amdsmi_status_t in amdsmi.h.
_NOT_SUPPORTED, _NOT_YET_IMPLEMENTED, _NO_PERMISSION = 2, 3, 10


@cache
def _import() -> Any:
    try:
        with redirect_stdout(io.StringIO()):  # without ROCm it prints, then raises KeyError
            import amdsmi
    except (ImportError, KeyError, OSError, AttributeError):
        return None
    return amdsmi


def library() -> Any:
    if (amdsmi := _import()) is None:
        raise UnsupportedError("no AMD SMI (it needs ROCm, and the amdsmi package of that release)")
    return amdsmi


def call(function: str, *arguments: object) -> Any:
    amdsmi = library()
    if not hasattr(amdsmi, function):
        raise UnsupportedError("not supported by this version of AMD SMI")
    try:
        return getattr(amdsmi, function)(*arguments)
    except amdsmi.AmdSmiLibraryException as error:
        raise _translated(error) from None
    except amdsmi.AmdSmiException as error:
        raise DeviceError(" ".join(str(error).split())) from None
    except UnicodeDecodeError:
        raise DeviceError("the driver's answer is not text") from None


def _translated(error: Any) -> DeviceError:
    if error.err_code in (_NOT_SUPPORTED, _NOT_YET_IMPLEMENTED):
        return UnsupportedError("not supported by this GPU")
    if error.err_code == _NO_PERMISSION:
        return NoPermissionError("no permission")
    return DeviceError(error.err_info)


def list_handles() -> list[object]:
    call("amdsmi_init")
    return list(call("amdsmi_get_processor_handles"))


def device_id(handle: object) -> str:
    """Its UUID, and its PCI address too where another GPU has the same UUID."""
    uuid: str = call("amdsmi_get_gpu_device_uuid", handle)
    uuids = []
    for each in list_handles():
        with suppress(DeviceError):
            uuids.append(call("amdsmi_get_gpu_device_uuid", each))
    return f"{uuid}@{call('amdsmi_get_gpu_device_bdf', handle)}" if uuids.count(uuid) > 1 else uuid


def is_continuous(listed_mhz: list[int]) -> bool:
    return 1 < len(listed_mhz) <= _LEVELS_IF_CONTINUOUS


def levels_mhz(handle: object, clock: str) -> list[int]:
    """Numbered as the driver does. The package's own function hides whether the first entry is
    deep sleep, which has no number."""
    amdsmi = library()
    bindings, clock_type = amdsmi.amdsmi_wrapper, amdsmi.AmdSmiClkType[clock]
    levels = bindings.amdsmi_frequencies_t()
    if status := bindings.amdsmi_get_clk_freq(handle, clock_type, ctypes.byref(levels)):
        raise _translated(amdsmi.AmdSmiLibraryException(status))
    first = int(getattr(levels, "has_deep_sleep", False))
    return [round(hertz / HZ_PER_MHZ) for hertz in levels.frequency[first : levels.num_supported]]


def read_clock_table(handle: object) -> ClockTable:
    """There is no default clock: the baseline is automatic mode."""
    cores_mhz, memories_mhz = levels_mhz(handle, "SYS"), levels_mhz(handle, "MEM")
    if is_continuous(cores_mhz):
        # A cap must lie above the least clock.
        least_mhz, greatest_mhz = min(cores_mhz) + _CONTINUOUS_STEP_MHZ, max(cores_mhz)
        cores_mhz = [*range(least_mhz, greatest_mhz, _CONTINUOUS_STEP_MHZ), greatest_mhz]
    return ClockTable.of(
        Setting(core, mem) for core in cores_mhz for mem in memories_mhz if core and mem
    )
