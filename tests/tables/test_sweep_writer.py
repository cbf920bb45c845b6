import shutil
from pathlib import Path

from synergy_ml.core.settings import Setting
from synergy_ml.tables.facts import DeviceFacts
from synergy_ml.tables.sweep_reader import read_sweeps
from synergy_ml.tables.sweep_writer import SweepWriter, read_recorded


def test_a_sweep_that_an_earlier_release_began_is_resumed(tmp_path):
    path = shutil.copy(Path(__file__).with_name("begun_with_0.1.0.csv"), tmp_path / "sweep.csv")
    device = DeviceFacts("Example GPU", "0123456789ab", Setting(1200, 877))
    assert read_recorded(path, device).rows == {("copy", Setting(1200, 877)): 1}
    row = {"kernel": "copy", "core_mhz": 600, "mem_mhz": 877, "time_s": 0.003, "energy_j": 0.3}
    with SweepWriter(path, device, "synergy-ml") as writer:
        writer.append(row | {"gl_access": 8, "tensor_f16": 0, "work": "ab12", "origin": "measured"})
    assert read_sweeps(path).kernels[0].energy_j.tolist() == [0.3, 0.4]
