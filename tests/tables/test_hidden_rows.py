import pytest

from synergy_ml import SynergyWarning
from synergy_ml.tables.headers import TableSchema
from synergy_ml.tables.text_table import read_text_table


def test_a_row_that_reads_as_a_comment_is_not_lost_in_silence(tmp_path):
    path = tmp_path / "tasks.csv"
    path.write_text('task,time_s\n# slow, mostly\n"#1",2\n#2,3\n')
    with pytest.warns(SynergyWarning, match="line 4 looks like a row"):
        assert read_text_table(path, TableSchema(["task"])).text("task") == ["#1"]
