"""What the analysis costs beside the compiler, and how that grows with trip counts and code size.

    python -m benchmarks.analysis_speed

All figures are ratios of medians from interleaved runs. Time is CPU time, the compiler's included.
"""

import os
import resource
import statistics
import subprocess
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path

from synergy_ml import extract_features
from synergy_ml.analysis.frontend import tools
from synergy_ml.analysis.frontend.compiler import compile_unit
from synergy_ml.analysis.frontend.unit import Compiled, Flags, Unit
from synergy_ml.analysis.module import analyse_ptx
from synergy_ml.analysis.ptx.short_names import short_names
from synergy_ml.analysis.request import describe_request
from synergy_ml.report.terminal import print_table

ROOT = Path(__file__).parent.parent
LOOP = "for (int j = i; j < n; j += {step}) s = s * s + x[j + {step}];"


def cpu_time_s() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def ratio(
    over: Callable[[], object], under: Callable[[], object], rounds: int
) -> tuple[float, float]:
    """Of the two median times, then the lower one in milliseconds."""
    times_s: tuple[list[float], list[float]] = [], []
    for _ in range(rounds + 1):
        for work, taken_s in zip((over, under), times_s, strict=True):
            start_s = cpu_time_s()
            work()
            taken_s.append(cpu_time_s() - start_s)
    over_s, under_s = (statistics.median(taken_s[1:]) for taken_s in times_s)
    return over_s / under_s, under_s * 1e3


def first_analysis(path: Path, folder: str) -> tuple[float, float]:
    if path.suffix == ".cu":
        bare = [*next(tools.cuda_tools("nvcc")), "-arch=compute_80", "-ptx"]
    else:
        bare = [*next(tools.clangs()), "-x", "cl", "-target", "nvptx64-nvidia-nvcl", "-O2", "-S"]
        bare += ["-cl-no-stdinc", "-Xclang", "-fdeclare-opencl-builtins", "-w"]
        bare += ["-include", str(ROOT / "features/opencl_prelude.h")]

    def analyse() -> None:
        os.environ["SYNERGY_CACHE_DIR"] = tempfile.mkdtemp(dir=folder)
        extract_features(path)

    return ratio(
        analyse, lambda: subprocess.run([*bare, path, "-o", f"{folder}/out"], check=True), 15
    )


def kernels(count: int, body: str) -> Compiled:
    text = "".join(
        f"__kernel void k{number}(__global float *x, int n) "
        f"{{ int i = get_global_id(0); float s = x[i]; {body} x[i] = s; }}\n"
        for number in range(count)
    )
    return compile_unit(Unit("generated", None, "opencl", text, Flags()))


def long_lived(count: int) -> Compiled:
    """Values that are set under conditions at the start, and used under others at the end."""
    first = "".join(
        f"float v{j} = 0; if (i > {j}) v{j} = ((volatile __global float *)x)[i + {j}];"
        for j in range(count)
    )
    return kernels(1, first + "".join(f"if (i < n - {j}) x[i + {j}] = v{j};" for j in range(count)))


def counting(compiled: Compiled, n: int = 10_000) -> Callable[[], object]:
    request = describe_request(None, {"n": n}, 64, 256)
    return lambda: analyse_ptx("generated", compiled, request)


def shortening(count: int) -> Callable[[], object]:
    """Of names like PyTorch's, ten of which become alike."""
    operations = (
        f"at::native::op{n // 10}(at::Iterator&)::{{lambda()#{n % 10}}}::operator()() const"
        for n in range(count)
    )
    names = [
        f"void at::native::elementwise_kernel<4, {each}, std::array<char*, 2ul> >(int, {each})"
        for each in operations
    ]
    return lambda: short_names(names)


def peak_bytes(work: Callable[[], object]) -> int:
    tracemalloc.start()
    work()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak


def main() -> None:
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for name in ("examples/kernels.cu", "benchmarks/counts_kernels.cu", "examples/kernels.cl"):
            rows.append(
                (f"first analysis of {name} / bare compile", *first_analysis(ROOT / name, folder))
            )
        loop = "for (int j = 0; j < n; j++)"
        for name, nest in (
            ("loop", loop),
            ("triangular nest", f"{loop} for (int k = 0; k < j; k++)"),
        ):
            code = kernels(1, f"{nest} s = s * s + x[j];")
            rows.append(
                (f"{name}: 10^9 trips / 10", *ratio(counting(code, 10**9), counting(code, 10), 99))
            )
        loops = [" ".join(LOOP.format(step=step + 1) for step in range(n)) for n in (300, 30, 1)]
        for name, large, small in (
            ("kernels", kernels(300, loops[2]), kernels(30, loops[2])),
            ("loops in one kernel", kernels(1, loops[0]), kernels(1, loops[1])),
            ("live registers and blocks", long_lived(2000), long_lived(200)),
        ):
            what = f"10 × the {name} ({len(large.ptx) / len(small.ptx):.1f} × the PTX)"
            rows.append((f"{what}: time", *ratio(counting(large), counting(small), 5)))
            rows.append(
                (f"{what}: memory", peak_bytes(counting(large)) / peak_bytes(counting(small)), 0)
            )
    rows.append(
        ("shortening 100,000 names / 10,000", *ratio(shortening(10**5), shortening(10**4), 3))
    )
    cells = ([what, f"{times:.2f}", f"{ms:.1f}" if ms else ""] for what, times, ms in rows)
    print_table(["measured", "ratio", "baseline (ms)"], cells, right=["ratio", "baseline (ms)"])


if __name__ == "__main__":
    main()
