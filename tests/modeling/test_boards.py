import numpy as np
import pytest

from synergy_ml.base.errors import InputError, SynergyWarning
from synergy_ml.core.plans import name_match
from synergy_ml.core.settings import Setting
from synergy_ml.modeling.boards import architectures, boards
from synergy_ml.modeling.catalog import load_model, model_for_device
from synergy_ml.modeling.evaluation import evaluate
from tests.modeling.made_up_gpu import rows, write


@pytest.mark.parametrize(
    ("device", "name"),
    [
        ("Tesla V100-SXM2-16GB", "v100"),
        ("Tesla V100-PCIE-32GB", "v100-pcie"),
        ("Tesla V100S-PCIE-32GB", "v100s"),
        ("NVIDIA A100-SXM4-80GB", "a100"),
        ("NVIDIA A100-SXM4-40GB", "a100-sxm4-40gb"),
        ("NVIDIA A100-PCIE-40GB", "a100-pcie40"),
        ("NVIDIA A100 80GB PCIe", "a100-pcie80"),
        ("NVIDIA A100-PG509-200", "a100"),
        ("Quadro RTX 8000", "rtx8000"),
        ("GeForce GTX TITAN X", "titanx"),
        ("NVIDIA H100 80GB HBM3", "h100"),
        ("NVIDIA H100 PCIe", "h100-pcie"),
        ("NVIDIA H200", "h200"),
        ("NVIDIA GH200 480GB", "gh200"),
        ("NVIDIA L40S", "l40s"),
        ("NVIDIA GeForce RTX 4070 Ti SUPER", "rtx-4070-ti-super"),
        ("NVIDIA RTX 6000 Ada Generation", "rtx-6000-ada"),
        ("NVIDIA RTX PRO 6000 Blackwell Server Edition", "rtxpro6000"),
        ("NVIDIA RTX PRO 6000 Blackwell Max-Q Workstation Edition", "rtx-pro-6000-max-q"),
        ("AMD Instinct MI250X/MI250", "mi250x"),
        ("AMD Instinct MI300X OAM", "mi300x"),
        ("NVIDIA GeForce RTX 4090 Laptop GPU", None),
        ("NVIDIA RTX A1000", None),
        ("NVIDIA TITAN Xp", None),
        ("", None),
    ],
)
def test_a_device_finds_its_model_and_a_plan_knows_it_again(device, name):
    model = model_for_device(device)
    assert getattr(model, "name", None) == name
    assert not model or name_match(device, model.card.device_names)
    assert not model or load_model(device).name == load_model(name).name == name


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("H200", "h200"),
        ("a100-pcie-40gb", "a100-pcie40"),
        ("A100 PCIe 80 GB", "a100-pcie80"),
        ("RTX 3080 Ti", "rtx-3080-ti"),
        ("rtx3080ti", "rtx-3080-ti"),
        ("3080", "rtx-3080"),
        ("a10", "a10"),
        ("MI325", "mi325x"),
        ("RTX PRO 6000", "rtxpro6000"),
    ],
)
def test_part_of_a_name_will_do_in_any_case(text, name):
    assert load_model(text).name == name


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("A100 PCIe", "several boards.*A100 PCIe 80GB, A100 PCIe 40GB"),
        ("rtx 6000", "several boards.*RTX 6000 Ada"),
        ("mi300", "several boards.*MI300A, MI300X"),
        ("h300", "nearest names.*H200"),
        ("RTX 4095", "nearest names.*RTX 4090"),
        ("mine/h100.json", "no such model"),
        ("nvidia", "no such model"),
    ],
)
def test_an_unknown_or_ambiguous_name_lists_the_nearest(text, complaint):
    with pytest.raises(InputError, match=complaint):
        load_model(text)


def test_every_board_has_a_model_of_its_own_figures_that_says_what_it_is():
    measured = {board.architecture.name for board in boards() if board.model}
    assert {each.like for each in architectures().values()} <= measured
    for board in boards():
        model = load_model(board.name)
        assert (model.card.device, model.card.estimated) == (board.name, not board.model)
        assert model.card.hardware.peak_dram_bytes_per_s == board.dram_gb_per_s * 1e9
        assert model.power_limit_w == board.power_limit_w
        assert board.model or model.grid.default == board.default == model.grid.settings[-1]


def test_an_estimated_model_is_less_sure_than_the_one_that_it_comes_from(tmp_path):
    def width(model):
        curve = model.estimate().curve
        return np.mean(np.log(curve.energy.high / curve.energy.low))

    load_model("GH200").save(tmp_path / "m.json")
    assert width(load_model(tmp_path / "m.json")) > 1.1 * width(load_model("h200"))


def test_a_table_of_the_family_is_scored_against_its_own_default(tmp_path, recwarn):
    table = [row | {"mem_mhz": 3201} for row in rows(kernels=3, features=False)]
    path = write(tmp_path / "t.csv", table, "# device: NVIDIA H200\n")
    for kernel in evaluate(path, model="h100", probes=2).kernels:
        assert kernel.probed[0] == kernel.truth.grid.default == Setting(1400, 3201)
    assert not recwarn.list
    with pytest.warns(SynergyWarning, match="is from NVIDIA H200"):
        evaluate(path, model="t4")
