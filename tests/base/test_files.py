import os
import stat

import pytest

from synergy_ml.base.errors import InputError, SynergyError
from synergy_ml.base.files import JsonFormat, check_output, read_bytes, write_atomically

NOTE = JsonFormat("note", 2, "Write it again.")


def test_a_failed_write_keeps_the_old_file_and_leaves_no_draft(tmp_path, monkeypatch):
    path = tmp_path / "out"
    path.write_text("old")

    def disk_full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(SynergyError, match="No space left"):
        write_atomically(path, "new")
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


def test_a_write_keeps_links_and_permissions(tmp_path):
    real, link = tmp_path / "real", tmp_path / "link"
    real.write_text("old")
    real.chmod(0o640)
    link.symlink_to(real)
    write_atomically(link, "new")
    assert link.is_symlink()
    assert real.read_text() == "new"
    assert stat.S_IMODE(real.stat().st_mode) == 0o640


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    write_atomically(pipe, "new")
    assert os.read(reader, 10) == b"new"
    os.close(reader)


def test_outputs_that_would_fail_or_destroy_an_input_are_refused(tmp_path):
    table = tmp_path / "table.csv"
    table.touch()
    for path, complaint in [(table, "also an input"), (tmp_path, "folder"), (table / "x", "exist")]:
        with pytest.raises(InputError, match=complaint):
            check_output(path, NOTE, [table])


def test_reading_stops_at_the_limit(tmp_path):
    path = tmp_path / "big"
    path.write_bytes(bytes(2**20 + 1))
    with pytest.raises(InputError, match="limit of 1 MiB"):
        read_bytes(path, 2**20)


def test_a_document_comes_back_with_its_version(tmp_path):
    NOTE.write(tmp_path / "n", {"text": "é"})
    assert NOTE.read(tmp_path / "n") == {"format": "synergy-ml note", "version": 2, "text": "é"}


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (b'{"format": "synergy-ml note", "version": 3}', "newer.*Upgrade"),
        (b'{"format": "synergy-ml note", "version": "1"}', "damaged.*version"),
        (b'{"format": "synergy-ml note", ', "line 1, column 31"),
        (b'{"format": "synergy-ml plan", "version": 1}', "not a synergy-ml note"),
        (b"\x80\x04pickle", "not JSON"),
        (b"[" * 100_000, "not JSON"),
    ],
    ids=["newer", "version", "cut", "other", "binary", "deep"],
)
def test_a_bad_document_is_named(tmp_path, content, complaint):
    (tmp_path / "n").write_bytes(content)
    with pytest.raises(InputError, match=complaint):
        NOTE.read(tmp_path / "n")
