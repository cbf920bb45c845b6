"""One OpenCL device's part in a split launch. Each has a context and buffers of its own."""

import math
import secrets
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from synergy_ml.base.errors import InputError, SynergyError
from synergy_ml.devices.device import Device
from synergy_ml.devices.discovery import discover
from synergy_ml.launch.opencl import (
    OpenClLauncher,
    all_devices,
    cl,
    pci_address_of,
    profiling_queue,
)
from synergy_ml.scheduling.ranges.layout import RowLayout
from synergy_ml.scheduling.ranges.stray_writes import DIFFERS, WriteCheck

_PIECE_S = 0.01  # about how soon a robbed device stops

# A package is launched with an offset, which only get_global_id takes into account.
# The first line makes each device's binary its own: PoCL 3 miscounts the users of one that two
# devices run at once, with an offset and without, and aborts.
_WHOLE_RANGE = """\
int sy_device(void) {{ return {device}; }}
size_t sy_groups(uint d) {{ return d == 0 ? {0}UL : d == 1 ? {1}UL : d == 2 ? {2}UL : 1; }}
size_t sy_size(uint d) {{ return sy_groups(d) * get_local_size(d); }}
size_t sy_group(uint d) {{ return get_global_id(d) / get_local_size(d); }}
#undef get_num_groups
#undef get_global_size
#undef get_group_id
#undef get_global_offset
#undef get_global_linear_id
#define get_num_groups(d) sy_groups(d)
#define get_global_size(d) sy_size(d)
#define get_group_id(d) sy_group(d)
#define get_global_offset(d) ((size_t)0)
#define get_global_linear_id() \\
    ((get_global_id(2) * sy_size(1) + get_global_id(1)) * sy_size(0) + get_global_id(0))
#line 1
"""


def is_gpu(device: Any) -> bool:
    return bool(device.type & cl.device_type.GPU)


def name_devices(devices: Iterable[Any] | Mapping[str, Any] | None) -> dict[str, Any]:
    """As gpu0, gpu1, cpu0 and so on, unless the user named them."""
    if isinstance(devices, Mapping):
        named = dict(devices)
    else:
        named, seen = {}, Counter[str]()
        for device in _distinct_devices() if devices is None else devices:
            kind = "gpu" if isinstance(device, cl.Device) and is_gpu(device) else "cpu"
            named[f"{kind}{seen[kind]}"] = device
            seen[kind] += 1
    if not named:
        raise SynergyError("There is no OpenCL device. Install a driver, such as PoCL for the CPU.")
    if not all(isinstance(device, cl.Device) for device in named.values()):
        raise InputError("devices takes pyopencl.Device objects, or a dict of them by name.")
    if len({device.int_ptr for device in named.values()}) < len(named):
        raise InputError("devices holds one device twice. Give each once.")
    return named


def _distinct_devices() -> list[Any]:
    """Two platforms may offer the same hardware. The first one's is taken."""
    platform_of: dict[object, Any] = {}
    kept = []
    for device in all_devices():
        hardware = (pci_address_of(device) or device.name) if is_gpu(device) else device.type
        if platform_of.setdefault(hardware, device.platform) == device.platform:
            kept.append(device)
    return kept


def find_sensors(devices: Mapping[str, Any]) -> dict[str, list[Device]]:
    inventory = discover()

    def sensors(device: Any) -> list[Device]:
        if device.type & cl.device_type.CPU:
            return inventory.cpus
        return matching_gpu(device.name.strip(), pci_address_of(device), inventory.gpus)

    return {name: sensors(device) for name, device in devices.items()}


def matching_gpu(name: str, address: str | None, gpus: Sequence[Device]) -> list[Device]:
    """By its PCI address or, where OpenCL gives none or another, by its name."""
    alike = [gpu for gpu in gpus if gpu.name == name]
    bus = (address or "").rpartition(":")[0]
    on_that_bus = [gpu for gpu in alike if bus and (gpu.pci_address or "").startswith(bus)]
    exact = [gpu for gpu in gpus if address and gpu.pci_address == address]
    return next((found for found in (exact, on_that_bus, alike) if len(found) == 1), [])


class Compiler:
    """A device's queue, and the kernel as built for each size of the whole range."""

    def __init__(self, device: Any, place: int, source: str, name: str) -> None:
        self.queue = profiling_queue(device)
        self._place, self._source, self._name = place, source, name
        self._kernels: dict[object, Any] = {}

    @cached_property
    def differs(self) -> Any:
        text = _WHOLE_RANGE.format(1, 1, 1, device=self._place) + DIFFERS
        return OpenClLauncher(self.queue).compile(text, "differs")

    def kernel_for(self, layout: RowLayout) -> Any:
        if layout.grid not in self._kernels:
            text = _WHOLE_RANGE.format(*layout.grid, device=self._place) + self._source
            self._kernels[layout.grid] = OpenClLauncher(self.queue).compile(text, self._name)
        kernel = self._kernels[layout.grid]
        if kernel.num_args != len(layout.args):
            raise InputError(
                f"{self._name} takes {kernel.num_args} arguments, but got {len(layout.args)}."
            )
        return kernel


class Share:
    """Results land in `results`, so that the user's arrays change only when all has gone well."""

    def __init__(self, compiler: Compiler, layout: RowLayout) -> None:
        self._queue, self._kernel = compiler.queue, compiler.kernel_for(layout)
        self._layout = layout
        self._buffers: dict[int, Any] = {}
        self._differs = compiler.differs
        self._checks: dict[int, WriteCheck] = {}
        device = self._queue.device
        self.is_gpu = is_gpu(device)
        # A GPU's compute unit needs many work-items at once; a CPU's takes one group at a time.
        per_unit = device.max_work_group_size // math.prod(layout.block) if self.is_gpu else 1
        groups = device.max_compute_units * max(per_unit, 1)
        self.least_slabs = -(-groups * layout.slabs // math.prod(layout.grid))  # to fill it
        self._piece: int = self.least_slabs
        self._is_loaded = False
        self.results = {place: np.empty_like(layout.args[place]) for place in layout.outputs}

    def reset(self) -> None:
        """The next package sends the arrays afresh, and pays for it."""
        self._is_loaded = False

    def run(self, package: range, stop: Callable[[], bool] | None = None) -> None:
        if not self._is_loaded:
            self.load()
        if stop is None:
            self._run_piece(package)
            return
        # OpenCL cannot cancel a launch, so a package that may be stolen runs in short pieces.
        while package and not stop():
            start_s = time.monotonic()
            piece, package = package[: self._piece], package[self._piece :]
            self._run_piece(piece)
            fitting = int(len(piece) * _PIECE_S / (time.monotonic() - start_s))
            self._piece = max(self.least_slabs, min(fitting, 2 * self._piece))

    def stray_write(self) -> int | None:
        """The position of an output that a piece of this run wrote outside its own rows."""
        return next((place for place, check in self._checks.items() if check.found_any()), None)

    def load(self) -> None:
        """Send the arrays that every package needs whole."""
        for place in self._layout.arrays:
            array = self._layout.args[place]
            if place not in self._buffers:
                flags = cl.mem_flags.READ_WRITE
                self._buffers[place] = cl.Buffer(self._queue.context, flags, array.nbytes)
            buffer = self._buffers[place]
            if place not in self._layout.sliced:
                cl.enqueue_copy(self._queue, buffer, array)
            elif place in self.results:
                # Rows that are not sent hold a byte that no kernel is likely to write throughout.
                filler = np.uint8(1 + secrets.randbelow(254))
                cl.enqueue_fill_buffer(self._queue, buffer, filler, 0, array.nbytes)
        for place in self.results:
            if place not in self._checks:
                self._checks[place] = WriteCheck(self._queue, self._differs, self._buffers[place])
            self._checks[place].begin()
        self._queue.finish()
        self._is_loaded = True

    def _run_piece(self, piece: range) -> None:
        layout = self._layout
        parts = (
            (place, *self._part(result, place, piece)) for place, result in self.results.items()
        )
        owned = [(place, rows, offset) for place, rows, offset in parts if rows.size]
        for place, rows, offset in owned:
            self._checks[place].compare(offset, rows.nbytes)
        for place in layout.sliced:
            rows, offset = self._part(layout.args[place], place, piece)
            if rows.size:
                cl.enqueue_copy(self._queue, self._buffers[place], rows, dst_offset=offset)
        size = [groups * items for groups, items in zip(layout.grid, layout.block, strict=True)]
        start = [0, 0, 0]
        size[layout.axis] = len(piece) * layout.block[layout.axis]
        start[layout.axis] = piece.start * layout.block[layout.axis]
        args = [self._buffers.get(place, arg) for place, arg in enumerate(layout.args)]
        self._kernel(self._queue, size, layout.block, *args, global_offset=start).wait()
        for place, rows, offset in owned:
            self._checks[place].accept(offset, rows.nbytes)
            cl.enqueue_copy(self._queue, rows, self._buffers[place], src_offset=offset)

    def _part(self, array: NDArray[Any], place: int, piece: range) -> tuple[NDArray[Any], int]:
        rows = self._layout.rows(place, piece)
        return array[rows], rows.start * (array.nbytes // len(array))
