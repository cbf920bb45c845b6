import os
import signal
from itertools import pairwise

import pytest

from synergy_ml.base.errors import SynergyWarning
from synergy_ml.core.settings import Setting
from synergy_ml.devices.actuator import Actuators
from synergy_ml.devices.discovery import find_gpu
from synergy_ml.keeper.errors import BusyError
from synergy_ml.keeper.limits import LEAST_DWELL_S
from tests.standin import nvml
from tests.standin.fixtures import keeper_of


def test_the_nearest_clock_is_set_by_another_process_and_comes_back(standin):
    gpu, other = standin.gpus
    with Actuators() as actuators:
        change = actuators.of(find_gpu(0)).request_clock(1000, 900)
        assert (change.applied, change.setting) == (True, Setting(1005, 810))
        assert change.adjustment == "1000,900 MHz is not supported; the nearest is 1005,810 MHz."
        assert (gpu.locked_core_mhz, gpu.locked_mem_mhz) == (1005, 810)
    assert not gpu.pinned
    assert os.getpid() not in {write.pid for write in gpu.writes}
    assert other.writes == []
    assert not standin.state_folder.journal.exists()


def test_switches_keep_a_least_dwell_time_and_are_not_repeated(standin):
    with Actuators() as actuators:
        for core_mhz in (900, 900, 600, 600, 600, 900, 1200):
            assert actuators.of(find_gpu(0)).request_clock(core_mhz, 810).adjustment is None
    sets = [write for write in standin.gpus[0].writes if write.call in nvml.SETS]
    assert [write.core_mhz or write.mem_mhz for write in sets] == [810, 900, 600, 900, 1200]
    assert all(b.time_s - a.time_s >= LEAST_DWELL_S for a, b in pairwise(sets[1:]))


def test_a_second_holder_is_refused_until_the_first_lets_go(standin):
    with Actuators() as second:
        with Actuators() as first:
            first.of(find_gpu(0)).request_clock(900)
            first.of(find_gpu(0)).request(None)
            assert not standin.gpus[0].pinned
            with pytest.raises(BusyError, match=f"held by process {os.getpid()}"):
                second.of(find_gpu(0)).request_clock(600)
            assert second.of(find_gpu(1)).request_clock(600).applied
        assert second.of(find_gpu(0)).request_clock(600).applied
        assert [gpu.locked_core_mhz for gpu in standin.gpus] == [600, 600]


@pytest.mark.parametrize("value", ["1", "true", "please"])
def test_read_only_holds_even_where_a_keeper_is_running(standin, monkeypatch, value):
    with Actuators() as writer, Actuators() as reader:
        writer.of(find_gpu(0)).request_clock(900)
        monkeypatch.setenv("SYNERGY_READ_ONLY", value)
        change = reader.of(find_gpu(1)).request_clock(900)
    assert change.refusal == "SYNERGY_READ_ONLY is set. 900,1215 MHz was not written."
    assert standin.gpus[1].writes == []
    assert not standin.gpus[0].pinned


def test_a_mig_slice_may_not_move_its_gpus_clock(standin, monkeypatch):
    standin.gpus[0].mig_uuid = b"MIG-0123"
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "MIG-0123")
    with Actuators() as actuators:
        assert "MIG" in actuators.of(find_gpu()).request_clock(900).refusal
    assert standin.gpus[0].writes == []


def test_a_killed_keeper_is_replaced_in_order_to_restore(standin):
    with Actuators() as actuators:
        actuators.of(find_gpu(0)).request_clock(900)
        os.kill(keeper_of(standin.state_folder), signal.SIGKILL)
    assert not standin.gpus[0].pinned


def test_a_failed_restore_is_reported_and_stays_in_the_journal(standin):
    actuators = Actuators()
    actuators.of(find_gpu(0)).request_clock(900)
    standin.gpus[0].fail(nvml.GPU_IS_LOST)
    with pytest.warns(SynergyWarning, match="not restored.*lost.*synergy-ml restore"):
        actuators.close()
    assert standin.gpus[0].id in standin.state_folder.journal.read_text()


def test_a_forked_child_does_not_release_its_parents_clock(standin):
    with Actuators() as actuators:
        actuators.of(find_gpu(0)).request_clock(900)
        if not (child := os.fork()):
            try:
                actuators.close()
            finally:
                os._exit(0)
        os.waitpid(child, 0)
        assert standin.gpus[0].locked_core_mhz == 900
