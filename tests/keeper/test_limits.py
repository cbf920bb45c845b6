"""A site's limits as programs see them. No keeper runs here, so nothing can be waiting for one."""

from dataclasses import replace

import pytest

from synergy_ml.core.settings import Setting
from synergy_ml.devices.actuator import actuator_for
from synergy_ml.devices.discovery import find_gpu
from synergy_ml.keeper.limits import LEAST_DWELL_S, Limits, site_limits
from synergy_ml.keeper.state import StateFolder

LIMITS = Limits(core_mhz=(600, 900), mem_mhz=(1000, 1100), dwell_s=2.0)
LIMITS_VERSION_1 = """{"format":"synergy-ml site limits","version":1,
"core_mhz":[600,900],"mem_mhz":[1000,1100],"dwell_s":2.0}"""


@pytest.fixture
def service(tmp_path, monkeypatch):
    monkeypatch.setenv("SYNERGY_SERVICE_DIR", str(tmp_path))
    (tmp_path / "keeper.sock").touch()
    LIMITS.publish(StateFolder.of_service())
    return StateFolder.of_service()


def test_a_gpu_offers_the_allowed_clocks_and_its_default(standin, service):
    gpu = find_gpu(standin.gpus[0].id)
    allowed = [Setting(mhz, 1215) for mhz in (*range(600, 901, 15), 1410)]
    assert list(gpu.clocks().settings) == allowed
    assert len(gpu.clocks().whole.settings) == 81 * 2
    assert actuator_for(gpu).dwell_s == 2.0


@pytest.mark.parametrize(
    ("asked", "cause", "nearest"),
    [
        ((700,), "not supported", "705,1215"),
        ((1005,), f"not allowed ({LIMITS.rule})", "900,1215"),
        ((705, 810), f"not allowed ({LIMITS.rule})", "705,1215"),
    ],
)
def test_an_adjustment_gives_its_real_cause(standin, service, asked, cause, nearest):
    adjustment = find_gpu(standin.gpus[0].id).clocks().adjustment(*asked)
    assert adjustment.endswith(f" MHz is {cause}; the nearest is {nearest} MHz.")


@pytest.mark.parametrize(("asked_w", "nearest_w"), [(150, 200), (340, 300), (360, 400), (500, 400)])
def test_a_power_limit_goes_to_the_nearest_that_the_site_allows(
    standin, service, asked_w, nearest_w
):
    Limits(power_w=(200, 300), lever="power-limit").publish(service)
    standin.gpus[0].limit_w = 400
    actuator = actuator_for(find_gpu(0))
    assert actuator.lock_refusal == "this site allows no clock"
    assert actuator.power_limits.adjustment(asked_w).endswith(f"the nearest is {nearest_w} W.")


def test_limits_of_version_1_are_read(service):
    service.limits.write_text(LIMITS_VERSION_1)
    assert site_limits() == replace(LIMITS, lever="clock")


def test_limits_end_with_their_service(standin, service):
    (service.path / "keeper.sock").unlink()
    gpu = find_gpu(standin.gpus[0].id)
    assert (gpu.clocks().site_rule, actuator_for(gpu).dwell_s) == (None, LEAST_DWELL_S)


@pytest.mark.parametrize(("old", "new"), [("{", ""), ("dwell_s", "x"), (",900", ""), ("2.0", "[]")])
def test_damaged_limits_stop_no_program(service, old, new):
    assert site_limits() == LIMITS
    service.limits.write_text(service.limits.read_text().replace(old, new))
    assert site_limits() == Limits()
