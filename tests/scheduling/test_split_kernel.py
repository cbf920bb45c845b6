from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from synergy_ml import InputError, SynergyError, SynergyWarning
from synergy_ml.scheduling.ranges.balancing import BALANCERS
from synergy_ml.scheduling.ranges.kernel import SplitKernel

pytestmark = [pytest.mark.opencl, pytest.mark.usefixtures("no_sensors")]

SOURCE = (Path(__file__).parents[2] / "examples" / "split.cl").read_text()
SUMS = """
__kernel void sums(__global const int *in, __global int *out, __local int *part) {
    part[get_local_id(0)] = in[get_global_id(0)];
    barrier(CLK_LOCAL_MEM_FENCE);
    if (get_local_id(0)) return;
    int sum = get_num_groups(0) + get_global_size(0) + get_global_offset(0);
    for (int i = 0; i < get_local_size(0); i++) sum += part[i];
    out[get_group_id(0)] = sum;
}
"""
REVERSE = "__kernel void k(__global int *a) { a[get_global_size(0) - 1 - get_global_id(0)] = 7; }"
SCATTER = """
__kernel void k(__global const int *in, __global const int *to, __global int *out) {
    if (to[get_global_id(0)] >= 0) out[to[get_global_id(0)]] = in[get_global_id(0)];
}
"""
SIZE = 1003
BLEND = {"grid": 63, "block": 16, "outputs": [1]}


def blend_args():
    return [
        *np.random.default_rng(0).random((2, SIZE), np.float32),
        np.float32(0.3),
        np.int32(SIZE),
    ]


def plainly(device, name, grid, block, args, output):
    """Through PyOpenCL alone, on one device."""
    import pyopencl as cl

    queue = cl.CommandQueue(cl.Context([device]))
    flags = cl.mem_flags.COPY_HOST_PTR
    given = [cl.Buffer(queue.context, flags, hostbuf=a) if a.ndim else a for a in args]
    kernel = cl.Kernel(cl.Program(queue.context, SOURCE).build(), name)
    kernel(queue, grid, block, *given, g_times_l=True)
    result = np.empty_like(args[output])
    cl.enqueue_copy(queue, result, given[output])
    return result


@pytest.fixture(scope="module")
def blended(two_devices):
    return plainly(two_devices["a"], "blend", (63,), (16,), blend_args(), 1)


@pytest.mark.parametrize("sliced", [(), (0, 1)])
def test_a_regular_kernel_that_works_in_place(two_devices, blended, sliced):
    kernel = SplitKernel(SOURCE, "blend", devices=two_devices, gpus=["a"])
    for balancer in BALANCERS:
        args = blend_args()
        outcome = kernel.run(args=args, **BLEND, sliced=sliced, balancer=balancer)
        assert np.array_equal(args[1], blended)
        assert sum(each.work for each in outcome.devices) == 63


def test_an_irregular_kernel_in_two_dimensions(two_devices):
    def args():
        return [np.full((45, 37), -1, np.int32), np.int32(37), np.int32(45), np.int32(200)]

    expected = plainly(two_devices["a"], "mandelbrot", (5, 12), (8, 4), args(), 0)
    assert len(np.unique(expected)) > 20
    kernel = SplitKernel(SOURCE, "mandelbrot", devices=two_devices, speeds={"a": 2, "b": 1})
    for balancer in BALANCERS:
        outcome = kernel.run((5, 12), (8, 4), given := args(), outputs=[0], balancer=balancer)
        assert np.array_equal(given[0], expected)
        assert all(each.work for each in outcome.devices)
    flat = [args()[0].ravel(), *args()[1:]]
    with pytest.raises(InputError, match="Say how many rows one work-group owns"):
        kernel.run((5, 12), (8, 4), flat, outputs=[0])
    kernel.run((5, 12), (8, 4), flat, outputs={0: 4 * 37})
    assert np.array_equal(flat[0], expected.ravel())


def test_a_kernel_sees_the_whole_range_from_within_a_package(two_devices):
    import pyopencl

    values, out = np.arange(88, dtype=np.int32), np.zeros(11, np.int32)
    kernel = SplitKernel(SUMS, "sums", devices=two_devices)
    kernel.run(11, 8, [values, out, pyopencl.LocalMemory(32)], outputs=[1], balancer="dynamic")
    assert np.array_equal(out, values.reshape(11, 8).sum(axis=1) + 11 + 88)


@pytest.mark.parametrize("sliced", [(), (0,)])
def test_writes_that_would_be_lost_are_refused(two_devices, sliced):
    values = np.zeros(64, np.int32)
    with pytest.raises(InputError, match="writes to argument 0 outside"):
        SplitKernel(REVERSE, "k", devices=two_devices).run(
            8, 8, [values], outputs=[0], sliced=sliced, balancer="guided"
        )
    assert not values.any()


@pytest.mark.parametrize("sliced", [(), (2,)])
@pytest.mark.parametrize("balancer", ["static", "dynamic"])
def test_a_harmless_first_run_excuses_no_later_one(two_devices, sliced, balancer):
    kernel = SplitKernel(SCATTER, "k", devices=two_devices, speeds={"a": 1, "b": 1}, gpus=["a"])
    own = np.arange(600, dtype=np.int32)

    def scatter(values, places, out):
        args = [values.astype(np.int32), places.astype(np.int32), out]
        kernel.run(75, 8, args, outputs=[2], sliced=sliced, balancer=balancer)
        return out

    assert np.array_equal(scatter(own, own, np.zeros_like(own)), own)
    transposed = own.reshape(20, 30).T.ravel()
    one_stray = np.where(own == 0, 599, np.where(own == 599, -1, own))
    for values, places in [(own + 1, transposed), (own + 1, one_stray), (0 * own, one_stray)]:
        out = np.full_like(own, 7)
        with pytest.raises(InputError, match="writes to argument 2 outside"):
            scatter(values, places, out)
        assert (out == 7).all()
    assert np.array_equal(scatter(own, own, np.zeros_like(own)), own)


@pytest.fixture
def failing(monkeypatch):
    """Devices die after the kernel has run, and before the package is reported."""
    from synergy_ml.scheduling.ranges.opencl import Share

    real = Share.run

    def after(allowed):
        def run(share, package, stop=None):
            real(share, package, stop)
            if (device := share._queue.device) in allowed:
                allowed[device] -= 1
                if allowed[device] < 0:
                    raise RuntimeError("fell off the bus")

        monkeypatch.setattr(Share, "run", run)

    return after


@pytest.mark.parametrize("balancer", BALANCERS)
def test_a_failed_devices_work_is_done_once_by_another(two_devices, blended, failing, balancer):
    failing({two_devices["b"]: 0})
    kernel = SplitKernel(SOURCE, "blend", devices=two_devices, speeds={"a": 1, "b": 1})
    with pytest.warns(SynergyWarning, match="b failed"):
        outcome = kernel.run(args=(args := blend_args()), **BLEND, balancer=balancer)
    assert np.array_equal(args[1], blended)
    assert [(each.work, each.failure) for each in outcome.devices] == [
        (63, None),
        (0, "fell off the bus"),
    ]


def test_when_every_device_fails_the_arrays_are_untouched(two_devices, failing):
    failing(dict.fromkeys(two_devices.values(), 2))
    kernel = SplitKernel(SOURCE, "blend", devices=two_devices)
    with pytest.raises(SynergyError, match="Every device failed"):
        kernel.run(args=(args := blend_args()), **BLEND, balancer="dynamic")
    assert np.array_equal(args[1], blend_args()[1])


def test_a_comparison_at_replayed_clocks(two_devices, tmp_path):
    sweep = tmp_path / "sweep.csv"
    sweep.write_text(
        "kernel,core_mhz,mem_mhz,time_s,energy_j\nblend,1400,8,1,200\nblend,700,8,2,160\n"
    )
    powers = {"busy_power_w": {"a": 200, "b": 100}, "idle_power_w": {"a": 9, "b": 9, "host": 50}}
    kernel = SplitKernel(SOURCE, "blend", devices=two_devices, **powers)
    args = blend_args()
    found = kernel.compare(args=args, **BLEND, clocks_mhz=[710], curves={"a": f"replay:{sweep}"})
    assert np.array_equal(args[1], blend_args()[1])
    assert {(row.core_mhz, row.basis) for row in found.rows} == {
        (None, "measured"),
        (700, "replayed"),
    }
    static = next(row for row in found.rows if (row.core_mhz, row.balancer) == (700, "static"))
    a, b = static.outcome.devices
    assert a.busy_s == pytest.approx(2 * a.work / found.speeds["a"])
    expected_j = (80 - 9) * a.busy_s + (100 - 9) * b.busy_s + 68 * static.outcome.time_s
    assert static.outcome.energy_j == pytest.approx(expected_j)
    assert static.edp_ratio == pytest.approx(static.outcome.edp_js / static.baseline.edp_js)


def test_clocks_are_set_and_restored_and_never_claimed_when_refused(
    two_devices, standin, monkeypatch
):
    from synergy_ml.scheduling.ranges import comparison

    monkeypatch.setattr(comparison, "_STEADY_S", 0)
    monkeypatch.setattr(comparison, "SWITCH_S", 0)
    gpu = standin.gpus[0]
    gpu.step_s = 0.02
    kernel = SplitKernel(SOURCE, "blend", devices=two_devices, device_ids={"a": 0})
    found = kernel.compare(args=blend_args(), **BLEND, clocks_mhz=[905], repeats=1)
    assert {row.core_mhz for row in found.rows} == {None, 900}
    assert gpu.writes
    assert not gpu.pinned
    assert all(row.outcome.energy_j > 0 for row in found.rows)
    assert "b: its energy cannot be read" in str(found)
    monkeypatch.setenv("SYNERGY_READ_ONLY", "1")
    refused = kernel.compare(args=blend_args(), **BLEND, clocks_mhz=[905], repeats=1)
    assert {row.core_mhz for row in refused.rows} == {None}
    assert "905 MHz was left out. SYNERGY_READ_ONLY" in str(refused)


def test_a_gpus_sensor_is_found_though_its_address_differs():
    from synergy_ml.scheduling.ranges.opencl import matching_gpu

    first, second, third = (
        SimpleNamespace(name="H200", pci_address=f"0000:{place}")
        for place in ("00:06.0", "00:07.0", "3b:00.0")
    )
    assert matching_gpu("H200", "0000:00:00.6", [first]) == [first]
    assert matching_gpu("H200", "0000:00:00.6", [first, third]) == [first]
    assert matching_gpu("H200", "0000:00:07.0", [first, second, third]) == [second]
    assert matching_gpu("H200", "0000:00:00.6", [first, second]) == []
    assert matching_gpu("A100", None, [first]) == []


def test_a_platform_that_is_listed_twice_counts_once(monkeypatch):
    import pyopencl

    once, platforms = SplitKernel(SOURCE, "blend").devices, pyopencl.get_platforms()
    monkeypatch.setattr(pyopencl, "get_platforms", lambda: 2 * platforms)
    assert SplitKernel(SOURCE, "blend").devices == once


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda args: args[:3], "takes 4 arguments, but got 3"),
        (lambda args: [*args[:3], 5], "Argument 3 is a int"),
        (lambda args: [args[1], *args[1:]], "share memory"),
        (lambda args: [args[0][::2], *args[1:]], "contiguous"),
    ],
)
def test_bad_arguments_are_named(two_devices, change, message):
    with pytest.raises(InputError, match=message):
        SplitKernel(SOURCE, "blend", devices=two_devices).run(args=change(blend_args()), **BLEND)
