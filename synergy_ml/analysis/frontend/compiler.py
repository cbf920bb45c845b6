"""Compiles a unit with the first compiler that works, or takes the result from the cache."""

import os
import re
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from synergy_ml.analysis import cache
from synergy_ml.analysis.frontend import project, tools
from synergy_ml.analysis.frontend.unit import Compiled, CompileError, KernelDeclaration, Unit
from synergy_ml.base.errors import SynergyError

if TYPE_CHECKING:
    from synergy_ml.analysis.frontend.workspace import Workspace

_VARIABLES = (
    "CPATH",
    "C_INCLUDE_PATH",
    "CPLUS_INCLUDE_PATH",
    "NVCC_PREPEND_FLAGS",
    "NVCC_APPEND_FLAGS",
    "NVCC_CCBIN",
)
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
    from synergy_ml.analysis.frontend.workspace import Workspace

    deadline = tools.Deadline.start(unit.name)
    errors: list[CompileError] = []
    watched: set[Path] = set()
    # A header from the project's folders may be the wrong one, or too old to compile.
    for searches_project in (True, False):
        with tempfile.TemporaryDirectory(prefix="synergy-ml-") as folder:
            workspace = Workspace(Path(folder), unit, searches_project)
            try:
                compiled = _translate(command, workspace, deadline)
                if compiled.declarations or not errors:
                    return compiled, watched | workspace.watched_paths()
            except CompileError as error:
                errors.append(error)
            except tools.ToolError:
                if not workspace.found_headers:
                    raise
            watched |= workspace.watched_paths()
        if not workspace.found_headers:
            break
    return errors[0], watched


def _translate(
    command: tools.Command, workspace: "Workspace", deadline: tools.Deadline
) -> Compiled:
    from synergy_ml.analysis.frontend.cuda import compile_cuda
    from synergy_ml.analysis.frontend.host_code import instance_entries
    from synergy_ml.analysis.frontend.opencl import compile_opencl
    from synergy_ml.analysis.frontend.signatures import find_kernels

    unit, files = workspace.unit, []
    translate = compile_cuda if unit.language == "cuda" else compile_opencl
    ptx, source, repairs = translate(command, workspace, deadline)

    def rename(match: re.Match[str]) -> str:
        # The scratch folder's name would make each compile's PTX differ.
        name = "/".join(re.findall(r'"([^"\n]*)"', match[2]))
        is_joined = "//" in name[: len(str(workspace.root)) + 2]
        shown = workspace.shown(name[name.find("//") + 1 :] if is_joined else name)
        files.append((shown.replace('"', "'").replace("\n", " "), shown))
        return f'{match[1]}"{files[-1][0]}"'

    ptx = re.sub(r'(\n\s*\.file\s+\d+\s+)("[^\n]*)', rename, ptx)
    kernels, warnings = find_kernels(source, unit.language, workspace.shown)
    headers = sorted({str(path) for path in map(workspace.real_path, source.headers) if path})
    return Compiled(
        ptx,
        kernels,
        (*workspace.header_repairs(), *repairs),
        warnings,
        tuple(files),
        (unit.name, *headers) if unit.folder else tuple(headers),
        instance_entries(ptx, unit.instances),
    )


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
