"""On a real NVIDIA GPU, at its default clock. Nothing here sets one."""

import numpy as np
import pytest

from synergy_ml.launch.interface import KernelError
from synergy_ml.launch.runtimes import launcher_for, workbench_on
from synergy_ml.sweep.checked_suite import CheckedSuite
from synergy_ml.sweep.layouts import Sizes, layout_of
from synergy_ml.sweep.own_kernel import sweep_kernel
from synergy_ml.sweep.suite import load_suite
from synergy_ml.tables.sweep_reader import read_sweeps

pytestmark = pytest.mark.gpu

SCALE = """
extern "C" __global__ void scale(const float *x, float *y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = FACTOR * x[i];
}
"""
COUNT = 1 << 26
LAUNCH = (COUNT // 256, 1, 1), (256, 1, 1)


@pytest.fixture
def cupy(monkeypatch):
    monkeypatch.setenv("SYNERGY_READ_ONLY", "1")
    module = pytest.importorskip("cupy")
    if not module.is_available():
        pytest.skip("no CUDA device")
    return module


@pytest.fixture
def bench(cupy):
    return workbench_on(cupy.cuda.Device().pci_bus_id, "cuda")


@pytest.fixture
def scale(cupy):
    x = cupy.full(COUNT, 1.5, dtype=np.float32)
    kernel = cupy.RawKernel(SCALE, "scale", ("-DFACTOR=2.0f",))
    return kernel, (x, cupy.empty_like(x), np.int32(COUNT))


def test_every_kernel_gives_the_right_result_in_cuda(bench):
    hardware, suite, failures = bench.hardware(), CheckedSuite(bench), {}
    for benchmark in load_suite():
        try:
            if benchmark.program.needs <= hardware.capabilities:
                suite.prepare(benchmark.program, layout_of(benchmark, Sizes.of(hardware)))
        except KernelError as error:
            failures[benchmark.name] = str(error)[:200]
    assert failures == {}


def test_a_launch_runs_on_the_users_stream_and_is_timed_by_events(cupy, scale):
    kernel, args = scale
    cupy.cuda.Device().synchronize()
    stream = cupy.cuda.Stream(non_blocking=True)
    launcher = launcher_for(kernel, stream)
    launcher.timed(kernel, *LAUNCH, args).seconds()
    ten_s = launcher.timed(kernel, *LAUNCH, args, 10).seconds()
    many = launcher.timed(kernel, *LAUNCH, args, 400)
    assert not many.done()
    assert not stream.done
    launcher.finish()
    assert many.done()
    assert many.seconds() == pytest.approx(40 * ten_s, rel=0.3)
    assert args[1][-1].get() == 3.0
    assert launcher.adapter(kernel).source((), None).defines == ("FACTOR=2.0f",)


def test_a_kernels_own_faults_leave_the_device_usable(bench, scale):
    kernel, args = scale
    with pytest.raises(KernelError, match="does not compile"):
        bench.compile("not code", "k")
    with pytest.raises(KernelError, match="out of device memory"):
        bench.allocate(1 << 40)
    with pytest.raises(KernelError):
        bench.timed(kernel, (1, 1, 1), (4096, 1, 1), args)
    assert bench.timed(kernel, *LAUNCH, args).seconds() > 0


def test_a_users_kernel_is_measured_with_its_features(scale, tmp_path):
    kernel, args = scale
    path = tmp_path / "own.csv"
    measured = sweep_kernel(kernel, *LAUNCH, args, clocks="default", table=path)
    table = read_sweeps(path)
    assert 0.3 < 8 * COUNT / measured.time_s / table.device.peak_dram_bytes_per_s < 1
    assert 20 < measured.energy_j / measured.time_s < 1500
    assert table.kernels[0].features["gl_access"] == 2
