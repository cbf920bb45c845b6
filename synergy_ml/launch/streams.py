"""Marks in a user's stream or command queue, which say when the device got there."""

from typing import Any, Protocol

from synergy_ml.base.errors import InputError


class Mark(Protocol):
    """Its methods may raise the runtime's errors, as after a kernel's fault."""

    def done(self) -> bool: ...

    def wait(self) -> None:
        """Lets other threads run meanwhile."""

    def seconds_since(self, earlier: Any) -> float | None:
        """On the device's own clock, if it has one. Both marks are done."""


class Stream(Protocol):
    def pci_address(self) -> str | None: ...

    def mark(self, runtime: str | None = None) -> Mark | None:
        """Behind all work so far, on the stream that `runtime` would launch on.

        None where there can be none, as while a CUDA graph is being captured.
        """

    def adopt_thread(self) -> None:
        """Called by a thread that will do nothing with the runtime but wait for marks."""


def packages_of(thing: object) -> set[str]:
    return {kind.__module__.partition(".")[0] for kind in type(thing).__mro__}


def cuda_handle(stream: Any) -> int:
    if hasattr(stream, "__cuda_stream__"):
        return int(stream.__cuda_stream__()[1] or 0)
    if "cupy" in packages_of(stream) and hasattr(stream, "launch_host_func"):
        return int(stream.ptr)
    if hasattr(stream, "cuda_stream"):
        return int(stream.cuda_stream)
    if hasattr(stream, "auto_synchronize"):  # Numba's, before it had the protocol above
        return int(getattr(stream.handle, "value", stream.handle) or 0)
    raise InputError(
        f"A {type(stream).__name__} is not a stream. Give a CuPy, Numba or PyTorch stream, "
        "or a pyopencl.CommandQueue. A model is named with model=."
    )
