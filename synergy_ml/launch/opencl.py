"""OpenCL kernels through PyOpenCL."""

import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import pyopencl
from numpy.typing import NDArray

from synergy_ml.base.errors import InputError
from synergy_ml.core.features import Dim3
from synergy_ml.launch.interface import (
    DeviceFailedError,
    Hardware,
    KernelError,
    KernelSource,
    defines_in,
    folders_in,
    nvidia_fp32_lanes,
)
from synergy_ml.launch.kernels import Call, UserKernel, as_tuple

cl: Any = pyopencl  # its annotations differ from release to release

# CL_DEVICE_NOT_AVAILABLE, CL_OUT_OF_RESOURCES (what drivers answer after a fault),
# CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST, CL_INVALID_COMMAND_QUEUE, and NVIDIA's own -9999.
_DEVICE_FAILED = frozenset({-2, -5, -14, -36, -9999})
_OUT_OF_MEMORY = frozenset({-4, -6, -61})
_BUILD_FAILED = -11
_filters_lock = threading.Lock()  # threads that overlap in `catch_warnings` leave a filter behind


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except cl.Error as error:
        if error.code in _DEVICE_FAILED:
            raise DeviceFailedError(f"OpenCL reports {error}") from None
        if error.code in _OUT_OF_MEMORY:
            raise KernelError(f"out of device memory: {error}") from None
        cause = "it does not compile:" if error.code == _BUILD_FAILED else "OpenCL reports"
        raise KernelError(f"{cause} {error}") from None


def all_devices() -> list[Any]:
    """Of every platform, in OpenCL's order, and once even if the loader finds a driver twice."""
    found = []
    with suppress(cl.Error):  # no driver is installed
        for platform in cl.get_platforms():
            with suppress(cl.Error):  # a driver without its hardware
                found += platform.get_devices()
    return list({device.int_ptr: device for device in found}.values())


def pci_address_of(device: Any) -> str | None:
    extensions = device.extensions.split()
    try:
        if "cl_nv_device_attribute_query" in extensions:
            parts = device.pci_domain_id_nv, device.pci_bus_id_nv, device.pci_slot_id_nv, 0
        elif "cl_amd_device_attribute_query" in extensions:
            place = device.topology_amd
            parts = 0, place.bus & 0xFF, place.device, place.function
        else:
            return None
    except (cl.Error, AttributeError):  # an older driver or PyOpenCL
        return None
    return "{:04x}:{:02x}:{:02x}.{:x}".format(*parts)


def profiling_queue(device: Any, context: Any = None) -> Any:
    with _translated():
        context = context or cl.Context([device])
        return cl.CommandQueue(context, device, cl.command_queue_properties.PROFILING_ENABLE)


class OpenClKernel(UserKernel):
    runtime = "opencl"
    source_remedy = "If PyOpenCL took it from its cache of binaries, set PYOPENCL_NO_CACHE=1."

    def __init__(self, kernel: Any, queue: Any) -> None:
        self.name, self._kernel, self._queue = str(kernel.function_name), kernel, queue

    def launcher(self, call: Call) -> Callable[..., Any]:
        kernel, queue = self._kernel, self._queue

        def launch(grid: Any, block: Any, args: Sequence[Any], /, **options: Any) -> Any:
            if block is None:
                return kernel(queue, as_tuple(grid), None, *args, **options)
            if type(grid) is not tuple or type(block) is not tuple:
                grid, block = as_tuple(grid), as_tuple(block)
            return kernel(queue, grid, block, *args, g_times_l=True, **options)

        return launch

    def source(self, args: Sequence[Any], launched: Any) -> KernelSource | None:
        program, name = self._kernel.program, self.name
        options = str(program.get_build_info(self._queue.device, cl.program_build_info.OPTIONS))
        self.include_dirs = folders_in([options])
        if text := program.get_info(cl.program_info.SOURCE):
            return KernelSource(name, text, "opencl", defines_in([options]))
        # Built from a cached binary, which on NVIDIA's driver is PTX.
        binary = bytes(program.get_info(cl.program_info.BINARIES)[0]).rstrip(b"\0")
        is_ptx = b".entry" in binary and binary.isascii()
        return KernelSource(name, binary.decode(), "ptx") if is_ptx else None


class OpenClMark:
    def __init__(self, event: Any, profiled: bool) -> None:
        self._event, self._profiled = event, profiled

    def done(self) -> bool:
        return bool(self._event.command_execution_status <= cl.command_execution_status.COMPLETE)

    def wait(self) -> None:
        self._event.wait()

    def seconds_since(self, earlier: "OpenClMark") -> float | None:
        if not self._profiled:
            return None
        return float(self._event.profile.end - earlier._event.profile.end) / 1e9


class OpenClStream:
    def __init__(self, queue: Any) -> None:
        self._queue = queue
        self._profiled = bool(queue.properties & cl.command_queue_properties.PROFILING_ENABLE)

    def pci_address(self) -> str | None:
        return pci_address_of(self._queue.device)

    def mark(self, runtime: str | None = None) -> OpenClMark | None:
        try:
            event = cl.enqueue_marker(self._queue)
            self._queue.flush()
        except cl.Error:  # the user's next call will meet the same fault
            return None
        return OpenClMark(event, self._profiled)

    def adopt_thread(self) -> None:
        """OpenCL keeps no state for a thread."""


class OpenClTiming:
    def __init__(self, first: Any, last: Any) -> None:
        self._first, self._last = first, last

    def done(self) -> bool:
        return bool(self._last.command_execution_status <= cl.command_execution_status.COMPLETE)

    def seconds(self) -> float:
        with _translated():
            self._last.wait()
            return float(self._last.profile.end - self._first.profile.start) / 1e9


class OpenClLauncher:
    """Launches `pyopencl.Kernel`s on a command queue."""

    language = "opencl"

    def __init__(self, queue: Any) -> None:
        self._queue = queue

    @property
    def pci_address(self) -> str | None:
        return pci_address_of(self._queue.device)

    def launch(self, kernel: Any, grid: Dim3, block: Dim3, args: Sequence[Any]) -> Any:
        return kernel(self._queue, grid, block, *args, g_times_l=True)

    def timed(
        self, kernel: Any, grid: Dim3, block: Dim3, args: Sequence[Any], repeats: int = 1
    ) -> OpenClTiming:
        if not self._queue.properties & cl.command_queue_properties.PROFILING_ENABLE:
            raise InputError(
                "The command queue cannot time kernels. Create it with "
                "properties=pyopencl.command_queue_properties.PROFILING_ENABLE."
            )
        with _translated():
            first = last = self.launch(kernel, grid, block, args)
            for _ in range(repeats - 1):
                last = self.launch(kernel, grid, block, args)
            self._queue.flush()
        return OpenClTiming(first, last)

    def finish(self) -> None:
        with _translated():
            self._queue.finish()

    def adapter(self, kernel: Any) -> UserKernel:
        return OpenClKernel(kernel, self._queue)

    def hardware(self) -> Hardware:
        device = self._queue.device
        extensions = device.extensions.split()
        by_nvidia = "cl_nv_device_attribute_query" in extensions
        is_gpu = bool(device.type & cl.device_type.GPU)
        lanes = None
        if by_nvidia:
            lanes = nvidia_fp32_lanes(
                device.compute_capability_major_nv, device.compute_capability_minor_nv
            )
        return Hardware(
            name=device.name.strip(),
            is_gpu=is_gpu,
            multiprocessors=device.max_compute_units,
            l2_bytes=None,  # as the "global memory cache", GPU drivers report their L1
            memory_bytes=device.global_mem_size,
            capabilities=frozenset(k for k in ("fp64", "fp16") if f"cl_khr_{k}" in extensions),
            fp32_lanes=lanes,
        )

    def compile(self, source: str, name: str) -> Any:
        with _translated(), _filters_lock, warnings.catch_warnings():
            warnings.simplefilter("ignore", cl.CompilerWarning)
            return cl.Kernel(cl.Program(self._queue.context, source).build(["-w"]), name)

    def allocate(self, words: int) -> Any:
        with _translated():
            return cl.Buffer(self._queue.context, cl.mem_flags.READ_WRITE, 4 * words)

    def read(self, buffer: Any, start: int, words: int) -> NDArray[np.uint32]:
        host = np.empty(words, dtype=np.uint32)
        with _translated():
            cl.enqueue_copy(self._queue, host, buffer, src_offset=4 * start)
        return host
