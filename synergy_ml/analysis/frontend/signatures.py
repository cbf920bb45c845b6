"""Kernels' parameter names and `#pragma synergy` lines, which PTX does not keep."""

import re
from collections.abc import Callable
from dataclasses import replace

from synergy_ml.analysis.frontend.preprocessed import (
    Declaration,
    Preprocessed,
    name_and_parameters,
    without_attributes,
)
from synergy_ml.analysis.frontend.unit import KernelDeclaration
from synergy_ml.analysis.ptx.demangle import split_outside_brackets
from synergy_ml.base.errors import InputError
from synergy_ml.core.targets import parse_target

_IS_KERNEL = {
    "cuda": re.compile(r"__attribute__\s*\(\(global\)\)"),
    "opencl": re.compile(r"\b(__)?kernel\b"),
}
_TEMPLATE = re.compile(r"\s*template\s*<([^>]*)")
_EXAMPLE_VALUES = {"class": "float", "typename": "float", "bool": "true"}
_PRAGMA = re.compile(r"#\s*pragma\s+synergy\s+target\s*\(\s*([^()\s]+)\s*\)\s*;?")


def find_kernels(
    source: Preprocessed, language: str, shown: Callable[[str], str]
) -> tuple[tuple[KernelDeclaration, ...], tuple[str, ...]]:
    """The kernels that are defined, and warnings about pragmas that belong to none."""

    def place(position: int) -> str:
        file, line = source.place(position)
        return f"{shown(file)}:{line}"

    kernels, stray = [], []
    announced: dict[tuple[str, int], str | None] = {}
    for declaration in source.declarations:
        kernel = _kernel(source, declaration, language)
        if kernel is None:
            stray += [position for position, _ in declaration.pragmas]
            continue
        targets = [_target(text, place(position)) for position, text in declaration.pragmas]
        key = kernel.name, len(kernel.parameters)
        if declaration.has_body:
            target = targets[-1] if targets else announced.get(key)
            kernels.append(replace(kernel, target=target, file=shown(kernel.file)))
        elif targets:
            announced[key] = targets[-1]
    warnings = (
        f"{place(position)}: this pragma is ignored. Put it directly above a kernel."
        for position in sorted([*stray, *source.stray_pragmas])
    )
    return tuple(kernels), tuple(warnings)


def _target(pragma: str, place: str) -> str:
    match = _PRAGMA.fullmatch(pragma)
    if not match:
        raise InputError(f"{place}: unknown pragma. Write #pragma synergy target(MIN_EDP).")
    try:
        parse_target(match[1])
    except InputError as error:
        raise InputError(f"{place}: {error}") from None
    return match[1]


def _kernel(
    source: Preprocessed, declaration: Declaration, language: str
) -> KernelDeclaration | None:
    head = source.head(declaration)
    if not _IS_KERNEL[language].search(head):
        return None
    name, parameters = name_and_parameters(head)
    if name is None:
        return None
    texts = [] if parameters.strip() in ("", "void") else split_outside_brackets(parameters, ",")
    file, first_line = source.place(source.code_start(declaration))
    _, last_line = source.place(declaration.end - 1)
    names = tuple(map(_parameter_name, texts))
    return KernelDeclaration(name, names, None, file, first_line, last_line, _example(name, head))


def _example(name: str, head: str) -> str:
    """With an argument of the right kind for each template parameter that has no default."""
    template = _TEMPLATE.match(without_attributes(head))
    kinds = [each.split() for each in template[1].split(",") if "=" not in each] if template else []
    values = (_EXAMPLE_VALUES.get(words[0], "16") for words in kinds if words)
    return f"{name}<{', '.join(values)}>"


def _parameter_name(text: str) -> str:
    words = re.findall(r"[A-Za-z_]\w*|[*&>]", re.sub(r"\[[^\]]*\]", "", text.partition("=")[0]))
    return words[-1] if len(words) > 1 and words[-1].isidentifier() else ""
