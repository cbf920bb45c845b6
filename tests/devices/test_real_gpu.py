"""Only reads: no test here may set a clock."""

import json
import subprocess
import sys
import time

import pytest

from synergy_ml.commands.measurement import measure
from tests.real_gpu import *  # noqa: F403

pytestmark = pytest.mark.gpu


def command(*arguments):
    words = [sys.executable, "-m", "synergy_ml", *arguments]
    return json.loads(subprocess.run(words, check=True, stdout=subprocess.PIPE).stdout)


def test_the_first_gpu_is_cudas_first(gpu, cupy):
    assert gpu.pci_address == cupy.cuda.Device(0).pci_bus_id.lower()


def test_devices_lists_real_sensors_and_clocks(gpu):
    listed = command("devices", "--json")["devices"][0]
    assert listed["energy_method"] == "counter"
    assert 5 < listed["power_w"] < 1500
    assert 5 < listed["temperature_c"] < 110
    assert listed["throttling"] is not None
    assert gpu.clocks().default in gpu.clocks().settings
    assert isinstance(gpu.process_ids(), list)


def test_a_read_only_run_measures_and_applies_nothing(gpu):
    result = command("run", "--json", "--clock", "1000", "--", "sleep", "1")
    assert not result["clocks"][0]["applied"]
    assert "SYNERGY_READ_ONLY" in result["clocks"][0]["notes"][-1]
    assert result["devices"][0]["method"] == "counter"
    assert 5 < result["devices"][0]["mean_power_w"] < 1500


def test_a_block_includes_the_work_that_it_queued(gpu, cupy):
    source, target = cupy.ones(1 << 28, cupy.float32), cupy.ones(1 << 28, cupy.float32)
    cupy.add(source, source, target)
    with measure(device=gpu.id) as idle:
        time.sleep(0.5)
    with gpu.watch_dram() as dram, measure(device=gpu.id) as busy:
        for _ in range(600):
            cupy.add(source, source, target)
    assert cupy.cuda.get_current_stream().done
    assert busy.devices[0].mean_power_w > 1.5 * idle.devices[0].mean_power_w
    if int(cupy.cuda.Device().compute_capability) >= 90:
        assert dram.share > 0.3
