"""CUDA kernels through CuPy."""

import functools
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import cupy
import numpy as np
from numpy.typing import NDArray

from synergy_ml.core.features import Dim3
from synergy_ml.launch.interface import (
    DeviceFailedError,
    Hardware,
    KernelError,
    KernelSource,
    defines_in,
    normal_pci_address,
    nvidia_fp32_lanes,
)
from synergy_ml.launch.kernels import Call, UserKernel, as_tuple
from synergy_ml.launch.streams import cuda_handle, packages_of

# Statuses that leave the context usable: invalid value, out of memory, invalid configuration,
# no image for this device, invalid PTX, symbol not found, and too many resources for a launch.
_KERNELS_OWN_FAULT = frozenset({1, 2, 9, 209, 218, 500, 701})


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except cupy.cuda.compiler.CompileException as error:
        raise KernelError(f"it does not compile: {error}") from None
    except cupy.cuda.memory.OutOfMemoryError as error:
        raise KernelError(f"out of device memory: {error}") from None
    except (cupy.cuda.runtime.CUDARuntimeError, cupy.cuda.driver.CUDADriverError) as error:
        kind = KernelError if error.status in _KERNELS_OWN_FAULT else DeviceFailedError
        raise kind(f"CUDA reports {error}") from None


def pci_addresses() -> list[str]:
    """Of the visible devices, in CUDA's order."""
    with _translated():
        count = cupy.cuda.runtime.getDeviceCount()
        return [normal_pci_address(cupy.cuda.Device(index).pci_bus_id) for index in range(count)]


class CupyKernel(UserKernel):
    runtime = "cupy"

    def __init__(self, kernel: Any, stream: Any) -> None:
        self.name, self._kernel = str(kernel.name), kernel
        if stream is not None and "cupy" not in packages_of(stream):
            with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
                stream = cupy.cuda.ExternalStream(cuda_handle(stream))
        self._launch = kernel if stream is None else functools.partial(kernel, stream=stream)
        named = [each[2:].strip() for each in kernel.options if each.startswith("-I")]
        folders = [*named, str(Path(cupy.__file__).parent / "_core" / "include")]
        self.include_dirs = tuple(each for each in folders if Path(each).is_dir())

    def launcher(self, call: Call) -> Callable[..., Any]:
        launch: Callable[..., Any] = self._launch
        if type(call.grid) is type(call.block) is tuple:
            return launch
        return lambda grid, block, args, **options: launch(
            as_tuple(grid), as_tuple(block), args, **options
        )

    def source(self, args: Sequence[Any], launched: Any) -> KernelSource | None:
        kernel = self._kernel
        if kernel.code is not None:
            return KernelSource(self.name, kernel.code, "cuda", defines_in(kernel.options))
        path = Path(kernel.file_path)
        return KernelSource(self.name, path.read_text(), "ptx") if path.suffix == ".ptx" else None


class CudaTiming:
    def __init__(self, start: Any, end: Any) -> None:
        self._start, self._end = start, end

    def done(self) -> bool:
        return bool(self._end.done)

    def seconds(self) -> float:
        with _translated():
            self._end.synchronize()
            return float(cupy.cuda.get_elapsed_time(self._start, self._end)) / 1e3


class CupyLauncher:
    """Launches `cupy.RawKernel`s on `stream`, else on the stream that is current."""

    language = "cuda"

    def __init__(
        self, stream: Any = None, *, device_index: int | None = None, shared_bytes: int = 0
    ) -> None:
        with _translated():
            self._device = cupy.cuda.Device(device_index)
        self._stream, self._shared_bytes = stream, shared_bytes

    @property
    def pci_address(self) -> str:
        return normal_pci_address(self._device.pci_bus_id)

    def launch(self, kernel: Any, grid: Dim3, block: Dim3, args: Sequence[Any]) -> None:
        """On the current device, as a bare CuPy launch is."""
        if self._stream is None:
            kernel(grid, block, args, shared_mem=self._shared_bytes)
        else:
            kernel(grid, block, args, shared_mem=self._shared_bytes, stream=self._stream)

    def timed(
        self, kernel: Any, grid: Dim3, block: Dim3, args: Sequence[Any], repeats: int = 1
    ) -> CudaTiming:
        with _translated(), self._device:
            # A blocking event lets the waiting thread sleep, where a plain one would spin.
            start, end = cupy.cuda.Event(), cupy.cuda.Event(block=True)
            start.record(self._stream)
            for _ in range(repeats):
                self.launch(kernel, grid, block, args)
            end.record(self._stream)
        return CudaTiming(start, end)

    def finish(self) -> None:
        with _translated(), self._device:
            (self._stream or cupy.cuda.get_current_stream()).synchronize()

    def adapter(self, kernel: Any) -> UserKernel:
        return CupyKernel(kernel, self._stream)

    def hardware(self) -> Hardware:
        with _translated():
            properties = cupy.cuda.runtime.getDeviceProperties(self._device.id)
        version = properties["major"], properties["minor"]
        first_versions = {"fp64": (1, 3), "fp16": (5, 3), "tensor": (7, 5)}
        return Hardware(
            name=properties["name"].decode(),
            is_gpu=True,
            multiprocessors=properties["multiProcessorCount"],
            l2_bytes=properties["l2CacheSize"],
            memory_bytes=properties["totalGlobalMem"],
            capabilities=frozenset(k for k, first in first_versions.items() if version >= first),
            fp32_lanes=nvidia_fp32_lanes(*version),
            memory_bus_bits=properties["memoryBusWidth"],
        )

    def compile(self, source: str, name: str) -> Any:
        with _translated(), self._device:
            kernel = cupy.RawKernel(source, name)
            kernel.compile()
        return kernel

    def allocate(self, words: int) -> Any:
        with _translated(), self._device:
            return cupy.empty(words, dtype=np.uint32)

    def read(self, buffer: Any, start: int, words: int) -> NDArray[np.uint32]:
        self.finish()
        with _translated(), self._device:
            return np.asarray(buffer[start : start + words].get())
