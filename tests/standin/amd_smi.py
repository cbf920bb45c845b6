"""The real amdsmi package over a library whose functions are answered from Python.

The package checks every argument, and fills and reads its own structures, as it does on ROCm.
"""

import ctypes
import re
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path

from synergy_ml.keeper import amd_smi
from tests.standin.nvml import compile_library

NOT_SUPPORTED, NO_PERMISSION = 2, 10
SYS, MEM = 0, 4
_RESOLUTION_UJ = 15.3


@dataclass
class AmdGpu:
    number: int
    hsa_id: int
    name: str = "Instinct MI100"
    power_w: int = 200
    has_counter: bool = True
    set_status: int = 0
    levels_mhz: dict = field(
        default_factory=lambda: {SYS: [300, 900, 1200, 1502], MEM: [600, 1200]}
    )
    allowed: dict = field(default_factory=dict)  # by clock: a mask of levels
    manual: bool = False
    cap_mhz: int | None = None

    @property
    def id(self):
        return f"{self.number}aff738c-0000-1000-8000-000000000000"


class _Answers:
    """Each method stands for the C function of its name, and gets the structures themselves."""

    def __init__(self, gpus):
        self.gpus = gpus

    def init(self, flags):
        pass

    def get_socket_handles(self, count, handles):
        count.value = 1

    def get_processor_handles(self, socket, count, handles):
        count.value = len(self.gpus)
        if handles:
            handles[:] = range(1, len(self.gpus) + 1)

    def get_gpu_device_uuid(self, gpu, length, uuid):
        uuid.value = gpu.id.encode()

    def get_gpu_asic_info(self, gpu, info):
        info.market_name = gpu.name.encode(errors="surrogateescape")

    def get_gpu_enumeration_info(self, gpu, info):
        info.hsa_id, info.hip_uuid = gpu.hsa_id, f"GPU-{gpu.number}e5f00112233aabb".encode()

    def get_energy_count(self, gpu, accumulator, resolution, timestamp):
        resolution.value = _RESOLUTION_UJ
        accumulator.value = int(
            gpu.has_counter * time.monotonic() * gpu.power_w * 1e6 / _RESOLUTION_UJ
        )

    def get_power_info(self, gpu, info):
        info.current_socket_power, info.average_socket_power = 0xFFFF, gpu.power_w or 0xFFFF

    def get_clk_freq(self, gpu, clock, levels):
        listed_mhz = [19, *gpu.levels_mhz[clock]] if clock == SYS else gpu.levels_mhz[clock]
        levels.has_deep_sleep, levels.num_supported = clock == SYS, len(listed_mhz)
        levels.frequency[: len(listed_mhz)] = [mhz * 10**6 for mhz in listed_mhz]

    def get_clock_info(self, gpu, clock, info):
        info.clk = gpu.levels_mhz[clock][gpu.allowed.get(clock, 0).bit_length() - 1]

    def get_temp_metric(self, gpu, sensor, metric, celsius):
        celsius.value = 61

    def set_clk_freq(self, gpu, clock, mask):
        gpu.manual = gpu.set_status != NO_PERMISSION
        if not gpu.set_status:
            gpu.allowed[clock] = mask.value
        return gpu.set_status

    def set_gpu_clk_limit(self, gpu, clock, limit, mhz):
        assert (clock.value, limit.value) == (SYS, 1)
        gpu.manual, gpu.cap_mhz = True, mhz.value

    def set_gpu_perf_level(self, gpu, level):
        assert level == 0
        gpu.manual, gpu.allowed, gpu.cap_mhz = False, {}, None


def _as_function(answer, gpus):
    def function(*arguments):
        arguments = [getattr(each, "_obj", each) for each in arguments]  # undoes byref
        if isinstance(arguments[0], ctypes.c_void_p) and arguments[0].value:
            arguments[0] = gpus[arguments[0].value - 1]
        return answer(*arguments) or 0

    return function


@contextmanager
def installed(folder, patch):
    """For this process only. Functions without an answer say "not supported"."""
    wrapper = Path(find_spec("amdsmi").origin).with_name("amdsmi_wrapper.py").read_text()
    names = set(re.findall(r"_libraries\['libamd_smi.so'\]\.(\w+)", wrapper))
    source = folder / "amd_smi.c"
    source.write_text("".join(f"int {name}() {{ return {NOT_SUPPORTED}; }}\n" for name in names))
    library = compile_library(source, folder / "lib" / "libamd_smi.so")
    patch.setenv("ROCM_HOME", str(folder))
    patch.delenv("ROCR_VISIBLE_DEVICES", raising=False)
    _forget_package()
    try:
        bindings = amd_smi.library().amdsmi_wrapper
        assert bindings._libraries["libamd_smi.so"]._name == str(library)
        gpus = [AmdGpu(number=1, hsa_id=5), AmdGpu(number=2, hsa_id=4)]
        for name in [name for name in vars(_Answers) if not name.startswith("_")]:
            function = _as_function(getattr(_Answers(gpus), name), gpus)
            patch.setattr(bindings, f"amdsmi_{name}", function)
        yield gpus
    finally:
        _forget_package()


def _forget_package():
    amd_smi._import.cache_clear()
    for name in [name for name in sys.modules if name.partition(".")[0] == "amdsmi"]:
        del sys.modules[name]
