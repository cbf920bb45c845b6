"""Each form of loop and guard against a count made by hand, from CUDA and from OpenCL."""

import pytest

from synergy_ml.analysis.ptx import flowgraph
from tests.analysis.dialects import analyse

N, M, GRID, BLOCK = 1003, 7, 5, 256
THREADS = GRID * BLOCK

# WORK is one multiply, one add and one load. The value is the mean times that a thread does it.
FORMS = {
    "up": ("for (int j = 0; j < n; j++) WORK(j);", N),
    "inclusive": ("for (int j = 0; j <= n; j++) WORK(j);", N + 1),
    "down": ("for (int j = n - 1; j >= 0; j--) WORK(j);", N),
    "down_unsigned": ("for (unsigned j = n - 1; j < (unsigned)n; j -= 3) WORK(j);", 335),
    "until_equal": ("for (int j = m; j != n; j++) WORK(j);", N - M),
    "step_three": ("for (int j = 2; j < n; j += 3) WORK(j);", len(range(2, N, 3))),
    "step_argument": ("for (int j = 0; j < n; j += m) WORK(j);", len(range(0, N, M))),
    "down_by_argument": ("for (int j = n; j > 0; j -= m) WORK(j);", len(range(N, 0, -M))),
    "wide": ("for (size_t j = 0; j < (size_t)n * m; j += 2) WORK(j);", (N * M + 1) // 2),
    "narrow": ("for (short j = 0; j < n; j++) WORK(j);", N),
    "fixed": ("for (int j = 0; j < 1000000; j++) WORK(j);", 10**6),
    "pointer": ("for (GLOBAL float *p = x; p < x + n; p += 2) s = s * a + *p;", (N + 1) // 2),
    "do_while": ("int j = n; do { WORK(j); j++; } while (j < m);", 1),
    "never": ("for (int j = n; j < m; j++) WORK(j);", 0),
    "two_bounds": ("for (int j = 0; j < n && j < 50 * m; j++) WORK(j);", 50 * M),
    "early_break": ("for (int j = 0; j < n; j++) { if (j == m) break; WORK(j); }", M),
    "early_return": ("for (int j = 0; j < n; j++) { WORK(j); if (j > m) goto end; } end:;", M + 2),
    "skip_odd": ("for (int j = 0; j < n; j++) { if (j % 2) continue; WORK(j); }", (N + 1) // 2),
    "every_tenth": ("for (int j = 0; j < n * n; j++) if (j % 10 == 3) WORK(j);", N * N / 10),
    "square_root": ("for (int j = 0; j * j < 100 * n; j++) WORK(j);", 317),
    "doubling": ("for (int j = 1; j < n; j <<= 1) WORK(j);", 10),
    "halving": ("for (int j = n; j > 0; j /= 2) WORK(j);", 10),
    "thirds": ("for (int j = n; j > 1; j /= 3) WORK(j);", 6),
    "reduction": (
        "for (int j = BLOCK / 2; j > 0; j >>= 1) { if (TID < j) WORK(j); BARRIER; }",
        (BLOCK - 1) / BLOCK,
    ),
    "interleaved": (
        "for (int j = 1; j < BLOCK; j *= 2) { if (TID % (2 * j) == 0) WORK(j); BARRIER; }",
        (BLOCK - 1) / BLOCK,
    ),
    "nested": ("for (int j = 0; j < n; j++) for (int k = 0; k < m; k++) WORK(j + k);", N * M),
    "triangle": (
        "for (int j = 0; j < n; j++) for (int k = 0; k < j; k++) WORK(k);",
        N * (N - 1) / 2,
    ),
    "large_triangle": (
        "for (int j = 0; j < n * n; j++) for (int k = j; k < n * n; k++) WORK(k);",
        N**2 * (N**2 + 1) / 2,
    ),
    "tetrahedron": (
        "for (int j = 0; j < n; j++) for (int k = 0; k < j; k++)"
        " for (int l = 0; l < k; l++) WORK(l);",
        N * (N - 1) * (N - 2) / 6,
    ),
    "by_thread": ("for (int j = 0; j < GID; j++) WORK(j);", (THREADS - 1) / 2),
    "grid_stride": ("for (int j = GID; j < n * m; j += THREADS) WORK(j);", N * M / THREADS),
    "block_stride": ("for (int j = TID; j < n; j += BLOCK) WORK(j);", N / BLOCK),
    "unrolled": ('_Pragma("unroll 8") for (int j = 0; j < n; j++) WORK(j);', N),
    "only_remainder": ('_Pragma("unroll 8") for (int j = 0; j < m; j++) WORK(j);', M),
    "continued": (
        "int j = 0; for (; j < n; j += 5) WORK(j); for (; j < 2 * n; j++) WORK(j);",
        1202,
    ),
    "called": ("for (int j = 0; j < m; j++) s = helper(x, s, a, n - j);", M * N - 21),
    "call_result": ("for (int j = 0; j < twice(n); j++) WORK(j);", 2 * N),
    "guard": ("if (GID < n) WORK(GID);", N / THREADS),
    "first_thread": ("if (TID == 0) for (int j = 0; j < n; j++) WORK(j);", N / BLOCK),
    "one_thread": ("if (GID == 0) for (int j = 0; j < n; j++) WORK(j);", N / THREADS),
    "chosen_bound": ("int b = TID < 64 ? n : m; for (int j = 0; j < b; j++) WORK(j);", 256),
    "clamped": ("for (int j = 0; j < min(n, 10 * m); j++) WORK(j);", 70),
    "flattened": (
        'int c = 0; _Pragma("unroll 1") for (int j = 0; j < n; j++)'
        " if (++c == 15 * m) { c = 0; WORK(j); }",
        N // (15 * M),
    ),
}
# These have too many passes that differ for each to be counted. All others are exact.
SAMPLED = ("every_tenth", "large_triangle", "tetrahedron")

SOURCE = """
#define WORK(at) s = s * a + x[at]
CALLED int twice(int n) { return 2 * n; }
CALLED float helper(GLOBAL float *x, float s, float a, int n) {
    for (int k = 0; k < n; k++) WORK(k);
    return s;
}
""" + "".join(
    f"KERNEL void {name}(GLOBAL float *x, float s, float a, int n, int m) "
    f"{{ {body} x[GID] = s; }}\n"
    for name, (body, _) in FORMS.items()
)


@pytest.mark.usefixtures("compilers")
def test_every_form_matches_its_hand_count(language):
    arguments = {"n": N, "m": M}
    kernels = analyse(language, SOURCE, args=arguments, grid=GRID, block=BLOCK)
    wrong = {}
    for name, (_, times) in FORMS.items():
        counts = kernels[name].per_thread
        found = counts["float_mul"], counts["float_add"], counts["gl_access"]
        if name in ("interleaved", "reduction"):
            assert counts["barrier"] == 8
        expected = pytest.approx((times, times, times + 1), rel=0.005 if name in SAMPLED else 1e-9)
        if found != expected or kernels[name].assumptions:
            wrong[name] = found, times, kernels[name].assumptions
    assert wrong == {}


def test_a_float_counter(language):
    text = """KERNEL void k(GLOBAL int *x, float end) {
        for (float t = 0; t < end; t += 0.5f) x[(int)t]++; }"""
    kernel = analyse(language, text, args={"end": 500.25})["k"]
    assert kernel.per_thread["gl_access"] == 2 * 1001


@pytest.mark.parametrize("n", [1, 1000, 123_456, 10**9])
def test_a_guard_in_a_huge_grid(language, n):
    text = "KERNEL void k(GLOBAL float *x, int n) { if (GID < n) x[GID] = 0; }"
    kernel = analyse(language, text, args={1: n}, grid=2**22, block=256)["k"]
    assert kernel.per_thread["gl_access"] == pytest.approx(n / 2**30, rel=0.02)


def test_a_guard_in_two_dimensions(language):
    text = """KERNEL void k(GLOBAL float *x, int w, int h) {
        if (GID > 0 && GID < w - 1 && GID_Y > 0 && GID_Y < h - 1) x[GID_Y * w + GID] = 0; }"""
    kernel = analyse(language, text, args={"w": 1000, "h": 700}, grid=(64, 64), block=(16, 16))["k"]
    assert kernel.per_thread["gl_access"] == pytest.approx(998 * 698 / 2**20, rel=0.01)


def test_a_billion_trips_are_counted_exactly(language):
    kernel = analyse(language, SOURCE, kernel="up", args={"n": 10**9 + 3})["up"]
    assert kernel.per_thread["float_mul"] == 10**9 + 3
    assert sum(loop.trips * loop.unrolled for loop in kernel.loops) == 10**9 + 3


@pytest.mark.usefixtures("compilers")
def test_bounds_that_opencl_s_built_ins_compute():
    bounds = {
        "pow(2.0f, (float)m)": 128,
        "pown(2.0, m)": 128,
        "native_exp2((float)m)": 128,
        "ceil(log((float)n) / log(3.0f))": 5,
        "round((float)n / 40)": 3,
        "fmod((float)n, (float)m)": 2,
        "convert_int_rtp(native_divide((float)n, (float)m))": 15,
        "popcount(n)": 3,
        "select(m, n, m > 3)": 100,
        "clamp((int2)(n, m), 10, 50).y": 10,
        "convert_int4(convert_double4((int4)(n, 0, m, 0)) * 2).z": 14,
    }
    text = "".join(
        f"""KERNEL void k{number}(GLOBAL volatile int *x, int n, int m) {{
            for (int j = 0; j < (int){bound}; j++) x[j] = 0; }}"""
        for number, bound in enumerate(bounds)
    )
    kernels = analyse("opencl", text, args={"n": 100, "m": 7})
    assert [each.per_thread["gl_access"] for each in kernels.values()] == list(bounds.values())


def test_bounds_that_are_set_long_before_their_use(language, monkeypatch):
    monkeypatch.setattr(flowgraph, "LIVE_REGISTERS", 8000)  # carrying each would take more
    early = "".join(f"int n{j} = {j}; if (pass > {j % 3}) n{j} = n + x[0] * 0;" for j in range(90))
    late = "".join(f"if (TID < n{j}) x[{j}] = 0;" for j in range(90))
    text = f"""KERNEL void k(GLOBAL volatile int *x, int n) {{
        for (int pass = 0; pass < n; pass++) {{ {early} {late} }} }}"""
    kernel = analyse(language, text, args={"n": 5}, grid=1, block=128)["k"]
    per_pass = (1 + 5 / 128 if at > j % 3 else j / 128 for at in range(5) for j in range(90))
    assert kernel.per_thread["gl_access"] == pytest.approx(sum(per_pass))
