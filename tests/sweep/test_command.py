"""`synergy-ml sweep` and `sweep_kernel` as a user meets them."""

import signal
import subprocess
import sys

import numpy as np
import pandas
import pytest

from synergy_ml import InputError
from synergy_ml.sweep.own_kernel import sweep_kernel
from synergy_ml.tables.sweep_reader import read_sweeps
from tests.standin.fixtures import wait_for

ON_POCL = ("--runtime", "opencl:0", "--window", "0.02")
NAMES = ["plain", "=cmd|' /C calc'!A0", '# 1, "quoted"', "scale<float, 2> é"]
SAXPY = """
__kernel void saxpy(__global const float *x, __global float *y, float a) {
    y[get_global_id(0)] = a * x[get_global_id(0)] + 1.0f;
}
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "sweep.csv"


@pytest.fixture
def recorded(tmp_path):
    rows = [
        (name, mhz, 877, 1e3 * number / mhz, number * (50 + mhz / 7), number / 8, number)
        for number, name in enumerate(NAMES, 1)
        for mhz in range(300, 1501, 50)
    ]
    columns = ["kernel", "core_mhz", "mem_mhz", "time_s", "energy_j", "dram_active", "float_add"]
    file = tmp_path / "recorded.csv"
    pandas.DataFrame(rows, columns=columns).to_csv(file, index=False)
    return file


def replay(cli, recorded, path, *flags):
    return cli("sweep", "--device", f"replay:{recorded}", "-o", path, *flags)


def test_replay_copies_the_tables_own_rows_and_says_so(cli, recorded, path):
    outcome = replay(cli, recorded, path, "--clocks", 5)
    assert "20 rows replayed (not measured)" in outcome.stdout
    source, copy = read_sweeps(recorded), read_sweeps(path)
    assert copy.replayed
    assert [kernel.name for kernel in copy.kernels] == sorted(NAMES)
    assert len(copy.device.settings) == 25
    for ours, theirs in zip(copy.kernels, source.kernels, strict=True):
        assert ours.core_mhz.tolist() == [500, 750, 1000, 1250, 1500]
        places = [theirs.index_of(setting) for setting in ours.settings]
        for column in ("time_s", "energy_j", "dram_active"):
            assert getattr(ours, column) == pytest.approx(getattr(theirs, column)[places], 1e-10)
        assert (ours.features, ours.extractor) == (theirs.features, "unstated")
    frame = pandas.read_csv(path, comment="#")
    assert set(frame.kernel) == {"'" + name if name[0] == "=" else name for name in NAMES}
    assert set(frame.origin) == {"replayed"}


def test_a_file_cut_anywhere_resumes_to_the_same_bytes(cli, recorded, path):
    replay(cli, recorded, path, "--clocks", 2)
    whole = path.read_bytes()
    line_ends = [place for place, byte in enumerate(whole) if byte == ord("\n")]
    in_a_character = whole.rindex("é".encode()) + 1
    cuts = {0, in_a_character, *range(3, len(whole), 41), *line_ends, *(n - 2 for n in line_ends)}
    for cut in sorted(cuts - {len(whole) - 1}):
        path.write_bytes(whole[:cut])
        outcome = replay(cli, recorded, path, "--clocks", 2)
        assert (outcome.status, outcome.stderr, path.read_bytes()) == (0, "", whole), cut


def test_named_clocks_join_the_default_and_move_to_the_nearest(cli, recorded, path):
    outcome = replay(cli, recorded, path, "--clock", 710, "--default-clock", 1300, "--kernel", "p*")
    assert "the nearest is 700,877 MHz" in outcome.stderr
    table = read_sweeps(path)
    assert [(k.name, k.core_mhz.tolist()) for k in table.kernels] == [("plain", [700, 1300])]
    assert table.device.default.core_mhz == 1300


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--clocks", "0"], "Write a count"),
        (["--clocks", "many"], "Write a count"),
        (["--clocks", "default", "--clock", "700"], "Give one of them"),
        (["--clock", "fast"], "not a clock"),
        (["--kernel", "nothing"], "No kernel matches"),
        (["--window", "nan"], "cannot be used"),
        (["--default-clock", "1312"], "nearest in the table is 1300"),
    ],
)
def test_bad_flags_are_refused_before_anything_is_written(cli, recorded, path, flags, message):
    outcome = replay(cli, recorded, path, *flags)
    assert (outcome.status, path.exists()) == (2, False)
    assert message in outcome.stderr


def test_no_other_file_is_overwritten(cli, recorded, path, tmp_path):
    other = tmp_path / "other.csv"
    other.write_text(recorded.read_text().replace("877", "878"))
    replay(cli, other, path)
    notes = tmp_path / "notes.txt"
    notes.write_text("my notes")
    for output, message in [
        (recorded, "also an input"),
        (other, "not as this release"),
        (notes, "not a sweep table"),
        (path, "another device"),
    ]:
        before = output.read_bytes()
        outcome = replay(cli, recorded, output)
        assert (outcome.status, output.read_bytes()) == (2, before)
        assert message in outcome.stderr


def test_a_dry_run_shows_the_plan_and_touches_nothing(cli, gpu, path):
    plan = cli("sweep", "-o", path, "--dry-run", "--json").json
    assert len({visit["core_mhz"] for visit in plan["visits"]}) == 12
    assert plan["estimated_s"] < 15 * 60
    assert "ladder_fp32_0" in cli("sweep", "-o", path, "--dry-run").stdout
    assert not path.exists()
    assert not gpu.writes


@pytest.mark.opencl
def test_a_gpu_in_use_is_refused_unless_told_to_go_on(cli, gpu, path):
    gpu.other_pid = 4242
    command = ("sweep", "-o", path, "--clocks", "default", "--kernel", "write_l2", *ON_POCL)
    outcome = cli(*command)
    assert (outcome.status, path.exists()) == (1, False)
    assert "process 4242" in outcome.stderr
    assert cli(*command, "--allow-busy", "--json").json["rows_added"] == 1


@pytest.mark.opencl
def test_a_killed_sweep_resumes_and_its_table_trains_a_model_that_predicts(
    cli, gpu, path, tmp_path
):
    patterns = ["ladder_fp32_[048]", "read_dram_stride_[128]", "gather_*", "write_l2"]
    command = ["sweep", "-o", path, "--clocks", "5", *ON_POCL]
    command += [word for pattern in patterns for word in ("--kernel", pattern)]
    with subprocess.Popen([sys.executable, "-m", "synergy_ml", *command]) as process:
        wait_for(lambda: gpu.pinned or process.poll() is not None, timeout_s=120)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    wait_for(lambda: not gpu.pinned)

    result = cli(*command, "--json").json
    assert result["rows_before"] >= 5
    assert result["rows_before"] + result["rows_added"] == 9 * 5 + 5 * 3
    copy = next(kernel for kernel in read_sweeps(path).kernels if kernel.name == "ladder_fp32_0")
    assert (copy.extractor, copy.features["gl_bytes"]) == ("synergy-ml", 128)

    model, source = tmp_path / "model.json", tmp_path / "saxpy.cl"
    source.write_text(SAXPY)
    training = cli("train", path, "-o", model)
    assert training.status == 0, training.stderr
    (kernel,) = cli("predict", source, "--model", model, "--json").json["kernels"]
    assert kernel["choices"][0]["core_mhz"] in range(480, 1411, 15)


@pytest.fixture
def saxpy():
    import pyopencl

    from synergy_ml.launch.opencl import all_devices

    context = pyopencl.Context(all_devices()[:1])
    x, y = (pyopencl.Buffer(context, pyopencl.mem_flags.READ_WRITE, 4096) for _ in "xy")
    return pyopencl.Kernel(pyopencl.Program(context, SAXPY).build(), "saxpy"), x, y


@pytest.mark.opencl
def test_a_users_kernel_gets_a_measured_curve(gpu, path, saxpy):
    kernel, *buffers = saxpy
    options = {"clocks": [705], "table": path, "device": 0, "window_s": 0.02}
    measured = sweep_kernel(kernel, 4, 256, (*buffers, np.float32(2)), **options)
    (row,) = read_sweeps(path).kernels
    assert (measured.name, measured.basis) == ("saxpy", "measured")
    assert (row.features["gl_access"], row.features["threads"]) == (2, 1024)
    assert measured.curve.energy.expected == pytest.approx(row.energy_j / row.energy_j[1])
    assert measured.choose("MIN_ENERGY").core_mhz == row.core_mhz[row.energy_j.argmin()]
    assert not gpu.pinned

    again = sweep_kernel(kernel, 4, 256, (*buffers, np.float32(2)), **options)
    assert again.energy_j == measured.energy_j
    with pytest.raises(InputError, match="did other work"):
        sweep_kernel(kernel, 2, 256, (*buffers, np.float32(2)), **options)


@pytest.mark.opencl
@pytest.mark.parametrize(
    ("options", "message"),
    [({}, "Give device="), ({"clocks": 0}, "Give a count"), ({"clocks": [1.5]}, "not a clock")],
)
def test_a_users_mistakes_are_named(saxpy, options, message):
    kernel, *buffers = saxpy
    with pytest.raises(InputError, match=message):
        sweep_kernel(kernel, 4, 256, (*buffers, np.float32(2)), **options)


@pytest.mark.parametrize(
    ("cores_mhz", "flags", "settings"),
    [
        ([""], [], [(0, 100), (0, 150), (0, 200), (0, 250)]),
        ([""], ["--power-limit", 150], [(0, 150), (0, 250)]),
        ([600, 900], [], [(600, 250), (900, 250)]),
        ([600, 900], ["--limits", 1, "--clock", 600], [(600, 250), (900, 100), (900, 250)]),
    ],
)
def test_a_table_of_limits_is_replayed(cli, tmp_path, path, cores_mhz, flags, settings):
    rows = [f"k,{mhz},{watts},1,{watts}\n" for mhz in cores_mhz for watts in range(100, 251, 50)]
    recorded = tmp_path / "limits.csv"
    recorded.write_text("kernel,core_mhz,power_limit_w,time_s,energy_j\n" + "".join(rows))
    assert replay(cli, recorded, path, *flags).status == 0
    assert replay(cli, recorded, path, *flags, "--json").json["rows_added"] == 0
    assert [(s.core_mhz, s.power_limit_w) for s in read_sweeps(path).settings] == settings
    ran = cli("run", "--power-limit", 150, "--json", "--device", f"replay:{recorded}", "true")
    assert ran.json["clocks"][0]["applied"]
