import time

import pytest

from synergy_ml.cluster import accounting
from synergy_ml.cluster.slurm import Job
from synergy_ml.commands.measurement import measure
from synergy_ml.commands.ranks import hide_other_gpus
from synergy_ml.core.settings import Setting
from synergy_ml.devices.device import Status
from synergy_ml.devices.discovery import discover, find_gpu
from synergy_ml.devices.meter import stop_meters
from synergy_ml.keeper import amd_smi as library
from synergy_ml.keeper.errors import DeviceError, NoPermissionError
from synergy_ml.keeper.journal import Journal
from synergy_ml.keeper.lending import Lender
from synergy_ml.keeper.peers import Peer
from synergy_ml.keeper.state import StateFolder
from tests.standin import amd_smi
from tests.standin.amd_smi import MEM, SYS

HOLDER = Peer(1, 0, None)


@pytest.fixture
def gpus(standin, tmp_path, monkeypatch):
    monkeypatch.delenv("STANDIN_NVML")
    with amd_smi.installed(tmp_path, monkeypatch) as gpus:
        yield gpus
        stop_meters()


def test_without_rocm_nothing_is_printed_or_raised(standin, capsys):
    library._import.cache_clear()
    assert [gpu.vendor for gpu in discover().gpus] == ["nvidia", "nvidia"]
    assert capsys.readouterr() == ("", "")


def test_a_gpu_tells_its_facts_and_its_energy(gpus):
    gpu = find_gpu(gpus[0].id[:4])
    assert (gpu.name, gpu.power_w()) == ("Instinct MI100", 200)
    assert gpu.status() == Status(1502, 1200, 61, None)
    assert (gpu.clocks().default, gpu.clocks().default_is_stated) == (Setting(1502, 1200), False)
    with measure(device=gpu.id) as block:
        time.sleep(0.3)
    assert block.method == "counter"
    assert block.devices[0].mean_power_w == pytest.approx(200, rel=0.1)


def test_the_silent_die_of_an_mi250_is_unknown_and_not_zero(gpus):
    gpus[0].name = gpus[1].name = "Instinct MI250X"
    gpus[0].power_w, gpus[0].has_counter = 0, False
    with measure() as block:
        time.sleep(0.2)
    first, second = block.devices
    assert block.energy_j == first.energy_j > 0
    assert "both" in first.notes[0]
    assert (second.energy_j, second.in_total) == (None, False)


@pytest.mark.parametrize(("visible", "is_known"), [("0,1", True), ("1", False)])
def test_a_jobs_energy_counts_an_mi250_once(gpus, tmp_path, monkeypatch, visible, is_known):
    gpus[0].name = gpus[1].name = "Instinct MI250X"
    gpus[0].power_w, gpus[0].has_counter = 0, False
    monkeypatch.setenv("ROCR_VISIBLE_DEVICES", visible)
    folder, job, dies = StateFolder(tmp_path), Job(7, 1000, "a", (0, 1)), discover().gpus
    accounting.begin(folder, job, dies)
    time.sleep(0.05)
    assert ("J (measured)" in accounting.end(folder, job, dies, None, granted=False)) == is_known


def test_a_name_that_is_not_text_stops_nothing(gpus):
    gpus[0].name = "\udcf8"
    assert find_gpu(gpus[0].id).name == "AMD GPU"


def test_hip_follows_cudas_list_where_it_has_none(gpus, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    assert [gpu.id for gpu in discover().gpus] == [gpus[0].id]
    hide_other_gpus()
    assert [gpu.id for gpu in discover().gpus] == [gpus[0].id]
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "0")
    assert [gpu.id for gpu in discover().gpus] == [gpus[1].id]
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "")
    assert not discover().gpus


def test_rocr_and_hip_lists_are_understood(gpus, monkeypatch):
    for rocr, hip, numbers in [
        ("0,1", "0,1", [2, 1]),
        ("1", "0", [1]),
        ("GPU-2e5f", "0", [2]),
        ("1,0", "1", [2]),
        ("", "0", []),
    ]:
        monkeypatch.setenv("ROCR_VISIBLE_DEVICES", rocr)
        monkeypatch.setenv("HIP_VISIBLE_DEVICES", hip)
        assert [gpu.id for gpu in discover().gpus] == [gpus[number - 1].id for number in numbers]


def test_clocks_are_set_by_level_and_restored_to_automatic(gpus, tmp_path):
    lender = Lender(Journal(tmp_path / "journal"))
    lender.set(HOLDER, "amd", gpus[0].id, 900, 600)
    assert gpus[0].allowed == {SYS: 0b10, MEM: 0b01}
    assert not gpus[1].manual
    assert Lender(Journal(tmp_path / "journal")).mend() == {gpus[0].id: None}
    assert not gpus[0].manual


def test_a_continuous_clock_is_capped(gpus, tmp_path):
    gpus[0].levels_mhz[SYS] = [500, 813, 1700]
    cores_mhz = find_gpu(gpus[0].id).clocks().core_clocks_mhz(1200)
    assert cores_mhz == list(range(525, 1701, 25))
    lender = Lender(Journal(tmp_path / "journal"))
    lender.set(HOLDER, "amd", gpus[0].id, 1100, None)
    assert (gpus[0].caps_mhz, gpus[0].allowed) == ({SYS: 1100}, {})
    lender.take_back(HOLDER)
    assert (gpus[0].caps_mhz, gpus[0].manual) == ({}, False)


@pytest.mark.parametrize(
    ("status", "error"),
    [(amd_smi.NOT_SUPPORTED, DeviceError), (amd_smi.NO_PERMISSION, NoPermissionError)],
)
def test_a_refused_clock_does_not_leave_manual_mode_on(gpus, tmp_path, status, error):
    gpus[0].set_status = status
    with pytest.raises(error):
        Lender(Journal(tmp_path / "journal")).set(HOLDER, "amd", gpus[0].id, 900, None)
    assert not gpus[0].manual
    assert not (tmp_path / "journal").exists()
