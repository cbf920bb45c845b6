import os
from datetime import UTC, datetime

import pytest

from synergy_ml.base.errors import InputError
from synergy_ml.devices.power_log import PowerLog


@pytest.fixture
def log_of(tmp_path):
    def read(text, *, finished=True):
        path = tmp_path / "meter.csv"
        path.write_text(text)
        if finished:
            os.utime(path, (0, 0))
        return PowerLog(path)

    return read


@pytest.mark.parametrize(
    "text",
    [
        "time_s,power_w\n0,100\n1,200\n3,200\n",
        "time_s,power_w\n0,100\n1,200\n3,200",
        "Meter 7\r\n\r\nTime (s);Watts\r\n3;200,0\r\n0;100,0\r\n1;200,0\r\n",
        "time,watts\n1735689600000,100\n1735689601000,200\n1735689603000,200\n",
        "time watts\n0 90\n0 110\n1 200\n3 200\n",
        "timestamp,volts,power\n0,230,100\n0.5,230,\n1,230,200\n3,230,200\n",
        "time,watts\n2025-01-31 23:59:59,100\n2025/02/01 00:00:00,200\n2025-02-01T00:00:02.0,200\n",
    ],
)
def test_a_log_is_integrated_by_trapezoids(log_of, text):
    log = log_of(text)
    energy = log.energy(log.start_s, log.end_s)
    assert (energy.energy_j, energy.method, energy.time_s) == (550, "log", 3)


def test_a_time_zone_is_respected(log_of):
    log = log_of("time,watts\n2025-01-31T12:00:00+02:00,1\n2025-01-31T10:00:01Z,1\n")
    assert log.start_s == datetime(2025, 1, 31, 10, tzinfo=UTC).timestamp() == log.end_s - 1


def test_a_row_that_is_still_being_written_is_left(log_of):
    assert log_of("time,watts\n0,200\n1,200\n2,2", finished=False).end_s == 1
    assert log_of("time,watts\n0,200\n1,200\n2,200", finished=False).end_s == 2


def test_what_the_log_does_not_resolve_is_unknown(log_of):
    log = log_of("time,watts\n" + "".join(f"{t},100\n" for t in [0, 1, 2, 3, 4, 60, 61]))
    assert log.energy(0.5, 3.25).energy_j == pytest.approx(275)
    for span, cause in [((1, 61), "gap of 56 s"), ((60, 70), "misses"), ((1.2, 1.3), "too short")]:
        assert log.energy(*span).energy_j is None
        assert cause in log.energy(*span).notes[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("0,100\n1,100\n", "header"),
        ("time,watts\n", "fewer than two"),
        ("time,watts\n0,100\n1,-5\n", "line 3.*negative"),
        ("time,watts\n0,100\n1,lots\n", "line 3.*not a number"),
        ("time,watts\n13/13/2025 10:00:00,100\n", "line 2.*not a time"),
    ],
)
def test_a_bad_log_is_refused_with_its_place(log_of, text, message):
    with pytest.raises(InputError, match=message):
        log_of(text)
