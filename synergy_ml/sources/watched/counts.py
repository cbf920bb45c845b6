"""The features of a watched kernel, from whatever source or PTX its program has."""

import glob
import math
import mmap
import os
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from synergy_ml.analysis.extract import analyse_source
from synergy_ml.analysis.frontend.binaries import embedded_ptx
from synergy_ml.base.errors import SynergyError, SynergyWarning
from synergy_ml.core.features import KernelFeatures
from synergy_ml.core.profiles import Size
from synergy_ml.launch.interface import defines_in, folders_in
from synergy_ml.sources.watched.frames import KernelCode

# Larger ones are vendors' libraries, with little PTX and slow to unpack.
_LARGEST_BINARY = 128 << 20
_SECTION_NAMES_WITHIN = 1 << 20  # of a file's end


class Counts:
    def __init__(self, code: KernelCode) -> None:
        self._code = code
        self._unpacked: dict[Path, str] = {}

    def of(self, kernel: int, size: Size) -> KernelFeatures | None:
        """None if it has neither, shares its name with other code, or cannot be analysed."""
        if kernel in self._code.ambiguous:
            return None
        name, (grid, block) = self._code.names[kernel], size.launch()
        options = [self._code.options.get(kernel, "")]
        with suppress(SynergyError, OSError, ValueError), warnings.catch_warnings():
            warnings.simplefilter("ignore", SynergyWarning)
            source = self._code.sources.get(kernel)
            if text := source or next(self._ptx(name, math.prod(block)), None):
                return analyse_source(
                    text,
                    "opencl" if source else "ptx",
                    defines=defines_in(options),
                    include_dirs=folders_in(options),
                    kernel=name,
                    args=dict(enumerate(size.argument_bytes())),
                    grid=grid,
                    block=block,
                )[0]
        return None

    def _ptx(self, name: str, threads: int) -> Iterator[str]:
        entry = re.compile(rf"\.entry\s+{re.escape(name)}\s*\(")
        yield from filter(entry.search, self._code.ptx)
        for path in self._binaries:
            with path.open("rb") as file, _mapped(file.fileno()) as content:
                if content.find(name.encode() + b"\0") < 0:
                    continue
            with suppress(SynergyError):
                if path not in self._unpacked:
                    self._unpacked[path] = ""
                    self._unpacked[path] = embedded_ptx(path)
            yield from filter(entry.search, [self._unpacked[path]])
        # Triton keeps each variant's PTX. Of several for this block, it is not known which ran.
        folders = [*self._code.paths, os.path.expanduser("~/.triton/cache")]  # noqa: PTH111 (never raises)
        pattern = f"*/{glob.escape(name)}.ptx" if len(name) < 200 else ""
        files = (file for each in folders if pattern for file in Path(each).glob(pattern))
        variants = {file.read_text(errors="replace") for file in files}
        fitting = [text for text in variants if re.search(rf"\.reqntid {threads}\b", text)]
        yield from fitting if len(fitting) == 1 else ()

    @cached_property
    def _binaries(self) -> list[Path]:
        """Those that hold device code."""
        found = []
        for path in filter(os.path.isfile, map(Path, self._code.paths)):
            with (
                suppress(OSError, ValueError),
                path.open("rb") as file,
                _mapped(file.fileno()) as content,
            ):
                from_byte = max(len(content) - _SECTION_NAMES_WITHIN, 0)
                if len(content) <= _LARGEST_BINARY and content.find(b".nv_fatbin", from_byte) >= 0:
                    found.append(path)
        return found


def _mapped(descriptor: int) -> mmap.mmap:
    return mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ)
