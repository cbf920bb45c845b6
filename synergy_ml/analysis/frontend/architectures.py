"""Which architecture to compile CUDA for, where the user names none."""

import re
from collections.abc import Iterable, Iterator

from synergy_ml.analysis.frontend.unit import Compiled, CompileError, Flags

# A letter adds an architecture's own instructions to those that later ones keep.
_CANDIDATES = ("80", "90a", "100a", "120a")
_FIRST_WITH_LETTER = 90
_TEST_FOR_NEWER = re.compile(
    r"__CUDA_ARCH__[ <=>(]++(8[1-9]|9\d|1\d\d)\d|__CUDA_ARCH_(FEAT|SPECIFIC|FAMILY)"
)
_TELLING_ERROR = re.compile(
    r"architecture|#error|static assertion|[Cc]luster|atomic|wmma|cooperative_groups|\"(cuda::|__)"
)
_NAMED_GENERATION = re.compile(r"S[Mm](9|1\d)\d(?!\d)")
_BODY = re.compile(r"^\{", re.MULTILINE)
_FAILURE = re.compile(r"\bcall[^;]*?(?:vprintf|__assertfail)")
_EFFECT = re.compile(
    r"\b(?:st(?!\.param|\.local)|atom|red|cp|sust|multimem|wmma\.store)\.|\bcall\b"
)
# What libcu++ calls in the place of an instruction that the architecture lacks.
_STUB = "_is_not_supported_before_SM_"


def architectures(flags: Flags) -> list[str]:
    """In the order in which to try them."""
    if flags.arch:
        return [flags.arch]
    first = flags.preferred_arch or _CANDIDATES[0]
    first += "a" * (first.isdigit() and int(first) >= _FIRST_WITH_LETTER)
    return list(dict.fromkeys([first, *_CANDIDATES]))


def shortcoming(outcome: Compiled | CompileError, users_texts: Iterable[str]) -> str | None:
    """What another architecture may put right."""
    if isinstance(outcome, CompileError):
        if _TELLING_ERROR.search(outcome.problem) or any(map(_TEST_FOR_NEWER.search, users_texts)):
            return "it does not compile"
    elif _STUB in outcome.ptx:
        return "it uses instructions that do not exist"
    elif any(map(_TEST_FOR_NEWER.search, users_texts)) and (
        not outcome.declarations or not all(_are_whole(outcome))
    ):
        return "a kernel's work is left out"
    return None


def merit(outcome: Compiled | CompileError) -> tuple[bool, bool, int]:
    if isinstance(outcome, CompileError):
        return False, False, 0
    return True, _STUB not in outcome.ptx, sum(_are_whole(outcome))


def _are_whole(compiled: Compiled) -> Iterator[bool]:
    """For each of the user's kernels: whether it does more than to print or to fail, and whether
    its name fits the architecture, since CUTLASS's keep some work where they cannot run."""
    names = {each.name for each in compiled.declarations}
    target = re.search(r"\.target sm_(\d+)\d", compiled.ptx)
    parts = re.split(r"\.(entry|func)\b", compiled.ptx)
    for kind, code in zip(parts[1::2], parts[2::2], strict=True):
        entry = code.partition("(")[0]
        if kind == "entry" and _BODY.search(code) and any(name in entry for name in names):
            named = max(_NAMED_GENERATION.findall(entry), key=int, default=None)
            fits = not named or not target or named == target[1]
            yield fits and bool(_EFFECT.search(_FAILURE.sub("", code)))
