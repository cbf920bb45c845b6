"""What the runtimes' modules share: their errors, and how they describe kernels and devices."""

import numbers
import os
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from synergy_ml.base.errors import InputError, SynergyError
from synergy_ml.core.features import Dim3


class KernelError(SynergyError):
    """One kernel cannot be compiled, given memory or launched. The device is still usable."""


class DeviceFailedError(SynergyError):
    """The runtime has lost the device, so no further kernel can run on it."""


@dataclass(frozen=True)
class KernelSource:
    name: str
    text: str
    language: str  # "cuda", "opencl" or "ptx"
    defines: tuple[str, ...] = ()


@dataclass(frozen=True)
class Hardware:
    """The device as its runtime sees it. None where the runtime does not say."""

    name: str
    is_gpu: bool
    multiprocessors: int
    l2_bytes: int | None
    memory_bytes: int
    capabilities: frozenset[str]  # of "fp64", "fp16" and "tensor"
    fp32_lanes: int | None = None  # of one multiprocessor
    memory_bus_bits: int | None = None


class Timing(Protocol):
    """Launches that lie between two device events."""

    def done(self) -> bool: ...

    def seconds(self) -> float:
        """Waits for the launches, and gives their time on the device."""


def as_dim3(size: int | Iterable[int], what: str) -> Dim3:
    sizes = tuple(size) if isinstance(size, Iterable) else (size,)
    valid = all(isinstance(each, numbers.Integral) and each > 0 for each in sizes)
    if not valid or not 1 <= len(sizes) <= 3:
        raise InputError(f"{what} is {size!r}. Give one to three positive whole numbers.")
    x, y, z = (*sizes, 1, 1)[:3]
    return int(x), int(y), int(z)


def scalar_arguments(args: Sequence[Any]) -> dict[int | str, int | float]:
    """The numbers among a launch's arguments, by position."""
    return {
        position: int(value) if isinstance(value, numbers.Integral) else float(value)
        for position, value in enumerate(args)
        if isinstance(value, numbers.Real)
    }


def defines_in(options: Iterable[str]) -> tuple[str, ...]:
    """The macros that compiler options define, as NAME or NAME=VALUE."""
    return _values_of(options, "-D", "--define-macro")


def folders_in(options: Iterable[str]) -> tuple[str, ...]:
    """The folders that compiler options name for headers, as far as they exist."""
    return tuple(filter(os.path.isdir, _values_of(options, "-I", "--include-path")))


def _values_of(options: Iterable[str], short: str, long: str) -> tuple[str, ...]:
    words = iter([word for option in options for word in shlex.split(option)])
    found = []
    for word in words:
        if word in (short, long):
            found.append(next(words, ""))
        elif word.startswith((short, f"{long}=")):
            found.append(word.removeprefix(short).removeprefix(f"{long}="))
    return tuple(filter(None, found))


def normal_pci_address(address: str) -> str:
    """`0000:3b:00.0`, whatever the letter case and the width of the domain."""
    domain, bus, slot = address.rstrip("\0").lower().split(":")
    return f"{int(domain, 16):04x}:{bus}:{slot}"


def nvidia_fp32_lanes(major: int, minor: int) -> int:
    """Of one multiprocessor, from the throughput table of the CUDA C++ Programming Guide."""
    return 64 if major == 7 or (major, minor) in ((6, 0), (8, 0)) else 128
