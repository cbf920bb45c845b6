"""Power logs as meters, nvidia-smi and spreadsheets write them."""

import os
import time
from datetime import datetime
from pathlib import Path

import pytest

from synergy_ml import InputError, SynergyWarning
from synergy_ml.devices.power_log import PowerLog

CASES = Path(__file__).with_name("cases")
SAVED = datetime(2025, 3, 5, 12)


@pytest.fixture
def log_of(tmp_path):
    def read(text, columns=None):
        path = tmp_path / "meter.csv"
        path.write_text(text)
        os.utime(path, (0, SAVED.timestamp()))
        return PowerLog(path, columns)

    return read


def whole(log):
    return log.energy(log.start_s, log.end_s)


def rows(header, *columns, delimiter=","):
    cells = zip(*(c.split("|") if isinstance(c, str) else c for c in columns), strict=True)
    return "\n".join([header, *(delimiter.join(map(str, row)) for row in cells), ""])


@pytest.mark.parametrize(
    ("name", "energy_j"),
    [
        ("midnight.csv", 800),
        ("two-gpus.csv", 1600),
        ("query.csv", 400),
        ("dmon.log", 400),
        ("milliwatts.csv", 110),
        ("spreadsheet-dates.csv", 814.375),
        ("implausible.csv", 110_000),
    ],
)
def test_the_command_reads_logs_as_their_tools_write_them(cli, name, energy_j):
    done = cli("measure", "--power-log", CASES / name, "--json")
    assert done.json["energy_j"] == pytest.approx(energy_j)
    assert ("55 kW, which may be milliwatts" in done.stderr) == (name == "implausible.csv")


STEADY = [200] * 3
TWO_SECONDS_AT_200_W = {
    "suffixes": rows("time_us,power_kw", [0, 1e6, 2e6], [0.2] * 3),
    "capitals": rows("TIME_MS,POWER_MW", [0, 1000, 2000], [2e5] * 3),
    "megawatts": rows("Time [s],Power [MW]", range(3), [2e-4] * 3),
    "words": rows("Time in minutes;Power, W", [0, 1 / 60, 2 / 60], STEADY, delimiter=";"),
    "units in cells": rows("time,power", "0 ms|1 s|2000ms", "200 W|0.2kW|200000 mW"),
    "a row of units": rows("time,power\n[ms],[kW]", [0, 1000, 2000], [0.2] * 3),
    "known by their units": rows("Zeit (s),Leistung (W),Max (W)", range(3), STEADY, [9] * 3),
    "spaces": rows("Time (ms)  Power (W)", [0, 1000, 2000], STEADY, delimiter="   "),
    "a title of both words": rows("Power over time\n# time, power\nt,w", range(3), STEADY),
    "a limit beside it": rows(
        "timestamp, power.limit [W], power.draw [W]", range(3), [7] * 3, STEADY
    ),
    "a row counter": rows("index,time,watts", range(3), range(3), STEADY),
    "newest first": rows("time,watts", [2, 1, 0], STEADY),
    "repeats": rows("time,watts,volts", [0, 0, 1, 1, 2, 2], [150, 250] * 3, [230, 231] * 3),
    "phases in turn": rows("time,watts,phase", [0, 0.5, 1, 1.5, 2], [200] * 5, "a|b|a|b|a"),
    "outlets in turn": rows("time,outlet,watts", [0, 0, 1, 1, 2, 2], "A|B|A|B|A|B", [50, 150] * 3),
    "outlets in blocks": rows("time,outlet,watts", [0, 1, 2] * 2, "A|A|A|B|B|B", [100] * 6),
    "a total": rows("time,channel,watts", [0, 0, 1, 1, 2, 2], ["1", "Total"] * 3, [80, 200] * 3),
    "GPUs read in turn": rows("time,gpu,watts", [0, 0.01, 1, 1.01, 2, 2.01], [0, 1] * 3, [100] * 6),
    "times of day": rows(
        "#Time pwr\n#HH:MM:SS W", "23:59:59|00:00:00|00:00:01", STEADY, delimiter=" "
    ),
    "date and time": rows("Date,Time,W", ["04.03.2025"] * 3, "9:59:59|10:00:00|10:00:01", STEADY),
    "day first": rows("t,w", "04/03/2025 23:59:59|05/03/2025 00:00:00|05/03/2025 00:00:01", STEADY),
    "month first": rows("t,w", "3/4/25 11:59:59 PM|3/5/25 12:00:00 AM|3/5/25 12:00:01 AM", STEADY),
}


@pytest.mark.parametrize("form", TWO_SECONDS_AT_200_W)
def test_each_form_gives_the_same_energy(log_of, form):
    energy = whole(log_of(TWO_SECONDS_AT_200_W[form]))
    assert (energy.energy_j, energy.time_s) == pytest.approx((400, 2))


@pytest.mark.parametrize(
    ("first", "second", "start"),
    [
        ("03/04/2025 10:00:00", "03/04/2025 10:00:01", datetime(2025, 3, 4, 10)),
        ("04/03/2025 10:00:00", "04/03/2025 10:00:01", datetime(2025, 3, 4, 10)),
        ("23:59:59", "00:00:00", datetime(2025, 3, 4, 23, 59, 59)),
        ("45720.5", "45720.5000115741", datetime(2025, 3, 4, 12)),
    ],
)
def test_a_log_lines_up_with_the_hosts_clock(log_of, first, second, start):
    assert log_of(rows("time,watts", [first, second], [1, 1])).start_s == start.timestamp()


def test_a_header_may_name_the_zone(log_of, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "JST-9")
        time.tzset()
        log = log_of(rows("Time (UTC),W", "1970-01-02 00:00:00|1970-01-02 00:00:01", [1, 1]))
    time.tzset()
    assert log.start_s == 86_400


SMI = "timestamp, power.draw [W]"
BUNCHED = [0, 0.004, 1, 1.004, 2, 2.004]


@pytest.mark.parametrize(
    ("text", "message", "columns"),
    [
        (
            rows("Tick,Draw", [0, 1e3, 2e3], STEADY),
            "--log-column",
            {"time_ms": "Tick", "W": "Draw"},
        ),
        (
            rows("time,A (W),B (kW)", range(3), [1] * 3, [0.2] * 3),
            "'power_w'",
            {"power_w": "B (kW)"},
        ),
        (rows("t,rail,w", BUNCHED, "x|y|x|y|x|y", [100] * 6), "device=rail", {"device": "rail"}),
        (rows("t,w", [45e3, 45e3 + 0.01], [2e4] * 2), "may be seconds", {"time_s": "t", "w": "w"}),
    ],
)
def test_a_flag_settles_what_nothing_else_can(log_of, text, message, columns):
    with pytest.raises(InputError, match=message):
        log_of(text)
    assert whole(log_of(text, columns)).energy_j == pytest.approx(200 if "45000" in text else 400)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (rows("time,watts", [0, 1, 2, 0, 1, 2], [200] * 6), "line 5.*starts again"),
        (rows("time,watts", [0, 1, 2, 0.1, 1.1, 2.1], [200] * 6), "line 5.*starts again"),
        (rows(SMI, BUNCHED, [100, 300] * 3), "Add index"),
        (
            rows("time,watts", ["3/4/2025 10:00"] * 2 + ["3/4/2025 10:01"], STEADY),
            "lost its seconds",
        ),
        (rows("time,watts", "59:58.0|59:59.0|00:00.0", STEADY), "line 2.*not a time"),
        (rows("time,power", range(3), ["200 V"] * 3), "line 2.*not a number"),
        (rows("time,power", range(3), ["50%"] * 3), "line 2.*not a number"),
        (rows("time,Power (dBm)", range(3), STEADY), "no column 'power_w'"),
        ("# gpu pwr\n# Idx W\n0 200\n", "no column 'time_s'"),
    ],
)
def test_what_cannot_be_read_rightly_is_refused(log_of, text, message):
    with pytest.raises(InputError, match=message):
        log_of(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Time,Power (MW)\n0,55\n1,55\n", "may be milliwatts"),
        ("time;watts\n0;1.200\n1;1.250\n", "line 2.*1.200 was taken to mark decimals"),
    ],
)
def test_a_doubtful_reading_gets_a_warning(log_of, text, message):
    with pytest.warns(SynergyWarning, match=message):
        log_of(text)


def test_a_source_that_is_silent_is_never_counted_as_known(log_of):
    energy = whole(log_of(rows("time,gpu,watts", range(10), [0] * 5 + [1] * 5, [100] * 10)))
    assert energy.energy_j is None
    assert "gap of 5 s for gpu '1'" in energy.notes[0]
    with pytest.warns(SynergyWarning, match="no reading of index '1'"):
        log = log_of(rows(f"index, {SMI}", [0, 1] * 3, BUNCHED, ["200 W", "[N/A]"] * 3))
    assert whole(log).energy_j == 400
