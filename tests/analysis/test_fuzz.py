"""Damaged PTX is either analysed or refused. FUZZ_CASES in the environment makes the run longer."""

import json
import os
import random
import re

import pytest

from synergy_ml import InputError
from synergy_ml.analysis.frontend.compiler import compile_unit
from synergy_ml.analysis.frontend.unit import Compiled, Flags, Unit
from synergy_ml.analysis.module import analyse_ptx
from synergy_ml.analysis.request import describe_request
from tests.analysis.dialects import with_prelude

CASES = int(os.environ.get("FUZZ_CASES", "150"))
SOURCE = """
CALLED float helper(float s, int n) { for (int j = n; j > 0; j /= 2) s = s * s + 1; return s; }
KERNEL void k(GLOBAL float *x, GLOBAL int *index, int n, float a) {
    LOCAL float tile[64];
    for (int i = GID; i < n; i += THREADS) {
        tile[TID % 64] = x[index[i]];
        BARRIER;
        _Pragma("unroll 2") for (int j = 0; j < min(i, 9); j++) a += tile[j];
        if (a > 2) break;
        x[i] = helper(sqrt(a), n * (int)a);
    }
}"""
ODD_TOKENS = [
    "",
    "{",
    "}",
    "(",
    ")",
    "[",
    "]",
    ";",
    ",",
    "@",
    "!",
    "-1",
    "9" * 30,
    "0f",
    '"',
    "/*",
    "\0",
    "|",
]


def mutate(draw, text):
    tokens, lines = re.findall(r"[\w%$]+|\s+|.", text), text.split("\n")
    way = draw.randrange(8)
    if way == 0:
        return text[: draw.randrange(len(text))]
    if way <= 2:
        lines.insert(draw.randrange(len(lines)), lines.pop(draw.randrange(len(lines))))
        return "\n".join(lines)
    at = draw.choice([at for at, token in enumerate(tokens) if token.strip()])
    alike = [token for token in tokens if token[0] == tokens[at][0] or token[0].isalpha()]
    tokens[at] = draw.choice(ODD_TOKENS if way == 3 else alike)
    return "".join(tokens)


def test_mutated_ptx_never_crashes(language):
    ptx = compile_unit(Unit("k", None, language, with_prelude(language, SOURCE), Flags())).ptx
    ptx = re.sub(r"\n\s*(//|\.loc).*", "", ptx)
    outcomes = set()
    for seed in range(CASES):
        draw, text = random.Random(seed), ptx
        for _ in range(draw.randint(1, 4)):
            text = mutate(draw, text) if len(text) > 50 else text
        try:
            findings = analyse_ptx("k.ptx", Compiled(text), describe_request(grid=2, block=64))
            json.dumps(findings, default=vars, allow_nan=False)
            outcomes.add("analysed")
        except InputError:
            outcomes.add("refused")
        except Exception as error:
            pytest.fail(f"seed {seed}: {error!r}")
    assert outcomes == {"analysed", "refused"}
