"""Marks in a CUDA stream, made by the driver itself so that they serve every CUDA library."""

import ctypes
import os
import sys
from ctypes import byref, c_float, c_int, c_void_p

from synergy_ml.launch.interface import DeviceFailedError, normal_pci_address

_BLOCKING_SYNC = 1  # the waiting thread sleeps, where it would otherwise spin
_NOT_READY = 600
_RELAXED_CAPTURE = 2
_MOST_SPARE_EVENTS = 256


def _loaded_driver() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL("libcuda.so.1", mode=os.RTLD_NOLOAD)
    except OSError:
        return None


def _current_handle(runtime: str | None) -> int:
    """Of the library's current stream. With no library named, of any that has left the default."""
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    handle = 0
    if runtime in ("triton", None) and torch and torch.cuda.is_initialized():
        handle = torch.cuda.current_stream().cuda_stream
    if runtime in ("cupy", None) and cupy and not handle:
        handle = cupy.cuda.get_current_stream().ptr
    return int(handle)


class CudaMark:
    def __init__(self, driver: ctypes.CDLL, event: c_void_p, spare: list[c_void_p]) -> None:
        self._driver, self._event, self._spare = driver, event, spare

    def __del__(self) -> None:
        # A finaliser runs at any moment, also after the context has gone, so it calls no driver.
        self._spare.append(self._event)

    def done(self) -> bool:
        return bool(self._driver.cuEventQuery(self._event) != _NOT_READY)

    def wait(self) -> None:
        if status := self._driver.cuEventSynchronize(self._event):
            raise DeviceFailedError(f"CUDA reports error {status}")

    def seconds_since(self, earlier: "CudaMark") -> float | None:
        elapsed_ms = c_float()
        failed = self._driver.cuEventElapsedTime(byref(elapsed_ms), earlier._event, self._event)
        return None if failed else elapsed_ms.value / 1e3


_spare_events: dict[int, list[c_void_p]] = {}  # by context


class CudaStream:
    """It never loads CUDA, and never makes a context."""

    def __init__(self, handle: int | None) -> None:
        self._handle = handle
        self._driver: ctypes.CDLL | None = None
        self._marked_context: int | None = None

    def _context(self) -> int | None:
        self._driver = self._driver or _loaded_driver()
        if not self._driver:
            return None
        context = c_void_p()
        return None if self._driver.cuCtxGetCurrent(byref(context)) else context.value

    def pci_address(self) -> str | None:
        device, text = c_int(), ctypes.create_string_buffer(32)
        if not self._context() or not self._driver or self._driver.cuCtxGetDevice(byref(device)):
            return None
        failed = self._driver.cuDeviceGetPCIBusId(text, len(text), device)
        return None if failed else normal_pci_address(text.value.decode())

    def mark(self, runtime: str | None = None) -> CudaMark | None:
        context = self._context()
        if not context or not (driver := self._driver):
            return None
        stream = c_void_p(_current_handle(runtime) if self._handle is None else self._handle)
        capturing = c_int()
        if driver.cuStreamIsCapturing(stream, byref(capturing)) or capturing.value:
            return None
        spare = _spare_events.setdefault(context, [])
        try:
            event = spare.pop()
            if len(spare) > _MOST_SPARE_EVENTS:
                driver.cuEventDestroy_v2(spare.pop())
        except IndexError:
            event = c_void_p()
            if driver.cuEventCreate(byref(event), _BLOCKING_SYNC):
                return None
        self._marked_context = context
        return None if driver.cuEventRecord(event, stream) else CudaMark(driver, event, spare)

    def adopt_thread(self) -> None:
        if self._driver and self._marked_context:
            self._driver.cuCtxSetCurrent(c_void_p(self._marked_context))
            # Otherwise its waiting would spoil a graph that another thread is capturing.
            self._driver.cuThreadExchangeStreamCaptureMode(byref(c_int(_RELAXED_CAPTURE)))
