import pytest

from synergy_ml.commands.ranks import counted_by_other_ranks


@pytest.mark.parametrize(
    ("second", "taken"),
    [
        ({"SLURM_LOCALID": "1"}, True),
        ({"SLURM_LOCALID": "0"}, False),
        ({"SLURM_LOCALID": "1", "SLURM_STEP_ID": "1"}, False),
    ],
)
def test_only_another_rank_of_the_same_job_step_takes_a_device(standin, monkeypatch, second, taken):
    shared, own = (gpu.id for gpu in standin.gpus)
    monkeypatch.setenv("SLURM_LOCALID", "0")
    monkeypatch.setenv("SLURM_STEP_ID", "0")
    with counted_by_other_ranks([shared]) as of_first:
        for name, value in second.items():
            monkeypatch.setenv(name, value)
        with counted_by_other_ranks([shared, own]) as of_second:
            assert (of_first, of_second) == (set(), {shared} if taken else set())
