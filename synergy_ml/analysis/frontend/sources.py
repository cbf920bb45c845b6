"""Expands what users name, files, folders and compilation databases, into files to read."""

import os
import re
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from synergy_ml.analysis import limits
from synergy_ml.analysis.frontend import compile_commands
from synergy_ml.analysis.frontend.binaries import is_binary
from synergy_ml.analysis.frontend.project import text_of
from synergy_ml.analysis.frontend.unit import Flags
from synergy_ml.base.errors import InputError, SynergyWarning
from synergy_ml.base.files import read_text

_LANGUAGES = {".cu": "cuda", ".cl": "opencl", ".opencl": "opencl", ".ptx": "ptx"}
_ONLY_IF_NAMED = {".cuh": "cuda"}
# Builds may compile these as CUDA. A folder's headers are read if it has nothing else.
_CPLUSPLUS = (".cpp", ".cc", ".cxx", ".c++", ".hip")
_HEADERS = (".cuh", ".h", ".hpp", ".hh", ".hxx", ".inl")
_KERNEL_MARKS = {
    "cuda": re.compile(r"\b__global__\s|\w\s*+(?:<[^<>;]*+>\s*+)?<<<"),
    "opencl": re.compile(r"^[ \t]*+(__kernel\s|kernel\s++void\s)", re.MULTILINE),
}
_COMMENT_OR_STRING = re.compile(
    r"""R"(\w{0,16})\(.*?\)\1"|"(?:[^"\\\n]|\\.)*+"|'"'|//[^\n]*+|/\*.*?\*/""", re.DOTALL
)
_PTX_START = re.compile(rb"^[ \t]*+\.version[ \t]++\d", re.MULTILINE)
_GENERATED_KERNELS = (
    "Where a compiler or library makes the kernels (SYCL, OpenMP, Kokkos, Thrust), pass the "
    "built program; for Triton and torch.compile, the .ptx files in their cache."
)


@dataclass(frozen=True)
class SourceFile:
    path: Path
    language: str | None  # None until its content says
    flags: Flags
    was_named: bool  # by the user, and not found in a folder or a database


def find_sources(paths: Iterable[Path], flags: Flags) -> list[SourceFile]:
    @cache
    def database(path: Path | None) -> dict[Path, tuple[Flags, str | None]]:
        try:
            return compile_commands.read_compile_commands(path) if path else {}
        except InputError as error:
            warnings.warn(f"{error} It is ignored.", SynergyWarning, stacklevel=2)
            return {}

    def source(path: Path, was_named: bool) -> SourceFile:
        language = (_LANGUAGES | _ONLY_IF_NAMED).get(path.suffix.lower())
        entries = (
            database(compile_commands.nearest_compile_commands(path)) if language != "ptx" else {}
        )
        built_with, said = entries.get(path.resolve(), (Flags(), None))
        return SourceFile(path, language or said, built_with.then(flags), was_named)

    sources: dict[Path, SourceFile] = {}
    for path in paths:
        if path.is_dir():
            found = [source(each, was_named=False) for each in _kernel_files(path)]
        elif path.suffix.lower() == ".json":
            found = _listed(path, flags)
        else:
            found = [source(path, was_named=True)]
        if not found:
            raise InputError(
                f"{path}: holds no .cu, .cl or .ptx file, and no C++ with a CUDA kernel. "
                f"Name a kernel's file. {_GENERATED_KERNELS}"
            )
        sources |= {each.path.resolve(): each for each in found}
    return list(sources.values())


def _kernel_files(top: Path) -> list[Path]:
    paths = list(_walk(top))
    sources = [
        path for path in paths if path.suffix.lower() in _LANGUAGES or _is_cuda(path, _CPLUSPLUS)
    ]
    return sources or [path for path in paths if _is_cuda(path, _HEADERS)]


def _is_cuda(path: Path, suffixes: tuple[str, ...]) -> bool:
    text = text_of(path) if path.suffix.lower() in suffixes else ""
    return "__global__" in text and _language_of_kernels(text) == "cuda"


def _language_of_kernels(text: str) -> str | None:
    code = _COMMENT_OR_STRING.sub(" ", text)
    return next((language for language, mark in _KERNEL_MARKS.items() if mark.search(code)), None)


def _walk(top: Path) -> Iterator[Path]:
    for folder, subfolders, names in os.walk(top):
        subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
        paths = (Path(folder, name) for name in sorted(names) if not name.startswith("."))
        yield from (path for path in paths if path.is_file())


def _listed(database: Path, flags: Flags) -> list[SourceFile]:
    return [
        SourceFile(path, language, built_with.then(flags), was_named=False)
        for path, (built_with, said) in compile_commands.read_compile_commands(database).items()
        if (language := said or _LANGUAGES.get(path.suffix.lower())) or _is_cuda(path, _CPLUSPLUS)
    ]


def language_by_content(path: Path) -> str:
    """For a file whose name does not say, such as a header."""
    try:
        with path.open("rb") as file:
            start = file.read(1 << 16)
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}). Check the path.") from None
    if is_binary(start):
        return "binary"
    if _PTX_START.search(start) and path.suffix.lower() not in (*_CPLUSPLUS, *_HEADERS):
        return "ptx"
    text = read_text(path, limits.SOURCE_BYTES) if path.is_file() else ""
    if language := _language_of_kernels(text):
        return language
    if "__global__" in text or "__kernel" in text:
        raise InputError(
            f"{path}: has a kernel only in a string or a comment. Save it as a .cu or .cl file."
        )
    if path.suffix.lower() in (*_CPLUSPLUS, *_HEADERS, ".c", ".py"):
        raise InputError(
            f"{path}: has no kernel (__global__ or __kernel). Name the file that defines one, "
            f"or its folder. {_GENERATED_KERNELS}"
        )
    raise InputError(f"{path}: of an unknown kind. Pass a .cu, .cl or .ptx file, or a binary.")
