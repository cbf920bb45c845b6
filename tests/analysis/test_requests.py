"""Choosing kernels, and giving each its own sizes."""

import pytest

from synergy_ml import InputError, SynergyWarning, extract_features

OPENCL = "".join(
    f"""kernel void {name}(global volatile int *x, int n, int {other}) {{
        for (int j = 0; j < n; j++) x[j] = {other}; }}\n"""
    for name, other in (("first", "a"), ("second", "b"), ("third", "c"))
)
TEMPLATES = """typedef double real;
    namespace blas { template <class T, int N = 2> __global__ void fill(volatile T *x, int n) {
        for (int j = 0; j < N * n; j++) x[j] = 0; } }
    void use() { blas::fill<int><<<1, 1>>>(0, 0); blas::fill<float><<<1, 1>>>(0, 0); }"""


@pytest.fixture
def source(write):
    return write("k.cl", OPENCL)


def stores(path, **options):
    return {each.name: each.per_thread["gl_access"] for each in extract_features(path, **options)}


def test_each_kernel_gets_its_own_sizes_and_the_rest_the_common_ones(cli, source):
    flags = "--arg second.1=7 --arg n=5 --grid first=2,3 --grid 9 --block second=64"
    kernels = cli("features", source, *flags.split(), "--json").json["kernels"]
    assert [(k["per_thread"]["gl_access"], k["grid"], k["block"]) for k in kernels] == [
        (5, [2, 3, 1], None),
        (7, [9, 1, 1], [64, 1, 1]),
        (5, [9, 1, 1], None),
    ]


def test_the_same_from_python(source):
    kernels = extract_features(
        source, kernel=["first", "third"], args={"third.n": 3}, grid={"first": (2, 3), None: 9}
    )
    assert [(each.name, each.grid) for each in kernels] == [
        ("first", (2, 3, 1)),
        ("third", (9, 1, 1)),
    ]
    assert kernels[1].per_thread["gl_access"] == 3


def test_predict_takes_the_same_flags(cli, source):
    flags = "--kernel first --kernel third --arg first.n=5 --grid third=9 --model a100 --json"
    kernels = cli("predict", source, *flags.split()).json["kernels"]
    assert [each["name"] for each in kernels] == ["first", "third"]


def test_a_size_may_name_a_kernel_of_another_file_or_one_that_is_not_chosen(write, source):
    other = write("other.cl", "kernel void last(global int *x) { x[0] = 0; }")
    options = {"kernel": ["last", "first"], "args": {"first.n": 4, "second.b": 1}}
    assert stores([source, other], **options) == {"first": 4, "last": 1}


def test_an_instance_s_sizes_win_over_its_template_s(write):
    path = write("k.cu", TEMPLATES)
    arguments = {"blas::fill<float, 2>.n": 5, "fill.n": 3, "n": 1}
    assert stores(path, args=arguments) == {"blas::fill<int, 2>": 6, "blas::fill<float, 2>": 10}
    # Neither is spelt as the compiler spells it, and one is new.
    names = ["blas::fill<real>", "blas::fill<int>"]
    assert stores(path, kernel=names, args={f"{names[0]}.n": 7, "n": 1}) == {
        "blas::fill<int, 2>": 2,
        "blas::fill<double, 2>": 14,
    }


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ("--grid frist=4", "no kernel is named 'frist'. Choose from: first, second, third"),
        ("--block frist=4 --kernel first", "no kernel is named 'frist'"),
        ("--arg frist.n=4", "no kernel is named 'frist'"),
        ("--kernel first --kernel frist", "no kernel is named 'frist'"),
        ("--arg first.b=4", "first has no argument b"),
        ("--arg b=4 --kernel first", "no kernel has an argument b"),
        ("--arg n=1 --arg n=2", "n is already 1"),
        ("--arg first.n=1 --arg first.n=2", "first.n is already 1"),
        ("--arg n=1 --arg 1=2", "kernel first: argument 1 is given twice, as 1 and 2"),
        ("--grid 4 --grid 8", "it is already 4"),
        ("--block first=4,4 --block first=8", "it is already 4,4"),
        ("--grid =4", "'' is not a kernel's name"),
        ("--arch sm_80 --arch=sm_90", "--arch is given 2 times"),
    ],
)  # fmt: skip
def test_no_size_is_dropped_silently(cli, source, flags, complaint):
    outcome = cli("features", source, *flags.split())
    assert (outcome.status, outcome.stdout) == (2, "")
    assert complaint in outcome.stderr


def test_a_name_that_is_missing_may_be_in_a_file_that_failed(write, source):
    write("bad.cl", "kernel void bad() { oops; }")
    with pytest.raises(InputError, match=r"(?s)bad\.cl:1.*no kernel is named 'bad'"):
        extract_features(source.parent, grid={"bad": 4})


def test_a_macro_s_second_value_is_taken_with_a_warning(source):
    with pytest.warns(SynergyWarning, match="-D N=2 replaces -D N=1"):
        extract_features(source, defines=["N=1", "N=2"])
