"""The cache follows the source, its headers, the flags and the compiler."""

import os

import pytest

from synergy_ml import extract_features
from synergy_ml.analysis.frontend import compiler, tools

SOURCE = """#include "size.h"
__kernel void k(__global int *x, int n) { for (int j = 0; j < SIZE + n; j++) x[j * j] = j; }"""


@pytest.fixture
def compiles(monkeypatch):
    calls, real = [], compiler._compile
    monkeypatch.setattr(compiler, "_compile", lambda *given: calls.append(given) or real(*given))
    return calls


def test_only_a_real_change_compiles_again(write, tmp_path, compiles, monkeypatch):
    path, header = write("src/k.cl", SOURCE), write("include/size.h", "#define SIZE 3")

    def stores(**options):
        options = {"include_dirs": [header.parent], "args": {"n": 0}} | options
        return extract_features(path, **options)[0].per_thread["gl_access"], len(compiles)

    assert stores() == stores() == (3, 1)
    assert stores(args={"n": 4}) == (7, 1)
    times = header.stat()
    header.write_text("#define SIZE 5")
    os.utime(header, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert stores() == (5, 2)
    write("src/size.h", "#define SIZE 6")  # found before the other
    assert stores() == (6, 3)
    assert stores(defines=["UNUSED"]) == (6, 4)
    monkeypatch.setattr(tools, "version", lambda command: "a later version")
    assert stores() == (6, 5)


def test_a_result_comes_back_whole_and_survives_a_damaged_cache(write, tmp_path, monkeypatch):
    monkeypatch.setenv("SYNERGY_CACHE_DIR", str(tmp_path / "cache"))
    write("size.h", "#define SIZE 3")
    path = write("k.cl", SOURCE)
    first = extract_features(path, grid=2, block=8)
    assert extract_features(path, grid=2, block=8) == first
    entries = list((tmp_path / "cache/analysis").iterdir())
    assert entries
    for entry in entries:
        entry.write_bytes(entry.read_bytes().replace(b"1", b"2"))
    assert extract_features(path, grid=2, block=8) == first
    monkeypatch.setenv("SYNERGY_CACHE_DIR", str(path))  # not a folder
    assert extract_features(path, grid=2, block=8) == first


def test_the_digest_follows_the_code_and_not_its_layout(write):
    write("size.h", "#define SIZE 3")
    texts = SOURCE, f"\n// moved\n{SOURCE}", SOURCE.replace("= j;", "= -j;")
    same, moved, changed = (extract_features(write("k.cl", text))[0].digest for text in texts)
    assert same == moved != changed


@pytest.mark.parametrize("place", ["src", "given", "listed"])
def test_a_header_that_is_tested_for_is_noticed_when_it_comes_and_goes(
    write, tmp_path, monkeypatch, place
):
    monkeypatch.setenv("CPATH", str(tmp_path / "listed"))
    write(
        "src/size.h",
        '#define TUNED "tuned/on.h"\n#if __has_include(TUNED)\n#define SIZE 9\n'
        "#else\n#define SIZE 3\n#endif",
    )
    path = write("src/k.cl", SOURCE)

    def stores():
        (kernel,) = extract_features(path, include_dirs=[tmp_path / "given"], args={"n": 0})
        return kernel.per_thread["gl_access"]

    assert stores() == 3
    header = write(f"{place}/tuned/on.h", "")
    assert stores() == 9
    header.unlink()
    assert stores() == 3
