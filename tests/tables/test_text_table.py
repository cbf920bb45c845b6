"""What every kind of table shares: encodings, units, named columns, lines and limits."""

import tracemalloc
from pathlib import Path

import pytest

from synergy_ml import InputError, SynergyWarning
from synergy_ml.base.files import read_text
from synergy_ml.scheduling.designs.exploration import explore
from synergy_ml.scheduling.tasks.table import read_tasks
from synergy_ml.tables.sweep_reader import read_sweeps

CASES = Path(__file__).with_name("cases")
HEADER = "kernel,core_mhz,time_s,energy_j"


@pytest.fixture
def file(tmp_path):
    def write(text, name="table.csv"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
@pytest.mark.parametrize("name", ["é", "ÄÖÜ", "naïve – €5", "µs °C"])
def test_short_texts_come_back_from_each_encoding(tmp_path, encoding, name):
    for text in (f"{name}\r\n{HEADER}\r\n", f"{HEADER * 10_000}{name}\n"):
        (tmp_path / "text").write_bytes(text.encode(encoding))
        assert read_text(tmp_path / "text", 1 << 20) == text.replace("\r", "")


def test_other_units_give_the_table_of_our_own_columns():
    tables = (read_sweeps(CASES / name) for name in ("other-units.csv", "no-memory-clock.csv"))
    for theirs, ours in zip(*(table.kernels for table in tables), strict=True):
        assert theirs.time_s == pytest.approx(ours.time_s)
        assert theirs.energy_j == pytest.approx(ours.energy_j, rel=1e-3)


@pytest.mark.parametrize(
    ("header", "cells", "columns"),
    [
        ("Core clock (GHz),Runtime [ms],Energy (Wh)", "1.41,1800,0.1", None),
        ("freq_khz,time_us,energy_mj", "1410000,1.8e6,360000", None),
        ("Frequency,Duration,Avg Power", "1410 MHz,1800 ms,0.2 kW", None),
        ("core_mhz,time_min,energy_kj", "1410,0.03,0.36", None),
        ("core_mhz,time_min,time_max,time_ms,energy_j", "1410,1,2,1800,360", None),
        ("core_mhz,GPU time (ms),Board (W),Idle (W)", "1410,1800,200,50", None),
        ("core_mhz,time_s,energy_j,power_w", "1410,1.8,360,999", None),
        ("f,Wall,time_s,Used (kJ)", "1410,1800,7,0.36", {"core_mhz": "f", "time_ms": "wall"}),
    ],
)
def test_sweeps_tasks_and_designs_honour_units(file, header, cells, columns):
    (kernel,) = read_sweeps(file(f"kernel,{header}\nk,{cells}\n"), columns).kernels
    tasks = read_tasks(file(f"task,device,{header}\nk,gpu,{cells}\n"), columns=columns)
    for found in (kernel, tasks):
        assert [*found.core_mhz, *found.time_s, *found.energy_j] == pytest.approx([1410, 1.8, 360])
    if "Board" not in header and not columns:
        best = explore(file(f"{header}\n{cells}\n")).best
        assert (best.time_s, best.energy_j) == pytest.approx((1.8, 360))


def test_an_error_names_its_line_below_comments_and_cells_of_several_lines(file):
    above = f'My title\n{HEADER},note\n# 5" disk\nk,900,1,1,"two\n# lines"\n\n'
    for row, message in [
        ("k,600,x,1", "line 7, column 'time_s'"),
        ("k,600,1,1,a,b", "line 7 has 6 cells"),
        ('k,600,1,1,"a\n', "line 7: a quote"),
        ("k,600\0,1,1", "line 7 is not text"),
    ]:
        with pytest.raises(InputError, match=message):
            read_sweeps(file(above + row))


def test_other_work_under_one_name_is_another_kernel(file):
    small = file(f"{HEADER},work\nmatmul,900,1,10,aa\nmatmul,1200,0.8,9,aa\ncopy,900,1,9,cc\n", "a")
    large = file(f"{HEADER},work\nmatmul,1200,6.4,72,bb\ncopy,900,1.2,9,\n", "b")
    with pytest.warns(SynergyWarning, match="matmul, did different work"):
        kernels = read_sweeps([small, large]).kernels
    found = {kernel.name: (kernel.group, kernel.time_s.tolist()) for kernel in kernels}
    assert found == {
        "copy": ("copy", [1.1]),
        "matmul [aa]": ("matmul", [1, 0.8]),
        "matmul [bb]": ("matmul", [6.4]),
    }


def test_repeats_that_are_far_apart_get_a_warning_and_a_flag(file):
    path = file(f"{HEADER},n\nk,900,1,10,64\nk,900,8,80,128\n")
    with pytest.warns(SynergyWarning, match="1 s and 8 s.*--column work="):
        assert len(read_sweeps(path).kernels) == 1
    with pytest.warns(SynergyWarning, match="different work"):
        assert len(read_sweeps(path, {"work": "n"}).kernels) == 2


def test_rows_of_another_device_are_refused(file):
    path = file(f"{HEADER},GPU\nk,900,1,10,V100\nk,900,1.2,12,A100\n")
    with pytest.raises(InputError, match="line 3, column 'GPU': is 'A100'"):
        read_sweeps(path)
    assert read_sweeps(path, {"device": ""}).kernels[0].repeats.tolist() == [2]


def test_like_tasks_are_refused_and_another_clock_column_is_understood(cli):
    refused = cli("schedule", CASES / "repeated-task.csv")
    assert (refused.status, "lines 2, 3, 4 all run the task 'sort'" in refused.stderr) == (2, True)
    (only,) = cli("schedule", CASES / "other-clock-column.csv", "--json").json["assignments"]
    assert (only["core_mhz"], only["energy_j"]) == (1005, 1858)


@pytest.mark.parametrize("words", [("train", "-o", "/dev/null"), ("evaluate", "--model", "v100")])
def test_commands_pass_on_the_columns_that_are_named(cli, file, words):
    path = file("kernel,core_mhz,Wall,energy_j\nk,900,soon,1\n")
    assert "--column NAME=HEADER" in cli(*words, path).stderr
    assert "column 'Wall': 'soon'" in cli(*words, path, "--column", "time_ms=Wall").stderr


def test_a_schedule_takes_no_row_that_needs_a_power_limit(file):
    rows = "k,1400,2,400,300\nk,900,3,350,300\nk,900,3,100,150\n"
    curves = {"gpu": f"replay:{file(f'{HEADER},power_limit_w{chr(10)}{rows}')}"}
    table = read_tasks([{"task": "k", "device": "gpu", "time_s": 2, "energy_j": 400}], curves)
    assert table.energy_j.tolist() == [350, 400]


def test_one_long_name_takes_its_own_memory_only(file):
    rows = "".join(f"k{at % 20},{at + 1},1,1\n" for at in range(5000))
    path = file(f"{HEADER}\n{'n' * 4000},900,1,1\n{rows}")
    read_sweeps(path)  # imports
    tracemalloc.start()
    read_sweeps(path)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 5000 * 4000


def test_a_wide_header_over_short_rows_is_refused(file):
    with pytest.raises(InputError, match="over 50,000,000 cells"):
        read_sweeps(file(HEADER + "," * 9000 + "\n" + "k\n" * 9000))
