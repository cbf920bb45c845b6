"""NVML: calls with their errors translated, and NVIDIA's clock controls."""

from contextlib import suppress
from functools import cached_property
from typing import Any

from synergy_ml.core.settings import Setting
from synergy_ml.keeper.clock_table import ClockTable
from synergy_ml.keeper.errors import DeviceError, NoPermissionError, UnsupportedError

# Values of the enumerations in nvml.h.
CLOCK_CORE, CLOCK_MEMORY = 0, 2
_APPLICATION_CLOCKS_API = 0

_ERRORS: dict[int, tuple[type[DeviceError], str]] = {
    2: (DeviceError, "the driver rejected the request"),
    3: (UnsupportedError, "not supported by this GPU"),
    4: (NoPermissionError, "no permission"),
    6: (DeviceError, "the driver knows no such GPU"),
    9: (UnsupportedError, "the NVIDIA driver is not loaded"),
    12: (UnsupportedError, "no NVIDIA driver (libnvidia-ml.so.1 was not found)"),
    13: (UnsupportedError, "not supported by this driver"),
    15: (DeviceError, "the GPU is lost (it has fallen off the bus)"),
    16: (DeviceError, "the GPU needs a reset"),
    18: (DeviceError, "the NVIDIA driver and its library differ in version; reboot"),
    26: (UnsupportedError, "removed from this driver"),
    27: (DeviceError, "the driver is not ready"),
    999: (DeviceError, "the driver answers 'unknown error', as it does under WSL"),
}


def library() -> Any:
    try:
        import pynvml
    except ImportError:
        raise UnsupportedError("the package nvidia-ml-py is not installed") from None
    return pynvml


def check(status: int) -> None:
    if status:
        kind, cause = _ERRORS.get(status, (DeviceError, f"NVML error {status}"))
        raise kind(cause)


def call(function: str, *arguments: object) -> Any:
    pynvml = library()
    if not hasattr(pynvml, function):
        raise UnsupportedError("not supported by this version of nvidia-ml-py")
    try:
        return getattr(pynvml, function)(*arguments)
    except pynvml.NVMLError as error:
        status = error.value
    except pynvml.NVMLLibraryMismatchError:
        status = pynvml.NVML_ERROR_FUNCTION_NOT_FOUND
    except UnicodeDecodeError:  # as from driver 555 under WSL
        raise DeviceError("the driver's answer is not text") from None
    return check(status)


def read_clock_table(handle: object) -> ClockTable:
    settings = [
        Setting(core_mhz, mem_mhz)
        for mem_mhz in call("nvmlDeviceGetSupportedMemoryClocks", handle)
        for core_mhz in call("nvmlDeviceGetSupportedGraphicsClocks", handle, mem_mhz)
    ]
    default = None
    with suppress(DeviceError):
        default = Setting(
            call("nvmlDeviceGetDefaultApplicationsClock", handle, CLOCK_CORE),
            call("nvmlDeviceGetDefaultApplicationsClock", handle, CLOCK_MEMORY),
        )
    return ClockTable.of(settings, default if default in settings else None)


def application_clocks_are_open(handle: object) -> bool:
    """Whether an administrator has let every user set application clocks."""
    try:
        return not call("nvmlDeviceGetAPIRestriction", handle, _APPLICATION_CLOCKS_API)
    except DeviceError:
        return False


class NvidiaControls:
    """Locked clocks (core from Volta, memory from Ampere), else application clocks."""

    _openings = 0  # NVML counts them, and closes the GPUs after as many shutdowns

    @classmethod
    def close_all(cls) -> None:
        """While a process has a GPU open, no one can reset it, set up MIG or unload the driver."""
        while cls._openings:
            cls._openings -= 1
            with suppress(DeviceError):
                call("nvmlShutdown")

    def __init__(self, uuid: str) -> None:
        call("nvmlInit")
        NvidiaControls._openings += 1
        self._handle = call("nvmlDeviceGetHandleByUUID", uuid)
        # Another spelling of one GPU would slip past the keeper's record of who holds it.
        if call("nvmlDeviceGetUUID", self._handle) != uuid or not uuid.startswith("GPU-"):
            raise DeviceError("not the UUID of a whole GPU")

    @cached_property
    def clocks(self) -> ClockTable:
        return read_clock_table(self._handle)

    def ways(self, setting: Setting, *, with_memory: bool) -> list[tuple[str, ...]]:
        if not with_memory or len(self.clocks.memory_clocks_mhz) == 1:
            return [("core",), ("application",)]
        ways: list[tuple[str, ...]] = [("memory", "core"), ("application",)]
        if setting.mem_mhz == self.clocks.default.mem_mhz:
            ways.insert(1, ("core",))  # under load, memory runs at its default unasked
        return ways

    def restricts_application_clocks(self) -> bool:
        return bool(call("nvmlDeviceGetAPIRestriction", self._handle, _APPLICATION_CLOCKS_API))

    def pin(self, knob: str, setting: Setting) -> None:
        core_mhz, mem_mhz = setting.core_mhz, setting.mem_mhz
        if knob == "access":
            call("nvmlDeviceSetAPIRestriction", self._handle, _APPLICATION_CLOCKS_API, 0)
        elif knob == "core":
            call("nvmlDeviceSetGpuLockedClocks", self._handle, core_mhz, core_mhz)
        elif knob == "memory":
            call("nvmlDeviceSetMemoryLockedClocks", self._handle, mem_mhz, mem_mhz)
        else:
            call("nvmlDeviceSetApplicationsClocks", self._handle, mem_mhz, core_mhz)

    def unpin(self, knob: str) -> None:
        if knob == "access":
            call("nvmlDeviceSetAPIRestriction", self._handle, _APPLICATION_CLOCKS_API, 1)
            return
        resets = {
            "core": "nvmlDeviceResetGpuLockedClocks",
            "memory": "nvmlDeviceResetMemoryLockedClocks",
            "application": "nvmlDeviceResetApplicationsClocks",
        }
        call(resets[knob], self._handle)
