"""The launches that `two_clocks.py` times, compiled to PTX and machine code. Needs no GPU."""

import json
import re
import runpy
import subprocess
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from synergy_ml.sweep.layouts import BLOCK, Sizes, layout_of
from synergy_ml.sweep.suite import Program, load_suite, source_of

HERE = Path(__file__).parent
BUFFER_WORDS = 1 << 28
HOPPER = Sizes(multiprocessors=132, l2_words=1 << 21, dram_words=BUFFER_WORDS)
SCALARS = {
    "int": np.int32,
    "unsigned": np.uint32,
    "size_t": np.uint64,
    "float": np.float32,
    "double": np.float64,
}
# Of counts_kernels.cu, which does not name them, and of the suite's groups that are like programs.
KINDS = {
    "stream": "saxpy triad_grid_stride scale_float4 strided_read repeated_passes",
    "activation": "damped_wave ratio_of_roots polynomial_call",
    "stencil": "stencil_2d stencil_3d",
    "image": "convolution",
    "transpose": "transpose_naive transpose_tiled",
    "sparse": "sparse_rows",
    "lookup": "gather histogram chase",
    "matrix-vector": "matvec_rows lower_triangle",
    "matrix product": "matmul_naive matmul_tiled matmul",
    "reduction": "reduce_tree dot_shuffle scan_block reduce",
    "normalisation": "normalise_rows",
    "simulation": "nbody nearest_centre",
    "solver": "butterfly",
    "tensor cores": "tensor",
}
KIND_OF = {name: kind for kind, names in KINDS.items() for name in names.split()}


@dataclass(frozen=True)
class Launch:
    name: str
    origin: str  # "everyday", "triton", "limits" or "suite"
    kind: str
    ptx: Path  # the cubin lies beside it
    entry: str
    grid: tuple[int, ...]
    block: tuple[int, ...]
    args: tuple[str | np.generic, ...]  # a buffer's name, or a scalar
    dynamic_shared_bytes: int = 0

    @property
    def buffers(self) -> set[str]:
        return {each for each in self.args if isinstance(each, str)}


def build_launches(folder: Path, arch: int = 90) -> list[Launch]:
    """What does not compile is reported and left out."""
    folder.mkdir(parents=True, exist_ok=True)
    files = [
        (HERE / "timed_kernels/everyday.cu", "everyday"),
        (HERE / "counts_kernels.cu", "everyday"),
        (HERE / "timed_kernels/limits.cu", "limits"),
    ]
    jobs: list[Callable] = [partial(_from_file, *each) for each in files]
    try:
        jobs += [partial(_from_triton, number) for number in range(len(_triton_launches()))]
    except ImportError as error:
        print(f"No Triton kernels: {error}", file=sys.stderr)
    programs = dict.fromkeys(each.program for each in load_suite())
    jobs += [partial(_from_suite, program) for program in programs]
    launches, seen = [], Counter()
    with ProcessPoolExecutor() as pool:
        for job, future in [(job, pool.submit(job, folder, arch)) for job in jobs]:
            if error := future.exception():
                print(f"Left out {job.args}: {error}", file=sys.stderr)
                continue
            for launch in future.result():
                seen[launch.name] += 1
                suffix = f"#{seen[launch.name]}" if seen[launch.name] > 1 else ""
                launches.append(replace(launch, name=launch.name + suffix))
    return sorted(launches, key=lambda launch: launch.origin in ("limits", "suite"))


def _compile(source: Path, folder: Path, arch: int) -> Path:
    ptx = folder / f"{source.stem}.ptx"
    for given, made in ((source, ptx), (ptx, ptx.with_suffix(".cubin"))):
        command = ["nvcc", "-w", f"-arch=sm_{arch}", f"-{made.suffix[1:]}", given, "-o", made]
        subprocess.run(command, check=True)
    return ptx


def _from_file(source: Path, origin: str, folder: Path, arch: int) -> list[Launch]:
    ptx = _compile(source, folder, arch)
    code, launches = ptx.read_text(), []
    for kind, name, comments, parameters in _kernels(source.read_text()):
        (entry,) = re.findall(rf"\.entry (_Z{len(name)}{name}\w*)", code)
        for grid, block, assignments in re.findall(r"launch: (.*);(.*);(.*)", comments):
            given = dict(re.findall(r"(\w+)=(\S+)", assignments))
            args = tuple(
                given.get(key, key) if "*" in of_type else SCALARS[of_type](json.loads(given[key]))
                for of_type, key in re.findall(r"\s*([^,]*?) ?(\w+)(?:,|$)", parameters)
            )
            sizes = (tuple(map(int, text.split(","))) for text in (grid, block))
            launches.append(Launch(name, origin, kind, ptx, entry, *sizes, args))
    return launches


def _kernels(text: str) -> Iterator[tuple[str, str, str, str]]:
    pattern = r"// kind: (.*)|((?:// launch: .*\n)+)__global__ void (\w+)\(([^)]*)\)"
    kind = None
    for heading, comments, name, parameters in re.findall(pattern, text):
        kind = heading or kind
        if name:
            yield kind or KIND_OF[name], name, comments, parameters


def _triton_launches() -> list:
    return runpy.run_path(str(HERE / "timed_kernels/triton_kernels.py"))["LAUNCHES"]


def _from_triton(number: int, folder: Path, arch: int) -> list[Launch]:
    import triton
    from triton.backends.compiler import GPUTarget

    kernel, kind, of_type, grid, warps, given = _triton_launches()[number]
    constants = {each.name: given[each.name] for each in kernel.params if each.is_constexpr}
    passed = [name for name in kernel.arg_names if name not in constants]
    signature = {name: "i32" if name in given else f"*{of_type}" for name in passed}
    # As Triton's own launcher tells it of aligned pointers and round sizes.
    aligned = [place for place, name in enumerate(passed) if given.get(name, 0) % 16 == 0]
    source = triton.compiler.ASTSource(
        kernel,
        signature | dict.fromkeys(constants, "constexpr"),
        constants,
        {(place,): [["tt.divisibility", 16]] for place in aligned},
    )
    compiled = triton.compile(source, GPUTarget("cuda", arch, 32), {"num_warps": warps})
    ptx = folder / f"triton_{number}.ptx"
    ptx.write_text(compiled.asm["ptx"])
    ptx.with_suffix(".cubin").write_bytes(compiled.asm["cubin"])
    args = [np.int32(given[name]) if name in given else name for name in passed]
    args += [np.uint64(0)] * 2  # scratch buffers, which these kernels do not use
    entry, shared_bytes = compiled.metadata.name, compiled.metadata.shared
    place = ptx, entry, grid, (32 * warps,)
    return [Launch(f"triton_{entry}", "triton", kind, *place, tuple(args), shared_bytes)]


def _from_suite(program: Program, folder: Path, arch: int) -> list[Launch]:
    source = folder / f"{program.entry}.cu"
    source.write_text(source_of(program))
    ptx, launches = _compile(source, folder, arch), []
    for benchmark in (each for each in load_suite() if each.program == program):
        layout = layout_of(benchmark, HOPPER)
        args = ("in", "y", *map(np.int32, layout.scalars.values()))
        place = ptx, program.entry, layout.grid, (BLOCK,)
        kind = KIND_OF.get(benchmark.group, benchmark.group)
        launches.append(Launch(f"suite_{benchmark.name}", "suite", kind, *place, args))
    return launches
