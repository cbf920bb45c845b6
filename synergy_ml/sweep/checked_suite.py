"""Builds the microbenchmarks on a device, and checks what each one computes."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from synergy_ml.launch.interface import KernelError, Timing
from synergy_ml.launch.launchers import Workbench
from synergy_ml.sweep.layouts import BLOCK, FEW_STEPS, ITERATED, Layout
from synergy_ml.sweep.references import expected_output
from synergy_ml.sweep.suite import FILL, Program, source_of

_ONE_READ_WORDS = 1 << 14  # places nearer than this are fetched together


class CheckedSuite:
    """All kernels share one input and one output buffer, which grow as needed."""

    def __init__(self, bench: Workbench) -> None:
        self._bench = bench
        self._kernels: dict[Program, Any] = {}
        self._buffers: dict[str, Any] = {}
        self._words = {"in": 0, "out": 0}

    def prepare(self, program: Program, layout: Layout) -> None:
        """Raises KernelError unless the kernel compiles, fits, and gives the right result."""
        for needed in (FILL, program):
            if needed not in self._kernels:
                self._kernels[needed] = self._bench.compile(source_of(needed), needed.entry)
        self._grow("in", layout.in_words)
        self._grow("out", layout.out_words)
        # Rounding differences pile up over thousands of steps, so a short run is compared.
        shortened = program.template in ITERATED and layout.steps > FEW_STEPS
        compared = replace(layout, steps=FEW_STEPS) if shortened else layout
        expected = expected_output(program, compared)
        if not expected.matches(self._output(program, compared, expected.places)):
            raise KernelError("its result is wrong")
        if shortened:
            values = self._output(program, layout, expected.places).view(np.float32)
            if not np.isfinite(values).all() or not values.any():
                raise KernelError("its numbers overflow or die out")

    def start(self, program: Program, layout: Layout, repeats: int) -> Timing:
        return self._start(program, layout, self._buffers["in"], self._buffers["out"], repeats)

    def _start(self, program: Program, layout: Layout, read: Any, write: Any, times: int) -> Timing:
        args = (read, write, *map(np.int32, layout.scalars.values()))
        return self._bench.timed(self._kernels[program], layout.grid, (BLOCK, 1, 1), args, times)

    def _grow(self, role: str, words: int) -> None:
        words = BLOCK * math.ceil(words / BLOCK)
        if self._words[role] < words:
            buffer = self._bench.allocate(words)
            self._fill(buffer, words, random=True)
            self._buffers[role], self._words[role] = buffer, words

    def _fill(self, buffer: Any, words: int, *, random: bool) -> None:
        layout = Layout(math.ceil(words / BLOCK), int(random), words, words)
        self._start(FILL, layout, buffer, buffer, 1).seconds()

    def _output(self, program: Program, layout: Layout, places: NDArray[Any]) -> NDArray[np.uint32]:
        self._fill(self._buffers["out"], layout.out_words, random=False)
        self.start(program, layout, 1).seconds()
        order = np.argsort(places)
        words = np.empty(len(places), dtype=np.uint32)
        for near in np.split(order, np.flatnonzero(np.diff(places[order]) > _ONE_READ_WORDS) + 1):
            first, last = int(places[near[0]]), int(places[near[-1]])
            fetched = self._bench.read(self._buffers["out"], first, last - first + 1)
            words[near] = fetched[places[near] - first]
        return words
