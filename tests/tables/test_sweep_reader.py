import csv
import io
import random
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from synergy_ml import InputError, SynergyWarning
from synergy_ml.core.settings import Setting
from synergy_ml.tables.sweep_reader import read_sweeps

SAMPLE = Path(__file__).with_name("version_1.csv")  # made-up figures
TEXT = SAMPLE.read_text()
HEADER = "kernel,core_mhz,mem_mhz,time_s,energy_j"
AUTHORS = (
    "kernel-name,size,core-freq,norm-core-freq,memory-freq,kernel-time [s],run-time [s],"
    "mean-energy [J],max-energy [J],mem_gl,flt_add,sp_fun\n"
    "Blur_fp32,64,900,0.5,877,2,2.5,100,110,0.25,0.75,\n"
    "Blur_fp32,64,600,0.2,877,3,3.5,90,95,0.25,0.75,\n"
)


@pytest.fixture
def read(tmp_path):
    def read_content(content):
        path = tmp_path / "table.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_sweeps(path)

    return read_content


def contents(table):
    return repr((table.device, [vars(kernel) for kernel in table.kernels]))


def test_a_table_of_version_1_opens():
    table = read_sweeps(SAMPLE)
    copy, fma = table.kernels
    assert copy.core_mhz.tolist() == [600, 1200, 1500]
    assert copy.time_s == pytest.approx([0.0025, 0.002, 0.002])
    assert copy.energy_j == pytest.approx([0.275, 0.4, 0.55])
    assert copy.repeats.tolist() == [1, 2, 1]
    assert fma.dram_active == pytest.approx([0.01, np.nan, 0.02], nan_ok=True)
    assert fma.throttled.tolist() == [False, False, True]
    assert fma.features == {"float_add": 512.5, "gl_access": 8}
    assert (fma.extractor, fma.group) == ("synergy-ml", "ladder")
    device = table.device
    assert (device.name, device.l2_bytes, len(device.settings)) == ("Example GPU", 6 << 20, 4)
    assert device.switch_s == pytest.approx(0.03)
    assert table.default_setting() == (Setting(1200, 877), False)


def resaved(delimiter=",", quoting=csv.QUOTE_MINIMAL, decimal="."):
    """As a spreadsheet would: every line, comments too, padded to the table's width."""
    rows, text = list(csv.reader(TEXT.splitlines())), io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, quoting=quoting)
    for row in rows:
        cells = [re.sub(r"^(\d+)\.", rf"\1{decimal}", cell) for cell in row]
        writer.writerow(cells + [""] * (len(rows[-1]) - len(row)))
    return text.getvalue()


def shuffled():
    lines = TEXT.splitlines(keepends=True)
    return "".join(lines[:11] + random.Random(1).sample(lines[11:], 7))


SAVED_FORMS = {
    "semicolons and decimal commas": resaved(";", decimal=","),
    "quoted decimal commas": resaved(decimal=","),
    "tabs": resaved("\t"),
    "all quoted": resaved(quoting=csv.QUOTE_ALL),
    "BOM": TEXT.encode("utf-8-sig"),
    "UTF-16": resaved("\t").encode("utf-16"),
    "UTF-16 without a BOM": TEXT.encode("utf-16-be"),
    "old Mac line ends": TEXT.replace("\n", "\r"),
    "no last line end": TEXT.rstrip(),
    "headers": TEXT.replace(HEADER, "Kernel , Core MHz,MEM_MHZ,Time (s),Energy [J]"),
    "title rows": 'sep=,\nMy sweep, "first try\n\n' + TEXT,
    "empty rows": TEXT.replace("measured\n", "measured\n\n,,,\n"),
    "spaces": TEXT.replace(",", " , "),
    "any order": shuffled(),
    "thousands": TEXT.replace(",1200,877", ',"1,200",877').replace(",1500,877", ",1 500.0,877"),
    "percentages and N/A": TEXT.replace(",0.9,", ",90%,").replace("0.3125,,", "0.3125,N/A,"),
    "header twice": TEXT + TEXT.splitlines()[10] + "\n",
}


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_files_as_people_save_them_give_the_clean_result(read, form):
    assert contents(read(SAVED_FORMS[form])) == contents(read_sweeps(SAMPLE))


@pytest.mark.parametrize(
    ("delimiter", "cells", "expected"),
    [
        (";", "1,234;2,500", [1.234, 2.5]),
        (";", "0,5;1.234", [0.5, 1234]),
        (";", "1.234;2.5", [1.234, 2.5]),
        ("\t", "0.5\t1,234", [0.5, 1234]),
        ("\t", "1,5E-03\t1.234,5", [0.0015, 1234.5]),
    ],
)
def test_the_rest_of_the_file_settles_a_doubtful_separator(read, delimiter, cells, expected):
    (kernel,) = read(f"{HEADER}\nk,900,877,".replace(",", delimiter) + cells).kernels
    assert [kernel.time_s[0], kernel.energy_j[0]] == expected


def test_the_authors_format_is_read_from_a_folder_without_its_summary(tmp_path):
    (tmp_path / "Blur.csv").write_text(AUTHORS)
    (tmp_path / "ES_PL_metrics_freq_measurement.csv").write_text("kernel,es25\nBlur_fp32,900\n")
    (tmp_path / "._Blur.csv").write_bytes(b"\0\5\26\7")
    table = read_sweeps([tmp_path, tmp_path / "Blur.csv"])
    (kernel,) = table.kernels
    assert (kernel.time_s.tolist(), kernel.energy_j.tolist()) == ([3, 2], [90, 100])
    assert kernel.repeats.tolist() == [1, 1]
    assert kernel.features == {"gl_access": 0.25, "float_add": 0.75}
    assert (kernel.extractor, kernel.group) == ("synergy-sc23", "Blur")
    assert table.default_setting((900, None)) == (Setting(900, 877), False)
    with pytest.raises(InputError, match="--default-clock"):
        table.default_setting()


def test_an_unstated_default_is_the_highest_core_at_the_highest_memory_clock(read):
    table = read(f"{HEADER}\nk,1500,810,1,1\nk,900,3505,1,1\nk,600,3505,1,1\n")
    assert table.default_setting() == (Setting(900, 3505), True)


def test_a_throttled_repeat_gives_way_to_a_clean_one(read):
    rows = "k,900,877,1,10,900\nk,900,877,2,30,700\nk,1200,877,1,12,1000\n"
    (kernel,) = read(f"{HEADER},achieved_core_mhz\n{rows}").kernels
    assert (kernel.energy_j.tolist(), kernel.throttled.tolist()) == ([10, 12], [False, True])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (HEADER, "no rows"),
        ("kernel,core_mhz,mem_mhz,time_s\nk,1,1,1", "line 1: no column 'energy_j'"),
        (f"{HEADER}\n\nk,900,877,-1,1", "line 3, column 'time_s': -1 is negative"),
        (f"{HEADER}\nk,900,877,1,lots", "line 2, column 'energy_j': 'lots' is not a number"),
        (f"{HEADER}\nk,900,877,inf,1", "'inf' is not a number"),
        (f"{HEADER}\nk,900,877,1e999,1", "not a number"),
        (f"{HEADER}\nk,900,877,1", "column 'energy_j': is empty"),
        (f"{HEADER}\n,900,877,1,1", "column 'kernel': is empty"),
        (f"{HEADER}\nk,1.41,877,1,1", "not a whole number"),
        (f"{HEADER}\nk,900,877,0,5,1,5", "line 2 has 7 cells"),
        (f'{HEADER}\nk,900,877,1,"1,234"', "decimals or thousands"),
        (f"{HEADER}\nk,900,877,1,0", "energy of 0"),
        (f"{HEADER},dram_active\nk,900,877,1,1,54", "54 is above.*sign: 54%"),
        (f"{HEADER},sf\nk,900,877,1,1,-2", "column 'sf'"),
        (f"{HEADER},throttled\nk,900,877,1,1,maybe", "Write 1 or 0"),
        (f"{HEADER},time_s\nk,900,877,1,1,2", "columns 4 and 6"),
        (f'{HEADER},note\nk,900,877,1,1,"open\nk,600,877,1,1,\n', "line 2.*quote"),
        (TEXT.replace("version 1", "version 2"), "newer.*Upgrade"),
        (TEXT.replace("1200 877", "fast"), "line 5: 'fast'"),
        (TEXT + TEXT.replace("Example", "Other"), "one device"),
        (b"PK\x03\x04", "Save it as CSV"),
    ],
)
def test_bad_input_names_the_file_the_place_and_the_remedy(read, content, message):
    with pytest.raises(InputError, match=rf"table\.csv: .*{message}"):
        read(content)


@pytest.mark.parametrize(
    ("last_row", "message"),
    [
        ("copy,900,877,0.002,0.3", "line 19 is cut short"),
        ("copy,900,877,0.002,0\n", "line 19"),
        ("Total,7800,6139,0.01,2.5\n", "total"),
    ],
)
def test_a_row_that_is_no_measurement_is_left_out_with_a_warning(read, last_row, message):
    with pytest.warns(SynergyWarning, match=message):
        assert contents(read(TEXT + last_row)) == contents(read_sweeps(SAMPLE))


@pytest.mark.filterwarnings("ignore::synergy_ml.SynergyWarning")
@given(st.integers(0, len(TEXT)), st.integers(0, 30), st.binary(max_size=4))
def test_a_damaged_file_is_read_or_refused(tmp_path_factory, place, removed, inserted):
    path, content = tmp_path_factory.getbasetemp() / "damaged.csv", TEXT.encode()
    path.write_bytes(content[:place] + inserted + content[place + removed :])
    try:
        kernels = read_sweeps(path).kernels
    except InputError:
        return
    assert all((kernel.energy_j > 0).all() for kernel in kernels)


def test_the_table_measured_on_an_h200_opens():
    table = read_sweeps(Path(__file__).parents[2] / "benchmarks/measured/h200-default-first.csv")
    assert (table.device.name, table.device.default) == ("NVIDIA H200", Setting(1980, 3201))
    assert (len(table.kernels), table.replayed) == (101, False)
    assert {kernel.extractor for kernel in table.kernels} == {"synergy-ml"}
