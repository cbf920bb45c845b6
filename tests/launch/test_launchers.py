import sys
from types import SimpleNamespace

import numpy as np
import pytest

from synergy_ml import InputError, SynergyError
from synergy_ml.launch.interface import (
    KernelError,
    as_dim3,
    defines_in,
    normal_pci_address,
    scalar_arguments,
)
from synergy_ml.launch.runtimes import launcher_for, workbench_on

COUNTING = """
__kernel void count(__global uint *counts, uint by) {
    counts[get_global_id(1) * get_global_size(0) + get_global_id(0)] += by * FACTOR;
}
"""


@pytest.fixture(scope="module")
def opencl():
    import pyopencl

    from synergy_ml.launch.opencl import all_devices

    context = pyopencl.Context(all_devices()[:1])
    program = pyopencl.Program(context, COUNTING).build(["-D", "FACTOR=2"])
    return pyopencl, context, pyopencl.Kernel(program, "count")


def zeros(pyopencl, context):
    flags = pyopencl.mem_flags.COPY_HOST_PTR
    return pyopencl.Buffer(context, flags, hostbuf=np.zeros(64, np.uint32))


@pytest.mark.opencl
def test_a_grid_counts_blocks_and_repeats_lie_between_the_events(opencl):
    pyopencl, context, kernel = opencl
    launcher, counts = launcher_for(kernel), zeros(pyopencl, context)
    timing = launcher.timed(kernel, (3, 2, 1), (4, 2, 1), (counts, np.uint32(5)), repeats=7)
    assert 0 < timing.seconds() < 30
    assert timing.done()
    assert launcher.read(counts, 46, 4).tolist() == [70, 70, 0, 0]


@pytest.mark.opencl
def test_a_kernel_tells_its_name_source_and_macros(opencl):
    source = launcher_for(opencl[2]).adapter(opencl[2]).source((), None)
    assert (source.name, source.language, source.defines) == ("count", "opencl", ("FACTOR=2",))
    assert COUNTING in source.text


@pytest.mark.opencl
def test_a_queue_without_profiling_launches_but_says_how_to_time(opencl):
    pyopencl, context, kernel = opencl
    launcher = launcher_for(kernel, pyopencl.CommandQueue(context))
    launch = (1, 1, 1), (4, 1, 1), (zeros(pyopencl, context), np.uint32(1))
    launcher.launch(kernel, *launch)
    launcher.finish()
    assert launcher.read(launch[2][0], 0, 1) == [2]
    with pytest.raises(InputError, match="PROFILING_ENABLE"):
        launcher.timed(kernel, *launch)


@pytest.mark.opencl
def test_a_block_too_large_is_the_kernels_fault(opencl):
    pyopencl, context, kernel = opencl
    args = zeros(pyopencl, context), np.uint32(1)
    with pytest.raises(KernelError, match="WORK_"):
        launcher_for(kernel).timed(kernel, (1, 1, 1), (1 << 20, 1, 1), args)


@pytest.mark.opencl
def test_a_device_is_never_guessed(monkeypatch):
    monkeypatch.setitem(sys.modules, "synergy_ml.launch.cupy", None)
    with pytest.raises(SynergyError, match=r"install CuPy.*no device at 0000:fe:00.0.*opencl:N"):
        workbench_on("00000000:FE:00.0")
    with pytest.raises(InputError, match="no OpenCL device 99"):
        workbench_on(None, "opencl:99")


@pytest.mark.parametrize("runtime", ["sycl", "cuda:0", "opencl:first"])
def test_an_unknown_runtime_is_refused(runtime):
    with pytest.raises(InputError, match="not a runtime"):
        workbench_on(None, runtime)


def test_something_that_is_no_kernel_is_refused():
    with pytest.raises(InputError, match=r"A function cannot be launched.*RawKernel"):
        launcher_for(lambda: None)


def test_sizes_arguments_options_and_addresses_are_normalised():
    assert as_dim3(np.int64(4), "grid") == (4, 1, 1)
    assert as_dim3([4, 2], "grid") == (4, 2, 1)
    assert scalar_arguments([np.zeros(2), np.int32(3), np.float32(0.5), None]) == {1: 3, 2: 0.5}
    assert defines_in(["-DA=1 -I x", "-D", "B", "--define-macro=C=2"]) == ("A=1", "B", "C=2")
    assert normal_pci_address("00000000:3B:00.0") == "0000:3b:00.0"


@pytest.mark.parametrize("size", [0, 1.5, (), (1, 2, 3, 4), "8", (4, -1), None])
def test_a_wrong_size_is_refused(size):
    with pytest.raises(InputError, match="one to three positive"):
        as_dim3(size, "grid")


def test_nvidias_slot_is_the_plain_device_number():
    from synergy_ml.launch.opencl import pci_address_of

    place = {"pci_domain_id_nv": 0, "pci_bus_id_nv": 0x3B, "pci_slot_id_nv": 6}
    device = SimpleNamespace(extensions="cl_nv_device_attribute_query", **place)
    assert pci_address_of(device) == "0000:3b:06.0"


@pytest.mark.opencl
def test_a_driver_that_the_loader_finds_twice_is_listed_once(opencl, monkeypatch):
    from synergy_ml.launch.opencl import all_devices

    once, platforms = all_devices(), opencl[0].get_platforms()
    monkeypatch.setattr(opencl[0], "get_platforms", lambda: platforms * 2)
    assert all_devices() == once != []
