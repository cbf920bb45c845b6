"""Whether a command is a launcher that may start work on other nodes."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

_MPI = ("mpirun", "mpiexec", "mpiexec.hydra", "orterun", "prterun")
_NODES = r"--nnodes[= ](?!1( |$))"
_HOSTS = r"(^| )--?(H|f|hosts?|hostfile|machinefile)[= ]"


def other_nodes_note(command: Sequence[str]) -> str | None:
    name, words = Path(command[0]).name, " ".join(command[1:])
    nodes = os.environ.get("SLURM_JOB_NUM_NODES")
    if name in _MPI:
        may_spread = nodes not in (None, "1") or bool(re.search(_HOSTS, words))
    elif name == "srun":  # outside an allocation, even one node is another
        may_spread = "SLURMD_NODENAME" not in os.environ or nodes != "1"
    else:
        may_spread = name == "sbatch" or (name == "torchrun" and bool(re.search(_NODES, words)))
    if not may_spread:
        return None
    return (
        f"{name} may start work on other nodes, and only this node is set and counted. "
        f"Put synergy-ml after {name}, so that it wraps each rank."
    )
