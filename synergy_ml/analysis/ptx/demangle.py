"""C++ names, through the demangler of the system's C++ library."""

import ctypes
import re
from collections.abc import Callable
from functools import cache, lru_cache
from typing import NamedTuple

_LIBRARIES = ("libstdc++.so.6", "libc++abi.so.1", "libc++abi.dylib")
_LONGEST_NAME = 4096
# In a mangled name: a reference back, a number, an enumerator's value, a bracket, or a length.
_MANGLED_PART = re.compile(r"[ST][0-9A-Z]{0,3}_|L[a-z]n?(\d+)E|(L[NS])|([IE])|([1-9]\d{0,3})")
_ENUMERATOR = re.compile(r"(?<=[E_])n?\d+E")


class Signature(NamedTuple):
    name: str  # without return type or parameters
    parameter_types: tuple[str, ...]  # empty for a name that is not mangled


@lru_cache(maxsize=4096)
def demangle(symbol: str) -> Signature:
    text = _demangled(symbol)
    if not text or not text.endswith(")"):
        return Signature(symbol, ())
    opening = depth = 0
    for opening in reversed(range(len(text))):
        depth += (text[opening] == ")") - (text[opening] == "(")
        if depth == 0:
            break
    name = text[:opening].replace("(anonymous namespace)::", "")
    return Signature(split_outside_brackets(name, " ")[-1], _types(text[opening + 1 : -1]))


def readable(symbol: str) -> str:
    """With its parameters. For a name too long for the demangler, as CUTLASS's are, an outline."""
    return _demangled(symbol) or (_outline(symbol) if symbol.startswith("_Z") else symbol)


def _demangled(symbol: str) -> str | None:
    is_mangled = symbol.startswith("_Z") and len(symbol) <= _LONGEST_NAME
    return _demangler()(symbol) if is_mangled else None


def _outline(symbol: str) -> str:
    """The function's name, with the names and numbers of all its arguments as one flat list."""
    name: list[str] = []
    arguments: list[str] = []
    parts, position, in_enumerator = name, 2, False
    while True:
        if in_enumerator and (value := _ENUMERATOR.match(symbol, position)):
            position, in_enumerator = value.end(), False
        if not (match := _MANGLED_PART.search(symbol, position)):
            break
        position = match.end()
        if match[4]:
            parts.append(symbol[position : (position := position + int(match[4]))])
            parts = parts if symbol[2] == "N" else arguments
        elif match[1]:
            arguments.append(match[1])
        elif match[2]:
            position, in_enumerator = position - 1, True
        elif match[3]:
            parts = arguments
    named = "::".join(part for part in name if not part.startswith("_GLOBAL__N"))
    return f"{named}<{', '.join(arguments)}>" if named else symbol


def base_name(name: str) -> str:
    """`scale` for `tools::scale<float>`."""
    return split_outside_brackets(readable(name), ":")[-1].partition("<")[0]


def split_outside_brackets(text: str, separator: str) -> list[str]:
    parts, depth, start = [], 0, 0
    for match in re.finditer(rf"[<>()\[\]{{}}{separator}]", text):
        if match[0] != separator:
            depth = max(0, depth + (1 if match[0] in "<([{" else -1))
        elif depth == 0:
            parts.append(text[start : match.start()])
            start = match.end()
    return [*parts, text[start:]]


def _types(text: str) -> tuple[str, ...]:
    return tuple(part.strip() for part in split_outside_brackets(text, ",") if part.strip())


@cache
def _demangler() -> Callable[[str], str | None]:
    for name in _LIBRARIES:
        try:
            function = ctypes.CDLL(name)["__cxa_demangle"]
        except (OSError, AttributeError):
            continue
        break
    else:
        return lambda symbol: None
    function.restype = ctypes.c_void_p
    free = ctypes.CDLL(None).free

    def call(symbol: str) -> str | None:
        pointer = function(symbol.encode(), None, None, ctypes.byref(ctypes.c_int()))
        if not pointer:
            return None
        text = ctypes.string_at(pointer).decode(errors="replace")
        free(ctypes.c_void_p(pointer))
        return text

    return call
