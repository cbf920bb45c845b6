"""Which kernels a name means, and which of the given sizes hold for each."""

import re
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

from synergy_ml.analysis.ptx.demangle import demangle, readable
from synergy_ml.analysis.request import Argument, Launch
from synergy_ml.base.errors import InputError


def _spelling(name: str) -> str:
    """The same for `f<unsigned, 4>` as a user writes it and as the demangler does."""
    name = re.sub(r"\((?:unsigned |signed )?\w+\)(?=-?\d)|(?<=\d)[uUlL]+\b", "", name)
    return re.sub(r"\s+", "", re.sub(r"\bunsigned int\b", "unsigned", name))


def entries_named(wanted: str, entries: Iterable[str]) -> list[str]:
    """Of names in PTX. `wanted` may lack namespaces and template arguments."""
    spelling = _spelling(wanted)
    names = {entry: _spelling(readable(demangle(entry).name)) for entry in entries}
    if "<" not in spelling:
        names = {entry: name.partition("<")[0] for entry, name in names.items()}
    exact = [entry for entry, name in names.items() if wanted == entry or spelling == name]
    return exact or [entry for entry, name in names.items() if name.endswith(f"::{spelling}")]


def _precision(launch: Launch) -> tuple[bool, bool, int]:
    name = launch.kernel or ""
    return bool(name), "<" in name or name.startswith("_Z"), name.partition("<")[0].count("::")


def _field(position: int, argument: Argument) -> Hashable:
    return position, None if isinstance(argument.value, bytes) else argument.offset


def launch_of(launches: Iterable[Launch], positions: Mapping[str, int]) -> Launch:
    """One kernel's, from those that hold for it. The more exact name of a kernel wins.

    `positions` has each way to name one of its parameters.
    """
    chosen: dict[Hashable, tuple[Any, object, object]] = {}
    for launch in sorted(launches, key=_precision):
        given: list[tuple[Hashable, str, Any, object]] = [
            (_field(positions[each.name], each), f"argument {each.name}", each, each.value)
            for each in launch.arguments
            if each.name in positions
        ]
        sizes = ("grid", launch.grid), ("block", launch.block)
        given += [(what, f"its {what}", size, size) for what, size in sizes if size]
        for key, what, item, value in given:
            _, earlier, precision = chosen.get(key, (None, value, None))
            if precision == _precision(launch) and earlier != value:
                raise InputError(f"{what} is given twice, as {earlier} and {value}. Keep one.")
            chosen[key] = item, value, _precision(launch)
    items = {key: item for key, (item, _, _) in chosen.items()}
    arguments = tuple(item for item in items.values() if isinstance(item, Argument))
    return Launch(arguments, items.get("grid"), items.get("block"))
