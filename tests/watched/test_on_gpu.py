"""Only reads: no test here may set a clock."""

import json
import subprocess
from pathlib import Path

import pytest

from tests.real_gpu import *  # noqa: F403

pytestmark = pytest.mark.gpu


def test_a_static_program_is_profiled_and_followed_under_its_plan(wrapped, tmp_path):
    source, program = Path(__file__).parents[2] / "benchmarks/unchanged/static.cu", tmp_path / "app"
    subprocess.run(["nvcc", "-cudart=static", source, "-o", program], check=True)
    command, plan = [program, "iterate"], tmp_path / "plan.json"
    bare = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
    launches, launch_s = bare["kernels"]["iterate"]
    (kernel,) = wrapped(command, "profile", "--plan", plan)[1]["kernels"]
    assert (kernel["launches"], kernel["counted"]) == (launches, True)
    assert kernel["time_s"] == pytest.approx(launches * launch_s, rel=0.05)
    (report,) = wrapped(command, "run", "--plan", plan)[1]["queues"]
    assert [(row["name"], row["launches"]) for row in report["kernels"]] == [("iterate", launches)]
    assert not report["applied"]
