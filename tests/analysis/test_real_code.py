"""Source as projects have it: with host code, old APIs, templates, headers and build files."""

import json
import shutil
import subprocess

import pytest

from synergy_ml import InputError, SynergyWarning, extract_features
from synergy_ml.analysis.frontend import cuda, tools

SCALE = "__global__ void scale(float *x) { x[threadIdx.x] *= 3; }\n"
OPENCL_SCALE = "__kernel void scale(__global float *x) { x[get_global_id(0)] *= 3; }\n"


def by_name(path, **options):
    return {kernel.name: kernel for kernel in extract_features(path, **options)}


def test_old_cuda_with_missing_headers_and_broken_host_code(write):
    path = write(
        "old.cu",
        """#include <cutil_inline.h>
        #include "../../common/timer.h"
        texture<float, 2, cudaReadModeElementType> image;
        static texture<uchar4, 1, cudaReadModeNormalizedFloat> colours;
        GLuint buffer;
        template <class T, int N> __global__ void fill(T *x) { x[0] = N; }
        namespace filters {
        __global__ void blur(float *out) {
            float sum = tex2D(image, threadIdx.x, 0) + tex1Dfetch(colours, threadIdx.x).x;
            if (__any(sum > 0)) out[0] = __shfl_down(sum, 1);
        }
        struct Window { Display *display; void show() { XFlush(display); } };
        }
        void report(cutTimer timer) { cutStopTimer(timer); }
        int main() {
            cutilSafeCall(cudaBindTexture(0, image, 0));
            glBindBuffer(GL_ARRAY_BUFFER, buffer);
            fill<double, 3><<<1, 1>>>(0);
            report(0);
            cudaThreadSynchronize();
        }""",
    )
    kernels = by_name(path)
    assert kernels.keys() == {"filters::blur", "fill<double, 3>"}
    blur = kernels["filters::blur"]
    assert (blur.per_thread["texture"], blur.line) == (2, 8)
    assert {each.file for each in (*blur.assumptions, *blur.traffic.patterns)} == {str(path)}
    notes = {each.kind: each for each in blur.assumptions}
    assert "cutil_inline.h, ../../common/timer.h" in notes["missing_header"].message
    assert notes["host_code"].file == str(path)


def test_old_warp_functions_leave_the_standard_library_alone(write):
    text = """#include <algorithm>
        __global__ void k(int *x) { x[0] = __all(x[1]) + __shfl_up(x[2], 1); }"""
    assert by_name(write("k.cu", text))["k"].per_thread["shuffle"] == 2


@pytest.mark.parametrize(
    ("suffix", "head", "arch"),
    [
        ("cu", "__global__ void k(float", None),
        ("cu", "__global__ void k(float", "sm_100"),
        ("cl", "kernel void k(global float", None),
    ],
)
def test_a_structure_s_floats_take_whole_numbers(write, compilers, suffix, head, arch):
    path = write(
        f"k.{suffix}",
        f"""struct Job {{ float end; int n; double more; float start, step; }};
        {head} *x, struct Job job) {{
            float s = x[0];
            for (int j = 0; j < (int)job.end + job.n + (int)job.more; j++) s *= s;
            for (float t = job.start; t < job.end; t += job.step) s *= s;
            x[0] = s;
        }}""",
    )
    fields = {"job": 100, "job+4": 10, "job+8": 1000, "job+16": 40, "job+20": 2}
    (kernel,) = extract_features(path, args=fields, arch=arch)
    assert kernel.per_thread["float_mul"] == 1110 + 30


def test_templates_are_instantiated_on_request(write):
    text = "template <class T, unsigned N = 2> __global__ void scale(T *x) { x[0] *= N + 0.5; }"
    path = write("scale.cu", text)
    with pytest.raises(InputError, match=r"never instantiates scale.*--kernel 'scale<float>'"):
        extract_features(path)
    mixed = write("mixed.cu", text + "__global__ void plain() {}")
    with pytest.raises(InputError, match=r"never instantiates scale.*--kernel 'scale<float>'"):
        extract_features(mixed, kernel="scale")
    (kernel,) = extract_features(path, kernel="scale<double>")
    assert (kernel.name, kernel.per_thread["fp64"]) == ("scale<double, 2u>", 1)
    with pytest.raises(InputError, match="cannot instantiate scale<quaternion>"):
        extract_features(path, kernel="scale<quaternion>")
    with pytest.raises(InputError, match="not a template instance"):
        extract_features(path, kernel='scale<float>;\n#include "x"\n<>')


def test_a_kernel_is_chosen_by_its_base_name_or_its_full_one(write):
    path = write(
        "many.cu",
        """namespace blas {
        template <class T, unsigned N> __global__ void scale(T *x) { *x *= N; } }
        namespace { __global__ void hidden(int *x) { *x = 0; } }
        extern "C" __global__ void plain(int *x) { *x = 0; }
        void use() { blas::scale<float, 3><<<1, 1>>>(0); blas::scale<int, 4><<<1, 1>>>(0);
                     hidden<<<1, 1>>>(0); }""",
    )
    instances = {"blas::scale<float, 3u>", "blas::scale<int, 4u>"}
    assert by_name(path).keys() == {*instances, "hidden", "plain"}
    assert (
        by_name(path, kernel="scale").keys()
        == by_name(path, kernel="blas::scale").keys()
        == instances
    )
    assert by_name(path, kernel="scale<float,3>").keys() == {"blas::scale<float, 3u>"}
    with pytest.raises(InputError, match=r"no kernel is named 'scal'.*plain"):
        extract_features(path, kernel="scal")


@pytest.mark.parametrize(
    ("suffix", "kernel", "pointer"), [("cu", "__global__", "int"), ("cl", "kernel", "global int")]
)
def test_pragmas_and_parameter_names_go_through_the_preprocessor(write, suffix, kernel, pointer):
    write("include/make.h", f"#define MAKE(name) {kernel} void name({pointer} *x, int count)")
    path = write(
        f"k.{suffix}",
        """#include <make.h>
        #pragma synergy target(es_50)
        // a comment between
        MAKE(first) { for (int j = 0; j < count; j++) x[j] = j; }
        #if 0
        #pragma synergy target(MIN_ENERGY)
        #endif
        /* #pragma synergy target(MIN_ENERGY) */
        MAKE(second) { x[0] = 0; }
        #pragma synergy target(PL_25)
        MAKE(third);
        MAKE(third) { x[0] = 0;
        #pragma synergy target(MAX_PERF)
        }""",
    )
    with pytest.warns(SynergyWarning, match=r"k\.c[ul]:13: this pragma is ignored"):
        kernels = by_name(path, include_dirs=[path.parent / "include"], args={"count": 9})
    assert [kernels[name].target for name in ("first", "second", "third")] == [
        "es_50",
        None,
        "PL_25",
    ]
    assert kernels["first"].per_thread["gl_access"] == 9


def test_a_tuner_s_definition_reaches_an_unroll_pragma(write):
    text = """__global__ void k(int *x, int n) {
        #pragma unroll FACTOR
        for (int j = 0; j < n; j++) x[j] = 0; }"""
    kernel = by_name(write("k.cu", text), defines=["FACTOR=8"], args={"n": 800})["k"]
    assert [(loop.trips, loop.unrolled) for loop in kernel.loops] == [(100, 8)]


def test_a_kernel_that_launches_another(write):
    text = SCALE + "__global__ void parent(float *x) { scale<<<1, 1>>>(x); }"
    assert by_name(write("k.cu", text)).keys() == {"scale", "parent"}


def test_a_kernel_that_takes_a_device_lambda(write):
    text = """template <class F> __global__ void each(F f) { f(threadIdx.x); }
        void scale(float *x) { each<<<1, 1>>>([=] __device__(int i) { x[i] *= 3; }); }"""
    (kernel,) = extract_features(write("k.cu", text))
    assert (kernel.name.partition("<")[0], kernel.per_thread["float_mul"]) == ("each", 1)


def test_code_that_leans_on_what_cmath_includes(write):
    text = "__global__ void k(float *x) { x[0] *= std::numeric_limits<float>::epsilon(); }"
    assert by_name(write("k.cu", text))["k"].per_thread["float_mul"] == 1


def test_a_fractal_is_taken_to_run_to_its_bound(write):
    text = """__global__ void k(int *out) { float x = 0, y = 0, c = threadIdx.x * 0.01f; int j = 0;
        for (; j < 500 && x * x + y * y < 4; j++) {
            float t = x * x - y * y + c; y = 2 * x * y + c; x = t; }
        out[threadIdx.x] = j; }"""
    kernel = by_name(write("k.cu", text))["k"]
    assert sum(loop.trips * loop.unrolled for loop in kernel.loops) == pytest.approx(500, abs=1)


def test_compile_commands_give_each_file_its_flags(write, tmp_path):
    write("headers/size.h", "#define SIZE (7 * TIMES)")
    body = """#include <size.h>
        __global__ void k(int *x) { for (int j = 0; j < SIZE; j++) x[j * j] = j; }"""
    source = write("src/k.cu", body)
    write("build/includes.rsp", "-I../headers")
    entries = [
        {"directory": str(tmp_path / "build"), "file": "../src/k.cu",
         "command": "touch ran; nvcc -DTIMES=2 --options-file includes.rsp -c ../src/k.cu"},
        {"directory": ".", "file": "main.cpp", "arguments": ["c++", "-c", "main.cpp"]},
    ]  # fmt: skip
    database = write("build/compile_commands.json", json.dumps(entries))
    assert by_name(database)["k"].per_thread["gl_access"] == 14
    assert by_name(source, defines=["TIMES=3"])["k"].per_thread["gl_access"] == 21
    assert not list(tmp_path.rglob("ran"))
    database.write_text('[{"file": "k.cu"}]')
    with pytest.raises(InputError, match=r"Expected a command.*\$\[0\]"):
        extract_features(database)


def test_one_bad_file_in_a_folder_does_not_stop_the_rest(write, tmp_path, cli):
    write("a/good.cl", OPENCL_SCALE)
    write("b/bad.cl", "__kernel void k() { oops; }")
    write("b/helpers.cl", "float twice(float x) { return 2 * x; }")
    with pytest.warns(SynergyWarning, match=r"bad\.cl:1"):
        assert by_name(tmp_path).keys() == {"scale"}
    outcome = cli("features", tmp_path, "--json")
    document = json.loads(outcome.stdout)
    assert outcome.status == 2
    assert [kernel["name"] for kernel in document["kernels"]] == ["scale"]
    assert [error["file"] for error in document["errors"]] == [str(tmp_path / "b/bad.cl")]


def test_binaries_with_and_without_ptx(write, tmp_path):
    write("k.cu", SCALE)
    nvcc = [*next(tools.cuda_tools("nvcc")), "-fatbin", "k.cu", "-o"]
    both = [f"-gencode=arch=compute_{n},code=compute_{n}" for n in (80, 90)]
    subprocess.run([*nvcc, "with", *both], cwd=tmp_path, check=True)
    subprocess.run(
        [*nvcc, "without", "-gencode=arch=compute_80,code=sm_80"], cwd=tmp_path, check=True
    )
    (kernel,) = extract_features(tmp_path / "with")
    assert (kernel.name, kernel.per_thread["float_mul"]) == ("scale", 1)
    with pytest.raises(InputError, match="holds no PTX"):
        extract_features(tmp_path / "without")


def test_ptx_kept_as_a_string_in_a_program(tmp_path):
    ptx = b".version 8.0\n.target sm_80\n.entry k() { sqrt.rn.f32 %f, %f; }\n"
    (tmp_path / "program").write_bytes(b"\x7fELF\0\0" + ptx + b"\0more")
    assert by_name(tmp_path / "program")["k"].per_thread["sf"] == 1


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "latin-1"])
def test_source_as_windows_saves_it(tmp_path, encoding):
    path = tmp_path / "K.CL"
    path.write_bytes(f"// größe\r\n{OPENCL_SCALE}".encode(encoding))
    assert by_name(path)["scale"].line == 2


@pytest.mark.usefixtures("only_installed_compilers")
def test_cuda_needs_no_system_compiler(write, monkeypatch):
    monkeypatch.setattr(cuda.shutil, "which", lambda *_, **__: None)
    assert shutil.which("g++") is None
    path = write(
        "k.cu", f'#include <stdio.h>\n#include <vector>\n{SCALE}int main() {{ puts(""); }}'
    )
    assert by_name(path)["scale"].per_thread["float_mul"] == 1


def test_a_broken_compiler_on_path_is_passed_over(write, monkeypatch, tmp_path):
    write(
        "bin/clang", "#!/bin/sh\n[ $1 = --version ] || { echo 'error: no such target'; exit 1; }"
    ).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    assert by_name(write("k.cl", OPENCL_SCALE)).keys() == {"scale"}


def test_definitions_may_be_a_dictionary(write):
    text = """#if defined(BARE) && ON && !OFF
        kernel void k(global volatile int *x) { for (int j = 0; j < N; j++) x[j] = 0; }
        #endif"""
    defines = {"N": 64, "BARE": None, "ON": True, "OFF": False}
    assert by_name(write("k.cl", text), defines=defines)["k"].per_thread["gl_access"] == 64
