"""What a sweep asks of a runtime: to launch a kernel many times, and to time that."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from synergy_ml.core.features import Dim3
from synergy_ml.launch.interface import Hardware, Timing
from synergy_ml.launch.kernels import UserKernel


class Launcher(Protocol):
    """One stream or command queue. A grid counts blocks. Launches return without waiting."""

    @property
    def pci_address(self) -> str | None:
        """As `normal_pci_address` writes it."""

    def launch(self, kernel: Any, grid: Dim3, block: Dim3, args: Sequence[Any]) -> object:
        """The runtime's own launch, with its own result and exceptions."""

    def timed(
        self, kernel: Any, grid: Dim3, block: Dim3, args: Sequence[Any], repeats: int = 1
    ) -> Timing: ...

    def finish(self) -> None:
        """Waits for everything launched so far."""

    def adapter(self, kernel: Any) -> UserKernel: ...

    def hardware(self) -> Hardware: ...


class Workbench(Launcher, Protocol):
    """A launcher that can also make kernels and buffers, as the microbenchmarks need."""

    @property
    def language(self) -> str: ...

    def compile(self, source: str, name: str) -> Any: ...

    def allocate(self, words: int) -> Any:
        """A buffer of 32-bit words."""

    def read(self, buffer: Any, start: int, words: int) -> NDArray[np.uint32]: ...
