import threading
import time
from itertools import count
from pathlib import Path

import pytest

from synergy_ml.commands.measurement import measure
from synergy_ml.devices.discovery import discover
from synergy_ml.devices.rapl import RaplZone

RANGE_UJ = 262_143_328_850


def write_counter(zone, microjoules):
    (zone / "draft").write_text(f"{int(microjoules)}\n")
    (zone / "draft").replace(zone / "energy_uj")


@pytest.fixture
def zones(standin, tmp_path, monkeypatch):
    """As in sysfs: a sub-zone lies in its package, and is linked at the top too."""
    monkeypatch.setenv("SYNERGY_POWERCAP_DIR", str(tmp_path))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")

    def add(path, name):
        zone = tmp_path / path
        zone.mkdir()
        (zone / "name").write_text(name + "\n")
        (zone / "max_energy_range_uj").write_text(f"{RANGE_UJ}\n")
        write_counter(zone, RANGE_UJ - 20e6)
        if zone.parent != tmp_path:
            (tmp_path / zone.name).symlink_to(zone)
        return zone

    return add


def test_overlapping_and_mirrored_zones_count_once(zones):
    zones("intel-rapl:0", "package-0")
    for index, part in enumerate(["core", "uncore", "dram"]):
        zones(f"intel-rapl:0/intel-rapl:0:{index}", part)
    zones("intel-rapl:1", "package-1")
    zones("intel-rapl:2", "psys")
    zones("intel-rapl-mmio:0", "package-0")
    zones("intel-rapl-mmio:0/intel-rapl-mmio:0:0", "dram")
    ids = [cpu.id for cpu in discover().cpus]
    assert ids == ["cpu-package-0", "dram-package-0", "cpu-package-1"]


def test_a_counter_that_wraps_is_unwrapped(zones):
    zone, start_s, ended = zones("intel-rapl:0", "package-0"), time.monotonic(), threading.Event()

    def draw_100_w():
        while not ended.wait(0.001):
            write_counter(zone, (RANGE_UJ - 20e6 + (time.monotonic() - start_s) * 100e6) % RANGE_UJ)

    writer = threading.Thread(target=draw_100_w)
    writer.start()
    try:
        with measure() as block:
            time.sleep(0.5)
        assert block.energy_j == pytest.approx(100 * block.time_s, rel=0.15)
    finally:
        ended.set()
        writer.join()
    assert int((zone / "energy_uj").read_text()) < RANGE_UJ / 2


def test_an_unreadable_counter_is_unavailable_and_spares_the_total(zones, monkeypatch):
    zones("intel-rapl:0", "package-0")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    read_bytes = Path.read_bytes

    def as_a_plain_user(path):  # file modes do not stop root, who may be running the tests
        if path.name == "energy_uj":
            raise PermissionError
        return read_bytes(path)

    monkeypatch.setattr(Path, "read_bytes", as_a_plain_user)
    with measure() as block:
        time.sleep(0.3)
    gpu, cpu = block.devices
    assert (cpu.energy_j, cpu.in_total) == (None, False)
    assert "no permission" in cpu.notes[0]
    assert block.energy_j == gpu.energy_j > 0


def test_a_counter_that_holds_no_number_is_unknown(zones):
    (zones("intel-rapl:0", "package-0") / "energy_uj").write_text("")
    with measure() as block:
        pass
    assert block.energy_j is None
    assert "holds no number" in block.notes[0]


def test_dies_that_mirror_one_counter_count_once_and_others_add_up(zones):
    for number, name in enumerate(["0-die-0", "0-die-1", "1-die-0", "1-die-1"]):
        last = zones(f"intel-rapl:{number}", f"package-{name}")
    write_counter(last, RANGE_UJ - 20e6 + 61)
    ids = [cpu.id.removeprefix("cpu-package-") for cpu in discover().cpus]
    assert ids == ["0-die-0", "1-die-0", "1-die-1"]


def test_a_mirror_is_found_while_its_counter_runs(zones, monkeypatch):
    for number in range(2):
        zones(f"intel-rapl:{number}", f"package-0-die-{number}")
    joules = count(5)
    monkeypatch.setattr(RaplZone, "energy_j", lambda _: next(joules))
    assert [cpu.id for cpu in discover().cpus] == ["cpu-package-0-die-0"]
