"""Unchanged programs, whose kernels take their time on the stand-in GPU."""

import ctypes
import sys

SOURCE = """
__kernel void wait_for_host(__global volatile int *flag, int turns) {
    while (flag[0] < turns) {}
}

#pragma synergy target(MAX_PERF)
__kernel void hurry(__global volatile int *flag, int turns) {
    while (flag[0] < turns) {}
}

__kernel void scale(__global float *cells, int turns) {
    for (int turn = 0; turn < turns * FACTOR; turn++) cells[get_global_id(0)] *= 1.5f;
}
"""


class Gpu:
    def __init__(self):
        self._nvml, self._handle = ctypes.CDLL("libnvidia-ml.so.1"), ctypes.c_void_p()
        self._nvml.nvmlInitWithFlags(0)
        self._nvml.nvmlDeviceGetHandleByIndex_v2(0, ctypes.byref(self._handle))

    def work(self, seconds):
        self._nvml.standin_work(self._handle, ctypes.c_double(seconds))

    @property
    def mhz(self):
        mhz = ctypes.c_uint()
        self._nvml.nvmlDeviceGetClockInfo(self._handle, 0, ctypes.byref(mhz))
        return mhz.value


class Cuda(Gpu):
    def __init__(self):
        super().__init__()
        self.driver, self._names = ctypes.CDLL("libcuda.so.1"), {}
        self.driver.cuInit(0)

    def launch(self, name, seconds=0.0, *, blocks=1024, turns=1, way=0, stream=0):
        name = self._names.setdefault(name, name.encode(errors="surrogateescape"))
        self.driver.standin_begin(name, blocks, turns, way, ctypes.c_void_p(stream))
        if seconds:
            self.work(seconds)
        self.driver.standin_end()


class OpenCl(Gpu):
    def __init__(self):
        import numpy as np
        import pyopencl as cl

        super().__init__()
        self.context = cl.Context(cl.get_platforms()[0].get_devices()[:1])
        self.queue, self._int = cl.CommandQueue(self.context), np.int32
        program = cl.Program(self.context, SOURCE).build(["-w", "-DFACTOR=2"])
        self.kernels = {each.function_name: each for each in program.all_kernels()}
        self._flag = np.zeros(1, np.int32)
        self._buffer = cl.Buffer(self.context, cl.mem_flags.USE_HOST_PTR, hostbuf=self._flag)
        self.cells = cl.Buffer(self.context, 0, 1 << 16)

    def launch(self, name, seconds=0.0):
        event = self.kernels[name](self.queue, (1,), (1,), self._buffer, self._flag[0] + 1)
        self.queue.flush()
        self.work(seconds)
        self._flag += 1
        event.wait()
        return event

    def scale(self, threads, block, turns):
        self.kernels["scale"](self.queue, (threads,), block, self.cells, self._int(turns))


if __name__ == "__main__":
    exec(sys.argv[1])
