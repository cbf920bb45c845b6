"""The flags that a project's `compile_commands.json` gives each file. No command in it is run."""

import json
import re
import shlex
from collections.abc import Iterator
from pathlib import Path

import msgspec

from synergy_ml.analysis import limits
from synergy_ml.analysis.frontend.unit import Flags
from synergy_ml.base.errors import InputError
from synergy_ml.base.files import read_bytes, read_text
from synergy_ml.core.schemas import require

FILE_NAME = "compile_commands.json"

_OPTIONS = {
    "define": ("--define-macro", "-D"),
    "undefine": ("--undefine-macro", "-U"),
    "include": ("--include-path", "--system-include", "-isystem", "-iquote", "-I"),
    "standard": ("--std", "-std"),
    "arch": ("--gpu-architecture", "--generate-code", "--cuda-gpu-arch", "-gencode", "-arch"),
    "language": ("--x", "-x"),
    "more": ("--options-file", "-optf", "@"),
}
_OLDEST_ARCHITECTURE = 75  # of CUDA 13


class _Entry(msgspec.Struct):
    file: str
    directory: str = "."
    command: str = ""
    arguments: list[str] = msgspec.field(default_factory=list)

    def __post_init__(self) -> None:
        self.arguments = self.arguments or shlex.split(self.command)
        require(self.arguments, "Expected a command or its arguments")


def read_compile_commands(path: Path) -> dict[Path, tuple[Flags, str | None]]:
    """For each source file, its flags, and "cuda" if the command says that it is CUDA."""
    found: dict[Path, tuple[Flags, str | None]] = {}
    try:
        document = json.loads(read_bytes(path, limits.PTX_BYTES))
        for entry in msgspec.convert(document, list[_Entry]):
            folder = path.parent / entry.directory
            found.setdefault((folder / entry.file).resolve(), _flags(entry.arguments, folder))
    except InputError:
        raise
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{path}: not a list of compile commands ({error}). "
            "Have the build system write it again."
        ) from None
    return found


def nearest_compile_commands(source: Path) -> Path | None:
    """In a folder above the source, or in that folder's `build`, as clangd looks for it."""
    places = (
        folder / below / FILE_NAME for folder in source.resolve().parents for below in ("", "build")
    )
    return next((path for path in places if path.is_file()), None)


def _options(words: list[str], folder: Path, depth: int = 2) -> Iterator[tuple[str, str]]:
    remaining = iter(words)
    for word in remaining:
        spellings = ((kind, flag) for kind, flags in _OPTIONS.items() for flag in flags)
        kind, flag = next((pair for pair in spellings if word.startswith(pair[1])), ("", ""))
        if not kind:
            continue
        value = word[len(flag) :].removeprefix("=") or next(remaining, "")
        if kind != "more":
            yield kind, value
        elif depth and (folder / value).is_file():
            text = read_text(folder / value, limits.SOURCE_BYTES)
            yield from _options(shlex.split(text), folder, depth - 1)


def _flags(words: list[str], folder: Path) -> tuple[Flags, str | None]:
    defines: dict[str, str] = {}
    include_dirs, architectures, standard, language = [], [], None, None
    for kind, value in _options(words, folder):
        if kind == "define":
            defines[value.partition("=")[0]] = value
        elif kind == "undefine":
            defines.pop(value, None)
        elif kind == "include":
            include_dirs.append(folder / value)
        elif kind == "arch":
            architectures += re.findall(r"(?:sm|compute)_(\d{2,3})([af]?)", value)
        elif kind == "standard" and (year := re.fullmatch(r"(?:c|gnu)\+\+(14|17|20)", value)):
            standard = f"c++{year[1]}"
        elif kind == "language" and value in ("cu", "cuda"):
            language = "cuda"
    number, letter = max(((int(n), letter) for n, letter in architectures), default=(0, ""))
    arch = f"{number}{letter}" if number >= _OLDEST_ARCHITECTURE else None
    return Flags(tuple(defines.values()), tuple(include_dirs), arch, standard), language
