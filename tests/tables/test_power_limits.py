import pytest

from synergy_ml import InputError
from synergy_ml.core.settings import Setting
from synergy_ml.tables.facts import DeviceFacts
from synergy_ml.tables.sweep_reader import read_sweeps
from synergy_ml.tables.sweep_writer import SweepWriter, read_recorded

DEVICE = DeviceFacts("Example GPU", default=Setting(1200, 877))
STATED = "# default_core_mem_mhz: 1200 877\n"


def table(tmp_path, columns, rows, facts=""):
    lines = "".join(f"k,{row},{at},{10 * at}\n" for at, row in enumerate(rows, 1))
    (tmp_path / "t.csv").write_text(f"{facts}kernel,{columns},time_s,energy_j\n{lines}")
    return read_sweeps(tmp_path / "t.csv")


def test_each_limit_is_its_own_setting(tmp_path):
    rows = ["600,200,600", "900,300,900", "900,300,900", "900,200,700"]
    (kernel,) = table(tmp_path, "core_mhz,power_limit_w,achieved_core_mhz", rows).kernels
    assert kernel.settings == [Setting(600, 0, 200), Setting(900, 0, 200), Setting(900, 0, 300)]
    assert kernel.time_s.tolist() == [1, 4, 2.5]
    assert kernel.index_of(Setting(900, 0, 300)) == 2
    assert not kernel.throttled.any()


@pytest.mark.parametrize(
    ("columns", "rows", "facts", "default", "assumed"),
    [
        ("core_mhz", ["600", "900"], "", Setting(900, 0), True),
        ("core_mhz", ["600", "1200"], STATED, Setting(1200, 877), False),
        ("core_mhz,mem_mhz", ["900,877", ","], "", Setting(0, 877), False),
        ("power_limit_w", ["300", "200"], "", Setting(0, 0, 300), True),
        ("power_limit_w", ["300", "200"], STATED, Setting(0, 877, 300), False),
        ("core_mhz,power_limit_w", ["900,200", "900,", "600,300"], "", Setting(900, 0), True),
        (
            "core_mhz,power_limit_w",
            ["1200,200", "1200,250"],
            STATED,
            Setting(1200, 877, 250),
            False,
        ),
    ],
)
def test_the_default_holds_the_device_back_least(tmp_path, columns, rows, facts, default, assumed):
    assert table(tmp_path, columns, rows, facts).default_setting() == (default, assumed)


def test_a_default_clock_is_found_in_a_table_without_memory_clocks(tmp_path):
    found = table(tmp_path, "core_mhz,power_limit_w", ["900,200", "900,300", "1200,300"])
    assert found.default_setting((900, 877)) == (Setting(900, 0, 300), False)


def test_a_table_needs_a_clock_or_a_limit(tmp_path):
    with pytest.raises(InputError, match="no column 'core_mhz' or 'power_limit_w'"):
        table(tmp_path, "mem_mhz", ["877"])


def append(path, setting):
    row = {"kernel": "k", **setting.to_json(), "time_s": 1, "energy_j": 9, "origin": "measured"}
    with SweepWriter(path, DEVICE, None) as writer:
        writer.append(row)


def test_limits_are_written_and_resumed(tmp_path):
    path, settings = tmp_path / "t.csv", [Setting(0, 877, 200), Setting(900, 877)]
    for setting in settings:
        append(path, setting)
    assert "\nk,,877,200,1,9," in path.read_text()
    assert read_sweeps(path).settings == settings
    assert read_recorded(path, DEVICE).rows == {("k", setting): 1 for setting in settings}


def test_a_table_begun_without_the_column_takes_more_clocks_but_no_limit(tmp_path):
    path = tmp_path / "t.csv"
    append(path, Setting(900, 877))
    path.write_text(path.read_text().replace("power_limit_w,", "").replace("877,,", "877,"))
    assert len(read_recorded(path, DEVICE).rows) == 1
    append(path, Setting(600, 877))
    with pytest.raises(InputError, match="no column for power limits"):
        append(path, Setting(600, 877, 200))
    assert read_sweeps(path).kernels[0].energy_j.tolist() == [9, 9]
