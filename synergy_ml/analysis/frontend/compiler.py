"""Compiles a unit with the first compiler that works, or takes the result from the cache."""

import os
from pathlib import Path
from typing import Any

from synergy_ml.analysis import cache
from synergy_ml.analysis.frontend import project, pytorch, tools
from synergy_ml.analysis.frontend.unit import Compiled, CompileError, KernelDeclaration, Unit
from synergy_ml.base.errors import SynergyError

_VARIABLES = (*tools.SEARCH_PATH_VARIABLES, "NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "NVCC_CCBIN")
_PACKAGES = {"cuda": ("nvcc", "nvidia-cuda-nvcc"), "opencl": ("clang", "ziglang")}


def compile_unit(unit: Unit) -> Compiled:
    failures, complaint = [], None
    for command in tools.cuda_tools("nvcc") if unit.language == "cuda" else tools.clangs():
        try:
            return _compile_or_recall(command, unit)
        except tools.ToolError as error:
            failures.append(f"{command[0]}: {error}")
            complaint = complaint or error.otherwise
    if complaint:
        raise complaint
    compiler, package = _PACKAGES[unit.language]
    raise SynergyError(
        f"{unit.name}: no {compiler} could compile it ({'; '.join(failures) or 'none was found'}). "
        f"Put a working {compiler} on PATH, install the package {package}, or pass PTX."
    )


def _compile_or_recall(command: tools.Command, unit: Unit) -> Compiled:
    folders = [folder and folder.absolute() for folder in (unit.folder, *unit.flags.include_dirs)]
    if unit.folder and "include" in unit.text:
        folders += project.header_folders(unit.folder)
    if unit.language == "cuda":
        folders += pytorch.header_folders()
    environment = [os.environ.get(name) for name in _VARIABLES]
    key = cache.key("ptx", command, tools.version(command), environment, unit, folders)
    stored = cache.load(key)
    if stored and all(cache.file_digest(Path(p)) == digest for p, digest in stored["watched"]):
        if "error" in stored:
            raise CompileError(*stored["error"])
        return _from_json(stored["compiled"])
    outcome, watched = _compile(command, unit)
    entry: dict[str, object] = {"watched": [(str(p), cache.file_digest(p)) for p in watched]}
    if isinstance(outcome, Compiled):
        cache.store(key, entry | {"compiled": outcome})
        return outcome
    # A file that is read through the one that includes it fails like this every time.
    if outcome.undefined_names and unit.language == "cuda":
        cache.store(key, entry | {"error": (str(outcome), outcome.undefined_names)})
    raise outcome


def _compile(command: tools.Command, unit: Unit) -> tuple[Compiled | CompileError, set[Path]]:
    """The outcome, and the files that it depends on."""
    from synergy_ml.analysis.frontend.attempts import Attempts

    attempts = Attempts(command, tools.Deadline.start(unit.name))
    return attempts.best(unit), attempts.watched


def _from_json(stored: dict[str, Any]) -> Compiled:
    kernels = (each | {"parameters": tuple(each["parameters"])} for each in stored["declarations"])
    return Compiled(
        stored["ptx"],
        tuple(KernelDeclaration(**kernel) for kernel in kernels),
        tuple(map(tuple, stored["repairs"])),
        tuple(stored["warnings"]),
        tuple(map(tuple, stored["files"])),
        tuple(stored["users_files"]),
        tuple(map(tuple, stored["instances"])),
    )
