import pytest

from tests.cluster.site import USER
from tests.standin.fixtures import CHECKOUT

PREDICT = ["predict", CHECKOUT / "examples" / "kernels.cl", "--model", "v100-pcie", "--gpu-freq"]


def test_the_flag_is_the_choice_of_a_single_kernel_and_absent_at_the_default(cli):
    name = cli(*PREDICT, "--json").json["kernels"][0]["name"]
    found = cli(*PREDICT, "--kernel", name, "--target", "MIN_ENERGY", "--json").json
    (choice,) = found["kernels"][0]["choices"]
    assert found["gpu_freq"]["flag"] == f"--gpu-freq={choice['core_mhz']}"
    assert found["gpu_freq"]["energy_ratio"] == pytest.approx(choice["energy_ratio"])
    assert "needs no --gpu-freq" in cli(*PREDICT, "--target", "MAX_PERF").stdout


@pytest.mark.slurm
@pytest.mark.xdist_group("slurm")
def test_srun_takes_the_printed_flag(cluster, cli):
    line = cli(*PREDICT, "--target", "MIN_ENERGY").stdout.splitlines()[-1]
    asking = "squeue -h -j $SLURM_JOB_ID -O tres-freq:80"
    done = cluster.call(*line.split(), "--gres=gpu:1", "sh", "-c", asking, user=USER)
    assert done.stdout.strip() == f"gpu:{line.partition('=')[2]}"
