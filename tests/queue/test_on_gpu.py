"""Only reads: no test here may set a clock."""

import json
import os
import runpy
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import synergy_ml as sy
from tests.real_gpu import *  # noqa: F403

pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("ignore:The GPU stays untouched")]

CHECKOUT = Path(__file__).parents[2]
EXAMPLES = CHECKOUT / "examples" / "queue"
SPIN = """extern "C" __global__ void spin(long long cycles, int *count) {
    for (long long end = clock64() + cycles; clock64() < end;) {}
    atomicAdd(count, 1);
}"""


def report_of(example, library):
    pytest.importorskip(library)
    return runpy.run_path(str(EXAMPLES / example))["q"].report().to_dict()


@pytest.mark.parametrize(
    ("library", "name", "launches", "target"),
    [
        ("cupy", "saxpy", 2000, "MIN_EDP"),
        ("numba", "scale", 2001, "PL_25"),
        ("triton", "add", 2000, "MIN_ENERGY"),
    ],
)
def test_each_runtimes_kernel_is_analysed_timed_and_advised(
    library, name, launches, target, monkeypatch
):
    # numba-cuda 0.30 compiles nothing without this name, which NumPy 2.5 has dropped.
    monkeypatch.setattr(np, "row_stack", np.vstack, raising=False)
    report = report_of(f"{library}_kernel.py", library)
    (row,) = report["kernels"]
    assert (row["name"], row["launches"], row["target"]) == (name, launches, target)
    assert row["basis"] in ("static", "probed"), report["notes"]
    assert 5e-5 < row["time_s"] / launches < 5e-3
    assert 0 < row["energy_j"] < 1.1 * report["device"]["energy_j"]
    assert row["timed"] < launches / 4
    assert not report["applied"]
    assert "advice" in [notice["code"] for notice in report["notices"]]


def test_pytorch_phases_are_measured_and_told_apart():
    rows = {row["name"]: row for row in report_of("torch_phases.py", "torch")["phases"]}
    assert [row["launches"] for row in rows.values()] == [3, 3]
    assert all(row["basis"] == "probed" and row["energy_j"] > 10 for row in rows.values())
    assert rows["update"]["choice"]["time_interval"][1] <= 1.05 + 1e-9


def test_launches_do_not_wait_and_use_the_users_stream(cupy):
    spin, stream = cupy.RawKernel(SPIN, "spin"), cupy.cuda.Stream(non_blocking=True)
    count = cupy.zeros(1, np.int32)
    cupy.cuda.Device().synchronize()
    with sy.Queue(stream) as queue:
        events = [queue.submit(spin, 1, 1, (np.int64(5e8), count)) for _ in range(3)]
        assert not stream.done
        energy = queue.kernel_energy(events[1])
    assert count.get() == 3
    assert energy.method == "counter"
    assert 0.15 < energy.time_s < 1.5


def test_a_clock_is_set_when_the_stream_gets_there(cupy, tmp_path):
    table = tmp_path / "sweep.csv"
    table.write_text("kernel,core_mhz,mem_mhz,time_s,energy_j\nk,700,900,2,200\nk,1400,900,1,300\n")
    spin, count = cupy.RawKernel(SPIN, "spin"), cupy.zeros(1, np.int32)
    with sy.Queue(device=f"replay:{table}") as queue:
        with queue.phase("before"):
            queue.submit(spin, 1, 1, (np.int64(6e8), count))
        with queue.phase("after"):
            queue.submit(spin, 1, 1, (np.int64(6e8), count), core_mhz=700)
        assert not cupy.cuda.get_current_stream().done
    rows = queue.report().to_dict()["kernels"]
    assert [row["clocks"][0]["core_mhz"] for row in rows] == [1400, 700]


def test_a_graph_can_be_captured_through_the_queue(cupy):
    spin, count = cupy.RawKernel(SPIN, "spin"), cupy.zeros(1, np.int32)
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream, sy.Queue() as queue:
        for _ in range(3):
            queue.submit(spin, 1, 1, (np.int64(1e8), count))
        stream.begin_capture(cupy.cuda.runtime.streamCaptureModeGlobal)
        queue.submit(spin, 1, 1, (np.int64(1), count))
        time.sleep(0.3)
        stream.end_capture().launch(stream)
    assert count.get() == 4


def test_threads_share_a_queue(cupy):
    spin, count = cupy.RawKernel(SPIN, "spin"), cupy.zeros(1, np.int32)
    with sy.Queue() as queue:

        def launch():
            for _ in range(3000):
                queue.submit(spin, (1,), (1,), (np.int64(10), count))

        threads = [threading.Thread(target=launch) for _ in range(3)]
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]
    assert count.get() == queue.report().to_dict()["kernels"][0]["launches"] == 9000


def test_an_autotuned_triton_kernel_takes_a_grid_function(gpu):
    triton, torch = pytest.importorskip("triton"), pytest.importorskip("torch")
    plain = runpy.run_path(str(EXAMPLES / "triton_kernel.py"))["add"]
    configs = [triton.Config({"block": block}) for block in (512, 1024)]
    add = triton.autotune(configs, key=["n"], restore_value=["y"])(plain)
    x, y = torch.ones(1 << 20, device="cuda"), torch.zeros(1 << 20, device="cuda")
    torch.cuda.synchronize()
    with sy.Queue(torch.cuda.Stream()) as queue:
        for _ in range(50):
            queue.submit(add, lambda meta: (len(x) // meta["block"],), None, (x, y, len(x)))
    (row,) = queue.report().to_dict()["kernels"]
    assert y[-1] == row["launches"] == 50
    assert row["target"] == "MIN_ENERGY"
    assert row["basis"] in ("static", "probed")


def test_a_cuda_program_with_the_header_is_reported_under_a_plan(gpu, tmp_path):
    def command(*words):
        words = [sys.executable, "-m", "synergy_ml", *map(str, words)]
        folders = filter(None, [str(CHECKOUT), os.environ.get("PYTHONPATH")])
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join(folders)}
        return subprocess.run(words, check=True, stdout=subprocess.PIPE, env=environment).stdout

    from synergy_ml.modeling.catalog import model_for_device

    source, program, plan = EXAMPLES / "cuda_host.cu", tmp_path / "host", tmp_path / "plan.json"
    include = command("header").decode().strip()
    subprocess.run(["nvcc", "-arch=native", f"-I{include}", source, "-o", program], check=True)
    command("predict", source, "--model", model_for_device(gpu.name).name, "-o", plan)
    (report,) = json.loads(command("run", "--json", "--plan", plan, "--", program, 3))["queues"]
    rows = [(row["name"], row["launches"], row["basis"]) for row in report["kernels"]]
    assert rows == [("shift", 3000, "plan"), ("iterate", 150, "plan")]
    assert all(row["energy_j"] > 10 for row in report["kernels"])
