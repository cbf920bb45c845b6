"""Each way of balancing against the best single device, at each clock."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import median_low
from typing import TYPE_CHECKING, Any

import numpy as np

from synergy_ml.base.errors import SynergyError
from synergy_ml.devices.actuator import Actuators
from synergy_ml.report.sheets import Sheet
from synergy_ml.scheduling.curve_sources import Curves
from synergy_ml.scheduling.node import DeviceWork, Node
from synergy_ml.scheduling.outcome import DeviceUse, RunOutcome
from synergy_ml.scheduling.ranges.balancing import BALANCERS, Balancer
from synergy_ml.scheduling.ranges.dispatch import simulate
from synergy_ml.scheduling.text import figure, render

if TYPE_CHECKING:
    from synergy_ml.scheduling.ranges.job import Round, SplitLaunch

_CONTENDER = 0.5  # of the best probed speed; a slower device is not run alone
_STEADY_S = 0.5  # sensors need several steps of one load
SWITCH_S = 0.5  # for a new clock to take hold


@dataclass(frozen=True, kw_only=True)
class ComparisonRow:
    core_mhz: int | None  # of the GPUs; None is their default
    basis: str  # "measured", or "replayed" or "predicted" as its curve is
    balancer: str  # or "gpu0 alone"
    outcome: RunOutcome
    baseline: RunOutcome  # the fastest single device, at this clock

    @property
    def speedup(self) -> float:
        return self.baseline.time_s / self.outcome.time_s

    @property
    def energy_ratio(self) -> float | None:
        energy_j, baseline_j = self.outcome.energy_j, self.baseline.energy_j
        return energy_j / baseline_j if energy_j and baseline_j else None

    @property
    def edp_ratio(self) -> float | None:
        return self.energy_ratio and self.energy_ratio / self.speedup

    def to_dict(self) -> dict[str, Any]:
        names = ("core_mhz", "basis", "balancer", "speedup", "energy_ratio", "edp_ratio")
        return {name: getattr(self, name) for name in names} | self.outcome.to_dict()


@dataclass(frozen=True)
class Comparison:
    rows: tuple[ComparisonRow, ...]
    speeds: Mapping[str, float]  # slabs a second, at the default clock
    notes: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        rows = [row.to_dict() for row in self.rows]
        return {"rows": rows, "speeds": dict(self.speeds), "notes": list(self.notes)}

    def __str__(self) -> str:
        numbers = ("time (s)", "speed-up", "energy (J)", "energy ratio", "EDP ratio", "balance")
        rows = [
            (
                str(row.core_mhz or "default"),
                row.balancer,
                figure(row.outcome.time_s),
                f"{row.speedup:.2f}",
                figure(row.outcome.energy_j),
                *(f"{each:.2f}" if each else "" for each in (row.energy_ratio, row.edp_ratio)),
                f"{row.outcome.balance:.2f}",
                row.basis,
                row.outcome.method,
            )
            for row in self.rows
        ]
        headers = ("MHz", "balancer", *numbers, "basis", "energy from")
        return render(Sheet(headers, rows, numbers), *self.notes)


def rows_of(
    outcomes: Mapping[str, RunOutcome], core_mhz: int | None, basis: str
) -> list[ComparisonRow]:
    alone = [outcome for method, outcome in outcomes.items() if method not in BALANCERS]
    baseline = min(alone, key=lambda outcome: outcome.time_s)
    return [
        ComparisonRow(
            core_mhz=core_mhz, basis=basis, balancer=method, outcome=outcome, baseline=baseline
        )
        for method, outcome in outcomes.items()
    ]


def measure_methods(
    job: "SplitLaunch", node: Node, speeds: Mapping[str, float], packages: int | None, repeats: int
) -> dict[str, RunOutcome]:
    def typical(method: str, among: Mapping[str, float]) -> RunOutcome:
        rounds: list[Round] = []
        until_s = time.monotonic() + _STEADY_S * node.has_sensors
        while len(rounds) < repeats or time.monotonic() < until_s:
            rounds.append(job.run(method, among, packages))
        times_s = [each.span[1] - each.span[0] for each in rounds]
        middle = rounds[times_s.index(median_low(times_s))]
        return node.outcome(middle.span, middle.worked)

    contenders = [name for name in speeds if speeds[name] >= _CONTENDER * max(speeds.values())]
    outcomes = {f"{name} alone": typical("static", {name: 1.0}) for name in contenders}
    return outcomes | {method: typical(method, speeds) for method in BALANCERS}


def pin_gpus(actuators: Actuators, node: Node, core_mhz: int) -> int:
    """The clock that the first GPU now has. Raises SynergyError unless every GPU took one."""
    gpus = list(filter(None, map(node.gpu_of, node.names)))
    if not gpus:
        raise SynergyError("No device has a clock that can be set.")
    settings = []
    for gpu in gpus:
        if gpu.vendor == "replay":
            raise SynergyError("A replayed device does not change the kernel's speed.")
        change = actuators.of(gpu).request_clock(core_mhz)
        if not (change.applied and change.setting):
            raise SynergyError(change.refusal)
        settings.append(change.setting)
    return settings[0].core_mhz


@dataclass(frozen=True)
class SimulatedDevice:
    slabs_per_s: float
    busy_w: float | None
    idle_w: float


def simulate_methods(
    devices: Mapping[str, SimulatedDevice],
    slabs: int,
    gpus: Sequence[str],
    host_w: float,
    packages: int | None = None,
) -> dict[str, RunOutcome]:
    """For a regular kernel, with no cost for a package."""

    def outcome(method: str, names: Sequence[str]) -> RunOutcome:
        speeds = {name: devices[name].slabs_per_s for name in names}
        balancer = Balancer(method, slabs, speeds, gpus=gpus, packages=packages)
        time_s, did = simulate(balancer, lambda name, package: len(package) / speeds[name])
        uses = [_use(name, each, did.get(name), time_s) for name, each in devices.items()]
        return RunOutcome(time_s=time_s, devices=tuple(uses), host_j=host_w * time_s)

    fastest = max(devices, key=lambda name: devices[name].slabs_per_s)
    outcomes = {f"{fastest} alone": outcome("static", [fastest])}
    return outcomes | {method: outcome(method, list(devices)) for method in BALANCERS}


def _use(name: str, device: SimulatedDevice, did: DeviceWork | None, time_s: float) -> DeviceUse:
    did = did or DeviceWork()
    known = device.busy_w is not None
    energy_j = (device.busy_w or 0) * did.busy_s + device.idle_w * (time_s - did.busy_s)
    return DeviceUse(
        name=name,
        work=did.work,
        busy_s=did.busy_s,
        finish_s=did.stopped_s,
        energy_j=energy_j if known else None,
        method="modelled" if known else "unknown",
        in_total=known,
    )


def as_simulated(
    node: Node, speeds: Mapping[str, float], outcomes: Mapping[str, RunOutcome]
) -> dict[str, SimulatedDevice]:
    """Each device's power is taken from the run in which it waited least."""
    devices = {}
    for name, speed in speeds.items():
        uses = [(run.devices[node.names.index(name)], run.time_s) for run in outcomes.values()]
        use, time_s = max(uses, key=lambda pair: pair[0].busy_s / pair[1])
        idle_w, busy_w = node.idle.of_device_w[name], None
        if use.energy_j is not None and use.busy_s:
            busy_w = (use.energy_j - idle_w * (time_s - use.busy_s)) / use.busy_s
        devices[name] = SimulatedDevice(speed, busy_w, idle_w)
    return devices


def at_clock(
    device: SimulatedDevice, curves: Curves, kernel: str, core_mhz: int
) -> tuple[SimulatedDevice, int]:
    """The device at the curve's nearest core clock, and that clock."""
    curve = curves.of(kernel, 1.0, device.busy_w)
    grid = curve.grid
    core_alone = [each == replace(grid.default, core_mhz=each.core_mhz) for each in grid.settings]
    distance = np.where(core_alone, abs(grid.core_mhz - core_mhz), np.inf)
    index = int(distance.argmin())
    slower, costlier = float(curve.time.expected[index]), float(curve.energy.expected[index])
    busy_w = device.busy_w and device.busy_w * costlier / slower
    moved = replace(device, slabs_per_s=device.slabs_per_s / slower, busy_w=busy_w)
    return moved, grid.settings[index].core_mhz
