import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from synergy_ml import InputError
from synergy_ml.base.files import read_bytes
from synergy_ml.core.curves import ClockGrid, Curve
from synergy_ml.core.plans import Plan, PlanEntry, read_plan, write_plan
from synergy_ml.core.settings import Setting
from synergy_ml.core.targets import choice_at, parse_target

GRID = ClockGrid([Setting(0, 0, 200), Setting(900, 0)], Setting(0, 0))
CURVE = Curve.measured(GRID, np.array([1, 1.1, 1.2]), np.array([1, 0.8, 0.9]))
ENTRY = PlanEntry("k", "", choice_at(CURVE, parse_target("MIN_ENERGY"), 2), 0.1, CURVE)


@pytest.fixture
def path(tmp_path):
    entry = replace(ENTRY, time_s=np.float64(2), source=("/caf\udce9.cu", "ab"))
    write_plan(tmp_path / "plan.json", Plan("m", (), False, GRID, (entry,)))
    return tmp_path / "plan.json"


def test_limits_unlocked_clocks_and_any_file_name_come_back(path):
    plan = read_plan(path)
    (entry,) = plan.entries
    assert (plan.grid.settings, plan.grid.default) == (GRID.settings, Setting(0, 0))
    assert (entry.choice.setting, entry.time_s) == (Setting(900, 0), 2)
    assert entry.curve.energy.high.tolist() == [1, 0.8, 0.9]
    assert entry.source == ("/caf\udce9.cu", "ab")
    assert json.loads(path.read_text())["clocks"]["settings"] == [[0, 0], [0, 0, 200], [900, 0]]


@pytest.mark.parametrize(
    ("old", "new", "place"),
    [
        ('"time_s":2.0', '"time_s":NaN', "$.kernels[0].time_s"),
        ('"clock":[900,0]', '"clock":[0,0,250]', "$.kernels[0]"),
        ("[[1.0,0.8,0.9]", "[[1.0,0.8]", "$.kernels[0]"),
        ("MIN_ENERGY", "FAST", "$.kernels[0]"),
        ("[900,0]]", "[0,0,100]]", "$.clocks"),
    ],
)
def test_damage_is_named_by_its_file_and_place(path, old, new, place):
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(InputError, match="damaged plan file") as caught:
        read_plan(path)
    assert str(caught.value).startswith(str(path))
    assert f"at {place})" in str(caught.value)


def test_a_file_or_a_stream_past_the_limit_is_refused(path):
    with path.open("ab") as file:
        file.truncate(1 << 40)
    with pytest.raises(InputError, match="limit of 64 MiB"):
        read_plan(path)
    with pytest.raises(InputError, match="limit of 2 MiB"):
        read_bytes(Path("/dev/zero"), 2 << 20)
