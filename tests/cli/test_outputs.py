"""The one rule for outputs, through every command that has one."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from synergy_ml import InputError
from synergy_ml.base.files import PLOT, JsonFormat, check_output

ROOT = Path(__file__).parents[2]
TABLE = ROOT / "tests/tables/version_1.csv"
REPLAY = ("--device", f"replay:{TABLE}")
PREDICT = ("predict", "{kernel}", "--model", "v100")
NOTE = JsonFormat("note", 1, "Write it again.")
PTX = ".version 8.0\n.target sm_75\n.address_size 64\n.visible .entry k() {\nret;\n}\n"

COMMANDS = [
    ("out", ("measure", *REPLAY, "-o", "{out}", "--", "true")),
    ("out", ("measure", *REPLAY, "--trace", "{out}", "--", "true")),
    ("out", ("run", *REPLAY, "--clock", "600", "-o", "{out}", "--", "true")),
    ("out", ("combine", ROOT / "tests/cluster/samples/rank-1.json", "-o", "{out}")),
    ("out", ("explore", *REPLAY, "--vary", "n=1", "--least-time", 0, "-o", "{out}", "true", "{n}")),
    ("out", ("sweep", *REPLAY, "-o", "{out}")),
    ("out", (*PREDICT, "-o", "{out}")),
    ("out", (*PREDICT, "--html", "{out}")),
    ("out.svg", ("schedule", ROOT / "examples/tasks.csv", "--policy", "eet", "--plot", "{out}")),
    ("out.pdf", ("explore", ROOT / "examples/nbody_designs.csv", "--plot", "{out}")),
    ("out.png", (*PREDICT, "--plot", "{out}")),
]
SLOW_COMMANDS = [
    ("out", ("train", TABLE, "-o", "{out}")),
    ("out", ("verify", *REPLAY, "--clock", "600", "-o", "{out}", "--", "true")),
    ("out", ("evaluate", TABLE, "--model", "v100", "--html", "{out}")),
]


def filled(words, tmp_path, name):
    (tmp_path / "k.ptx").write_text(PTX)
    names = {"{out}": tmp_path / name, "{kernel}": tmp_path / "k.ptx"}
    return [names.get(word, word) for word in words]


@pytest.mark.parametrize(("name", "words"), COMMANDS + SLOW_COMMANDS)
def test_a_file_of_another_kind_is_refused(cli, tmp_path, name, words):
    content = "kernel,time_s\nmine,1\n"
    (tmp_path / name).write_text(content)
    done = cli(*filled(words, tmp_path, name))
    assert done.status == (125 if words[0] in ("measure", "run") else 2)
    assert f"{tmp_path / name}: exists" in done.stderr
    assert (tmp_path / name).read_text() == content


@pytest.mark.parametrize(("name", "words"), COMMANDS)
def test_an_empty_file_and_then_the_commands_own_are_taken(cli, tmp_path, name, words):
    (tmp_path / name).touch()
    for _ in range(2):
        done = cli(*filled(words, tmp_path, name))
        assert done.status == 0, done.stderr
        assert (tmp_path / name).stat().st_size


@pytest.mark.parametrize(
    ("content", "is_own"),
    [
        ('{"version": 7, "format": "synergy-ml note"}', True),
        ('{"format": "synergy-ml note", "ver', True),
        ('{"format": "synergy-ml note", "version": 1}\nThe rest of a log', False),
        ('{"format": "synergy-ml plan", "version": 1}', False),
        ("[1]", False),
    ],
)
def test_saving_from_python_follows_the_rule(tmp_path, content, is_own):
    path = tmp_path / "note.json"
    path.write_text(content)
    if is_own:
        NOTE.write(path, {})
    else:
        with pytest.raises(InputError, match="is no synergy-ml note"):
            NOTE.write(path, {})
    assert path.read_text() == (NOTE.dumps({}) if is_own else content)


@pytest.mark.parametrize("content", [b"%PDF-1.4\n%\xd0\xd4 paper", b"\x89PNG\r\n photograph"])
def test_not_every_picture_is_a_plot(tmp_path, content):
    (tmp_path / "figure").write_bytes(content)
    with pytest.raises(InputError, match="is no synergy-ml plot"):
        check_output(tmp_path / "figure", PLOT)


@pytest.mark.parametrize("mode", ["a", "w"])
def test_streams_are_appended_to(tmp_path, mode):
    log = tmp_path / "job.log"
    with log.open(mode) as file:
        print("before", file=file, flush=True)
        outputs = ["-o", "/dev/stdout", "--trace", "/dev/stderr"]
        command = [sys.executable, "-m", "synergy_ml", "measure", *REPLAY, *outputs, "echo", "ran"]
        subprocess.run(command, stdout=file, stderr=file, cwd=ROOT, check=True)
        print("after", file=file)
    text = log.read_text()
    assert text.startswith("before\ntime_s,device,power_w\nran\n")
    assert json.JSONDecoder().raw_decode(text[text.index("{") :])[0]["exit_status"] == 0
    assert text.endswith("\nafter\n")


def test_a_sweep_goes_to_a_descriptor_behind_what_is_there(cli, tmp_path):
    log = tmp_path / "job.log"
    log.write_text("before\n")
    with log.open("a") as file:
        assert cli("sweep", *REPLAY, "-o", f"/dev/fd/{file.fileno()}").status == 0
    assert log.read_text().startswith("before\n# synergy-ml sweep table")
