"""What a run on several devices took."""

from dataclasses import asdict, dataclass
from typing import Any

from synergy_ml.report.sheets import Sheet
from synergy_ml.scheduling.text import figure, render


@dataclass(frozen=True, kw_only=True)
class DeviceUse:
    name: str
    work: int  # tasks, or slabs of work-groups, whose results were kept
    busy_s: float
    finish_s: float  # when it last stopped working, from the start of the run
    energy_j: float | None  # over the whole run, waiting included
    method: str  # a meter's, or "modelled" from given powers
    in_total: bool  # False: nothing is known of its energy
    failure: str | None = None


@dataclass(frozen=True, kw_only=True)
class RunOutcome:
    time_s: float
    devices: tuple[DeviceUse, ...]
    host_j: float  # the given idle power of the host and of devices that take no work
    notes: tuple[str, ...] = ()

    @property
    def energy_j(self) -> float | None:
        """Of the host and the devices that are `in_total`. None if one of those is unknown."""
        parts_j = [device.energy_j for device in self.devices if device.in_total]
        if not parts_j or None in parts_j:
            return None
        return self.host_j + sum(filter(None, parts_j))

    @property
    def method(self) -> str:
        """Every method behind `energy_j`."""
        names = {name for each in self.devices if each.in_total for name in each.method.split("+")}
        return "+".join(sorted(names - {"shared"})) or "unknown"

    @property
    def edp_js(self) -> float | None:
        return None if self.energy_j is None else self.energy_j * self.time_s

    @property
    def balance(self) -> float:
        """When the first working device finished, over when the last did. 1 is perfect."""
        ends_s = [device.finish_s for device in self.devices if device.busy_s > 0]
        return min(ends_s) / max(ends_s) if ends_s else 1.0

    def to_dict(self) -> dict[str, Any]:
        totals = {"energy_j": self.energy_j, "edp_js": self.edp_js, "balance": self.balance}
        return {**asdict(self), **totals, "method": self.method}

    def __str__(self) -> str:
        rows = [
            (each.name, str(each.work), figure(each.busy_s), figure(each.energy_j), each.method)
            for each in self.devices
        ]
        if self.host_j:
            rows.append(("host", "", "", figure(self.host_j), "modelled"))
        work = str(sum(each.work for each in self.devices))
        rows.append(("total", work, figure(self.time_s), figure(self.energy_j), self.method))
        headers = ("device", "work", "busy (s)", "energy (J)", "method")
        return render(Sheet(headers, rows, headers[1:4]), *self.notes)
