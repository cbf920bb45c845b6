"""An AMD GPU's controls. Which levels of a clock are allowed cannot be read; all the others can."""

from contextlib import suppress
from functools import cached_property, partial
from typing import Any

from synergy_ml.core.settings import Setting
from synergy_ml.keeper import amd_smi
from synergy_ml.keeper.amd_smi import call, levels_mhz, library
from synergy_ml.keeper.clock_table import ClockTable
from synergy_ml.keeper.errors import DeviceError, UnsupportedError
from synergy_ml.keeper.knobs import POWER_LIMIT, Knob, Value

# Values of amdsmi_dev_perf_level_t in amdsmi.h.
_AUTO, _MANUAL, _DETERMINISM = 0, 3, 8
_CLOCK_TYPES = {"sclk": "SYS", "mclk": "MEM"}


class AmdControls:
    """In manual mode, allows one level of a clock, or caps one that is continuous."""

    units_per_watt = 1_000_000

    def __init__(self, device_id: str) -> None:
        """A UUID that several GPUs share opens the first of them, under its full id."""
        handles = {amd_smi.device_id(handle): handle for handle in amd_smi.list_handles()}
        named = [each for each in handles if device_id in (each, each.partition("@")[0])]
        if not named:
            raise DeviceError("the driver knows no such GPU")
        self.id, self._handle = named[0], handles[named[0]]
        self.knobs = {
            "level": Knob(lambda _: (_MANUAL,), self._set_level, self._free, self._level),
            "core levels": self._levels_knob("sclk", "core_mhz"),
            "memory levels": self._levels_knob("mclk", "mem_mhz"),
            "core cap": self._cap_knob("sclk", "core_mhz"),
            "memory cap": self._cap_knob("mclk", "mem_mhz"),
            POWER_LIMIT: Knob(
                lambda setting: (setting.power_limit_w * self.units_per_watt,),
                partial(self._call, "set_power_cap", 0),
                lambda: None,
                lambda: (self._call("get_power_cap_info")["power_cap"],),
            ),
        }

    @cached_property
    def clocks(self) -> ClockTable:
        return amd_smi.read_clock_table(self._handle)

    def ways(self, setting: Setting) -> list[tuple[str, ...]]:
        core = ["core cap" if self._is_continuous else "core levels"] if setting.core_mhz else []
        if setting.mem_mhz in (0, self.clocks.default.mem_mhz):
            return [("level", *core)]
        # An MI300's memory clock can only be capped.
        return [("level", *core, memory) for memory in ("memory levels", "memory cap")]

    def least_limit(self) -> int:
        """Instinct boards state 0, which the driver takes for "the default"."""
        limits = self._call("get_power_cap_info")
        return int(limits["min_power_cap"] or limits["max_power_cap"] // 4)

    def lock_refusal(self) -> str | None:
        if not hasattr(library(), "amdsmi_get_gpu_enumeration_info"):  # new in that release
            return "setting its clocks needs ROCm 6.4 or later"
        return None

    def seen_lock(self, own_mhz: int = 0) -> str | None:
        with suppress(DeviceError):
            if self._level() == (_DETERMINISM,):
                return "its clocks are in determinism mode"
            if self._level() == (_MANUAL,) and not self._is_continuous:
                return "its clocks are held at chosen levels"
        return None

    def unlocking(self) -> list[str]:
        return ["level"]

    def device_file(self) -> str:
        return f"dri/renderD{self._call('get_gpu_enumeration_info')['drm_render']}"

    def process_ids(self) -> list[int]:
        return [process["pid"] for process in self._call("get_gpu_process_list")]

    @cached_property
    def _is_continuous(self) -> bool:
        return amd_smi.is_continuous(self._levels_mhz("sclk"))

    def _levels_knob(self, clock: str, field: str) -> Knob:
        def mask(setting: Setting) -> Value:
            if (mhz := getattr(setting, field)) not in (listed := self._levels_mhz(clock)):
                raise DeviceError(f"the driver no longer lists {mhz} MHz")
            return (1 << listed.index(mhz),)

        allow = partial(self._in_manual_mode, "set_clk_freq", clock)
        return Knob(mask, allow, lambda: allow((1 << len(self._levels_mhz(clock))) - 1))

    def _cap_knob(self, clock: str, field: str) -> Knob:
        def read() -> Value:
            mhz = self._call("get_gpu_od_volt_info")[f"curr_{clock}_range"]["upper_bound"]
            if not (isinstance(mhz, int) and mhz):
                raise UnsupportedError("its cap cannot be read")
            return (mhz if mhz < amd_smi.HZ_PER_MHZ else round(mhz / amd_smi.HZ_PER_MHZ),)

        cap = partial(self._in_manual_mode, "set_gpu_clk_limit", clock, "max")
        return Knob(
            lambda setting: (getattr(setting, field),),
            cap,
            lambda: cap(max(self._levels_mhz(clock))),
            read,
        )

    def _in_manual_mode(self, function: str, *arguments: object) -> None:
        """These calls switch to that mode, even when they fail. The level is another knob's."""
        level = self._level()
        try:
            self._call(function, *arguments)
        finally:
            if level != self._level():
                self._set_level(*level)

    def _free(self) -> None:
        """Automatic mode frees an Instinct's clocks, but a Radeon's cap may outlive it."""
        self._set_level(_AUTO)
        cap, highest = self.knobs["core cap"], (max(self._levels_mhz("sclk")),)
        with suppress(UnsupportedError):
            if self._is_continuous and cap.read and cap.read() < highest:
                cap.reset()

    def _level(self) -> Value:
        name = self._call("get_gpu_perf_level").removeprefix("AMDSMI_DEV_PERF_LEVEL_")
        return (int(library().AmdSmiDevPerfLevel[name]),)

    def _set_level(self, level: int) -> None:
        self._call("set_gpu_perf_level", library().AmdSmiDevPerfLevel(level))

    def _levels_mhz(self, clock: str) -> list[int]:
        return levels_mhz(self._handle, _CLOCK_TYPES[clock])

    def _call(self, function: str, *arguments: object) -> Any:
        return call(f"amdsmi_{function}", self._handle, *arguments)
