"""An NVIDIA GPU's controls. Locked clocks cannot be read; all the others can."""

from contextlib import suppress
from functools import cached_property, partial
from typing import Any

from synergy_ml.core.settings import Setting
from synergy_ml.keeper.clock_table import ClockTable
from synergy_ml.keeper.errors import DeviceError, UnsupportedError
from synergy_ml.keeper.knobs import POWER_LIMIT, Knob, Value
from synergy_ml.keeper.nvml import (
    APPLICATION_CLOCKS_API,
    CLOCK_CORE,
    CLOCK_MEMORY,
    call,
    read_clock_table,
)

# From nvml.h.
_REASON_IDLE, _REASON_CLOCK_SETTING = 0x1, 0x2
_VOLTA = 5
_ROUNDING_MHZ = 15


class NvidiaControls:
    """Locked clocks (core from Volta, memory from Ampere), else application clocks."""

    units_per_watt = 1000
    _is_open = False

    @classmethod
    def close_all(cls) -> None:
        """While a process has a GPU open, no one can reset it, set up MIG or unload the driver."""
        if cls._is_open:
            cls._is_open = False
            with suppress(DeviceError):
                call("nvmlShutdown")

    def __init__(self, uuid: str) -> None:
        if not self._is_open:  # NVML counts openings, and wants as many shutdowns
            call("nvmlInit")
            NvidiaControls._is_open = True
        self._handle = call("nvmlDeviceGetHandleByUUID", uuid)
        self.id: str = self._call("GetUUID")
        if not self.id.startswith("GPU-"):
            raise DeviceError("not the UUID of a whole GPU")
        ask = self._call
        self.knobs = {
            "core": Knob(
                lambda setting: (setting.core_mhz,) * 2,
                partial(ask, "SetGpuLockedClocks"),
                partial(ask, "ResetGpuLockedClocks"),
            ),
            "memory": Knob(
                lambda setting: (setting.mem_mhz,) * 2,
                partial(ask, "SetMemoryLockedClocks"),
                partial(ask, "ResetMemoryLockedClocks"),
            ),
            "application": Knob(
                lambda setting: (setting.mem_mhz or self.clocks.default.mem_mhz, setting.core_mhz),
                partial(ask, "SetApplicationsClocks"),
                partial(ask, "ResetApplicationsClocks"),
                self._own_application_clocks,
            ),
            "access": Knob(
                lambda _: (0,),
                partial(ask, "SetAPIRestriction", APPLICATION_CLOCKS_API),
                partial(ask, "SetAPIRestriction", APPLICATION_CLOCKS_API, 1),
            ),
            POWER_LIMIT: Knob(
                lambda setting: (setting.power_limit_w * self.units_per_watt,),
                partial(ask, "SetPowerManagementLimit"),
                lambda: None,
                lambda: (ask("GetPowerManagementLimit"),),
            ),
        }

    @cached_property
    def clocks(self) -> ClockTable:
        return read_clock_table(self._handle)

    def ways(self, setting: Setting) -> list[tuple[str, ...]]:
        if not setting.core_mhz:
            return [("memory",)]
        if not setting.mem_mhz or len(self.clocks.memory_clocks_mhz) == 1:
            return [("core",), ("application",)]
        ways: list[tuple[str, ...]] = [("memory", "core"), ("application",)]
        if setting.mem_mhz == self.clocks.default.mem_mhz:
            ways.insert(1, ("core",))  # under load, memory runs at its default unasked
        return ways

    def least_limit(self) -> int:
        return int(self._call("GetPowerManagementLimitConstraints")[0])

    def lock_refusal(self) -> str | None:
        with suppress(UnsupportedError):
            if self._call("GetArchitecture") < _VOLTA and not self.clocks.default_is_stated:
                return "it has neither locked clocks nor application clocks"
        return None

    def seen_lock(self, own_mhz: int = 0) -> str | None:
        """The reason "applications clocks setting" is given for a lock too. But untouched GPUs
        also give it, when they stand at their application clock; so the clock must be another."""
        with suppress(DeviceError):
            reasons = self._reasons()
            if reasons & ~_REASON_IDLE != _REASON_CLOCK_SETTING:
                return None
            core_mhz, clocks = self._call("GetClockInfo", CLOCK_CORE), self.clocks
            explained_mhz = [clocks.highest_mhz, clocks.default.core_mhz, own_mhz]
            explained_mhz += [clocks.settings[0].core_mhz] * (reasons & _REASON_IDLE)
            with suppress(UnsupportedError):
                explained_mhz.append(self._call("GetApplicationsClock", CLOCK_CORE))
            if all(abs(core_mhz - mhz) >= _ROUNDING_MHZ for mhz in explained_mhz):
                return f"its core clock is locked at {core_mhz} MHz"
        return None

    def unlocking(self) -> list[str]:
        """Where locks exist, application clocks are the site's."""
        with suppress(UnsupportedError):
            if self._call("GetArchitecture") >= _VOLTA:
                return ["core", "memory"]
        return ["core", "memory", "application"]

    def device_file(self) -> str:
        return f"nvidia{self._call('GetMinorNumber')}"

    def process_ids(self) -> list[int]:
        processes = self._call("GetComputeRunningProcesses")
        for kind in ("Graphics", "MPSCompute"):
            with suppress(UnsupportedError):
                processes += self._call(f"Get{kind}RunningProcesses")
        return [each.pid for each in processes]

    def restricts_application_clocks(self) -> bool:
        return bool(self._call("GetAPIRestriction", APPLICATION_CLOCKS_API))

    def _own_application_clocks(self) -> Value:
        """Empty at the factory's. Those are put back by a reset, which also lets the GPU boost."""
        present, factory = (
            tuple(self._call(name, clock) for clock in (CLOCK_MEMORY, CLOCK_CORE))
            for name in ("GetApplicationsClock", "GetDefaultApplicationsClock")
        )
        return () if present == factory else present

    def _reasons(self) -> int:
        with suppress(UnsupportedError):
            return int(self._call("GetCurrentClocksEventReasons"))
        return int(self._call("GetCurrentClocksThrottleReasons"))

    def _call(self, function: str, *arguments: object) -> Any:
        return call(f"nvmlDevice{function}", self._handle, *arguments)
