"""AMD SMI: calls with their errors translated, and AMD's clock controls."""

import ctypes
import io
from contextlib import redirect_stdout
from functools import cache, cached_property
from typing import Any

from synergy_ml.core.settings import Setting
from synergy_ml.keeper.clock_table import ClockTable
from synergy_ml.keeper.errors import DeviceError, NoPermissionError, UnsupportedError

_HZ_PER_MHZ = 1_000_000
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


def _levels_mhz(handle: object, clock: str) -> list[int]:
    """Numbered as the driver does. The package's own function hides whether the first entry is
    deep sleep, which has no number."""
    amdsmi = library()
    bindings, clock_type = amdsmi.amdsmi_wrapper, amdsmi.AmdSmiClkType[clock]
    levels = bindings.amdsmi_frequencies_t()
    if status := bindings.amdsmi_get_clk_freq(handle, clock_type, ctypes.byref(levels)):
        raise _translated(amdsmi.AmdSmiLibraryException(status))
    first = int(getattr(levels, "has_deep_sleep", False))
    return [round(hertz / _HZ_PER_MHZ) for hertz in levels.frequency[first : levels.num_supported]]


def read_clock_table(handle: object) -> ClockTable:
    """There is no default clock: the baseline is automatic mode."""
    cores_mhz, memories_mhz = _levels_mhz(handle, "SYS"), _levels_mhz(handle, "MEM")
    if 1 < len(cores_mhz) <= _LEVELS_IF_CONTINUOUS:
        # A cap must lie above the least clock.
        least_mhz, greatest_mhz = min(cores_mhz) + _CONTINUOUS_STEP_MHZ, max(cores_mhz)
        cores_mhz = [*range(least_mhz, greatest_mhz, _CONTINUOUS_STEP_MHZ), greatest_mhz]
    return ClockTable.of(
        Setting(core, mem) for core in cores_mhz for mem in memories_mhz if core and mem
    )


class AmdControls:
    """Allows one level, or caps a continuous clock. Level AUTO frees all, so there is one knob."""

    def __init__(self, uuid: str) -> None:
        self._has_moved_memory = False  # some GPUs list several memory clocks, yet set none
        for handle in list_handles():
            if call("amdsmi_get_gpu_device_uuid", handle) == uuid:
                self._handle = handle
                return
        raise DeviceError("the driver knows no such GPU")

    @cached_property
    def clocks(self) -> ClockTable:
        return read_clock_table(self._handle)

    def ways(self, setting: Setting, *, with_memory: bool) -> list[tuple[str, ...]]:
        return [("level",)]

    def pin(self, knob: str, setting: Setting) -> None:
        try:
            if 1 < len(_levels_mhz(self._handle, "SYS")) <= _LEVELS_IF_CONTINUOUS:
                call("amdsmi_set_gpu_clk_limit", self._handle, "sclk", "max", setting.core_mhz)
            else:
                self._allow_only("SYS", "sclk", setting.core_mhz)
            if self._has_moved_memory or setting.mem_mhz != self.clocks.default.mem_mhz:
                self._allow_only("MEM", "mclk", setting.mem_mhz)
                self._has_moved_memory = True
        except UnsupportedError as error:
            # These calls switch to manual mode before they can fail, and that must be undone.
            raise DeviceError(str(error)) from None

    def unpin(self, knob: str) -> None:
        call("amdsmi_set_gpu_perf_level", self._handle, library().AmdSmiDevPerfLevel.AUTO)
        self._has_moved_memory = False

    def _allow_only(self, clock: str, name: str, mhz: int) -> None:
        levels_mhz = _levels_mhz(self._handle, clock)
        if mhz not in levels_mhz:
            raise DeviceError(f"the driver no longer lists {mhz} MHz")
        call("amdsmi_set_clk_freq", self._handle, name, 1 << levels_mhz.index(mhz))
