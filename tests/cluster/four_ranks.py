"""Four MPI ranks on two Slurm nodes, of which two share a GPU, against the GPUs' true energy."""

import json
import time

_IDLE_W = 4.0  # little, yet believable
# The ranks end at different times, and the last draws more at its end.
_PROGRAM = """
import ctypes, os, time
from mpi4py import MPI
nvml, gpu, comm = ctypes.CDLL("libnvidia-ml.so.1"), ctypes.c_void_p(), MPI.COMM_WORLD
nvml.nvmlInitWithFlags(0)
assert nvml.nvmlDeviceGetHandleByUUID(os.environb[b"CUDA_VISIBLE_DEVICES"], ctypes.byref(gpu)) == 0
assert comm.allreduce(1) == 4
time.sleep(0.3)
for load, time_s in [(0.5, 1.0), (1.0, 0.8)][: 1 + comm.rank % 2]:
    comm.rank == 2 or nvml.standin_set_load(gpu, ctypes.c_double(load))
    time.sleep(time_s)
comm.rank == 2 or nvml.standin_set_load(gpu, ctypes.c_double(0))
time.sleep(0.3)
"""
_ONE_GPU_ON_B = '[ "$SLURMD_NODENAME" = b ] && export CUDA_VISIBLE_DEVICES=0; exec "$@"'


def measure_four_ranks(cluster):
    """The job's report, and the joules that the three GPUs really used."""
    gpus = [*cluster.nodes["a"].gpus, cluster.nodes["b"].gpus[0]]
    usual_w = gpus[0].idle_w
    for gpu in gpus:
        gpu.set_load(0)
        gpu.idle_w = _IDLE_W
    try:
        start_s, before_j = time.monotonic(), sum(gpu.energy_j() for gpu in gpus)
        measuring = [*cluster.site.synergy, "measure", "--own-gpu", "-o", "job.json", "--"]
        command = ["sh", "-c", _ONE_GPU_ON_B, "sh", *measuring, cluster.site.python, "-c", _PROGRAM]
        cluster.srun("--mpi=pmi2 -w a,b -n4 --ntasks-per-node=2 --gres=gpu:2", *command)
        true_j = sum(gpu.energy_j() for gpu in gpus) - before_j
        elapsed_s = time.monotonic() - start_s
    finally:
        for gpu in gpus:
            gpu.set_load(1)
            gpu.idle_w = usual_w
    job = json.loads((cluster.work / "job.json").read_text())
    # Before its ranks began and after they ended, a GPU only idled.
    spans_s = [max(job["ranks"][r]["time_s"] for r in each["ranks"]) for each in job["devices"]]
    return job, true_j - _IDLE_W * sum(elapsed_s - span_s for span_s in spans_s)
