"""The devices of a run, with their meters. It turns who worked when into energy."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from synergy_ml.devices.device import Device
from synergy_ml.devices.discovery import find_devices
from synergy_ml.devices.energy import add_devices
from synergy_ml.devices.meter import Meter, metering
from synergy_ml.scheduling.idle_power import idle_power
from synergy_ml.scheduling.options import number, require_devices
from synergy_ml.scheduling.outcome import DeviceUse, RunOutcome

DeviceIds = Mapping[str, str | int]
Span = tuple[float, float]  # in time.monotonic()


@dataclass
class DeviceWork:
    """What one device has done in a run."""

    work: int = 0
    busy_s: float = 0.0
    stopped_s: float = 0.0  # in time.monotonic()
    failure: str | None = None

    def add(self, span: Span) -> None:
        self.busy_s += span[1] - span[0]
        self.stopped_s = span[1]


class Node:
    def __init__(
        self,
        names: Sequence[str],
        *,
        device_ids: DeviceIds | None = None,
        idle_power_w: Mapping[str, float] | None = None,
        busy_power_w: Mapping[str, float] | None = None,
        found: Mapping[str, Sequence[Device]] | None = None,
    ) -> None:
        """`found` holds the hardware behind those names for which the user gave no id."""
        require_devices(device_ids or (), names, "device_ids")
        require_devices(busy_power_w or (), names, "busy_power_w")
        self.names = tuple(names)
        self.idle = idle_power(idle_power_w, names)
        self._busy_w = {
            name: number(watts, f"The busy power of {name!r}")
            for name, watts in (busy_power_w or {}).items()
        }
        named = {name: find_devices([each]) for name, each in (device_ids or {}).items()}
        self.hardware = {name: named.get(name) or (found or {}).get(name, ()) for name in names}
        self._meters: dict[str, list[Meter]] = {}

    @property
    def has_sensors(self) -> bool:
        return any(self._meters.values())

    def gpu_of(self, name: str) -> Device | None:
        return next((device for device in self.hardware[name] if device.is_gpu), None)

    @contextmanager
    def metered(self) -> Iterator[None]:
        with metering(device for name in self.names for device in self.hardware[name]) as meters:
            remaining = iter(meters)
            every = {name: [next(remaining) for _ in self.hardware[name]] for name in self.names}
            self._meters = {
                name: [meter for meter in own if not meter.is_blind] for name, own in every.items()
            }
            yield

    def work_energy_j(self, name: str, span: Span) -> float | None:
        """Of a device that worked throughout. May wait for its sensor's next step."""
        if meters := self._meters.get(name):
            return add_devices([meter.energy(*span, estimate=True) for meter in meters]).energy_j
        return self._busy_w[name] * (span[1] - span[0]) if name in self._busy_w else None

    def outcome(self, span: Span, worked: Mapping[str, DeviceWork]) -> RunOutcome:
        """A sensor covers its device's waiting too, so no idle power is added to its reading."""
        time_s = span[1] - span[0]
        counted: set[Meter] = set()
        devices, notes = [], []
        for name in self.names:
            did = worked.get(name, DeviceWork())
            energy_j, method, note = self._energy(name, span, did.busy_s, counted)
            use = DeviceUse(
                name=name,
                work=did.work,
                busy_s=did.busy_s,
                finish_s=max(did.stopped_s - span[0], 0.0),
                energy_j=energy_j,
                method=method,
                in_total=bool(self._meters.get(name)) or name in self._busy_w,
                failure=did.failure,
            )
            devices.append(use)
            notes += [f"{name}: {note}"] * bool(note)
            notes += [f"{name} failed: {did.failure}"] * bool(did.failure)
        host_j = self.idle.bystanders_w * time_s
        return RunOutcome(time_s=time_s, devices=tuple(devices), host_j=host_j, notes=tuple(notes))

    def _energy(
        self, name: str, span: Span, busy_s: float, counted: set[Meter]
    ) -> tuple[float | None, str, str]:
        meters = self._meters.get(name, [])
        if own := [meter for meter in meters if meter not in counted]:
            counted.update(own)
            energy = add_devices([meter.energy(*span, estimate=True) for meter in own])
            worth_saying = energy.energy_j is None or any(m.device.caveat for m in own)
            return energy.energy_j, energy.method, " ".join(energy.notes) * worth_saying
        if meters:
            return 0.0, "shared", "its sensor is another device's too, and is counted there."
        if name in self._busy_w:
            waiting_j = self.idle.of_device_w[name] * (span[1] - span[0] - busy_s)
            return self._busy_w[name] * busy_s + waiting_j, "modelled", ""
        remedy = "Give device_ids or busy_power_w for it."
        return None, "unknown", f"its energy cannot be read, and is left out of the total. {remedy}"
