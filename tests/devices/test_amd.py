import json
import time

import pytest

from synergy_ml.cluster import accounting
from synergy_ml.cluster.slurm import Job
from synergy_ml.commands.measurement import measure
from synergy_ml.commands.ranks import hide_other_gpus
from synergy_ml.core.settings import Setting
from synergy_ml.devices.actuator import Actuator
from synergy_ml.devices.device import Status
from synergy_ml.devices.discovery import discover, find_gpu
from synergy_ml.devices.meter import stop_meters
from synergy_ml.keeper import amd_smi as library
from synergy_ml.keeper.errors import DeviceError, NoPermissionError
from synergy_ml.keeper.journal import Journal
from synergy_ml.keeper.lending import Lender
from synergy_ml.keeper.limits import PowerLimits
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


@pytest.mark.parametrize(
    ("name", "level", "caps_mhz"),
    [
        ("Instinct MI300X", amd_smi.AUTO, {}),
        ("Instinct MI300X", amd_smi.MANUAL, {SYS: 1500}),
        ("Radeon RX 7900 XTX", amd_smi.AUTO, {}),
        ("Radeon RX 7900 XTX", amd_smi.HIGH, {SYS: 1500}),
    ],
)
def test_the_level_the_caps_and_the_limit_are_put_back(gpus, tmp_path, name, level, caps_mhz):
    gpu = gpus[0]
    gpu.name, gpu.level, gpu.caps_mhz, gpu.limit_w = name, level, dict(caps_mhz), 250
    gpu.levels_mhz[SYS] = [500, 813, 1700]
    found = gpu.settings
    Lender(Journal(tmp_path / "journal")).set(HOLDER, "amd", gpu.id, 1100, 600, 200)
    memory = ({}, {SYS: 1100, MEM: 600}) if "MI300" in name else ({MEM: 1}, {SYS: 1100})
    assert gpu.settings == (amd_smi.MANUAL, *memory, 200)
    assert Lender(Journal(tmp_path / "journal")).mend() == {gpu.id: None}
    assert gpu.settings == found


def test_a_limit_alone_leaves_the_level_and_never_rises(gpus, tmp_path):
    gpus[0].limit_w, lender = 250, Lender(Journal(tmp_path / "journal"))
    assert Actuator(find_gpu(gpus[0].id)).power_limits == PowerLimits(73, 250, 250)
    with pytest.raises(DeviceError, match="above the limit that was found"):
        lender.set(HOLDER, "amd", gpus[0].id, None, None, 260)
    lender.set(HOLDER, "amd", gpus[0].id, None, None, 200)
    assert gpus[0].settings == (amd_smi.AUTO, {}, {}, 200)


@pytest.mark.parametrize("level", [amd_smi.MANUAL, amd_smi.DETERMINISM])
def test_a_mode_that_could_not_be_put_back_is_left_alone(gpus, tmp_path, level):
    gpus[0].level, gpus[0].allowed = level, {SYS: 0b100}
    with pytest.raises(DeviceError, match="by another tool"):
        Lender(Journal(tmp_path / "journal")).set(HOLDER, "amd", gpus[0].id, 900, None)
    assert gpus[0].settings == (level, {SYS: 0b100}, {}, 290)


def test_a_version_1_journal_frees_a_radeons_cap_too(gpus, tmp_path):
    gpu, journal = gpus[0], tmp_path / "journal"
    gpu.name, gpu.levels_mhz[SYS] = "Radeon", [500, 813, 1700]
    gpu.level, gpu.caps_mhz = amd_smi.MANUAL, {SYS: 1100}
    pin = {"vendor": "amd", "device_id": gpu.id, "knob": "level", "applied": True}
    document = {"format": "synergy-ml clock journal", "version": 1, "pins": [pin]}
    journal.write_text(json.dumps(document))
    assert Lender(Journal(journal)).mend() == {gpu.id: None}
    assert gpu.settings == (amd_smi.AUTO, {}, {}, 290)


def test_gpus_that_share_a_uuid_are_told_apart(gpus, tmp_path):
    gpus[1].serial, lender = 1, Lender(Journal(tmp_path / "journal"))
    with pytest.raises(DeviceError, match="knows this GPU as"):
        lender.set(HOLDER, "amd", gpus[1].id, 900, None)
    lender.set(HOLDER, "amd", find_gpu("0000:20:00.0").id, 900, None)
    assert [gpu.manual for gpu in gpus] == [False, True]


def test_an_older_rocm_is_named_and_nothing_is_written(gpus, tmp_path, monkeypatch):
    monkeypatch.delattr(library.library(), "amdsmi_get_gpu_enumeration_info")
    with pytest.raises(DeviceError, match=r"ROCm 6\.4"):
        Lender(Journal(tmp_path / "journal")).set(HOLDER, "amd", gpus[0].id, 900, None)
    assert not gpus[0].manual
