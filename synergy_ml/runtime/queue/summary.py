"""What a queue's accounts come to: energies, the report, and a plan for the next run."""

import math
import os
import socket
import time
from collections import defaultdict
from dataclasses import replace
from functools import reduce
from typing import Any

from synergy_ml.base.errors import SynergyError
from synergy_ml.core.plans import Plan, PlanEntry
from synergy_ml.core.settings import Setting
from synergy_ml.devices.energy import Energy, add_spans, unknown
from synergy_ml.keeper.limits import LEAST_DWELL_S
from synergy_ml.runtime.queue.demands import places_on
from synergy_ml.runtime.queue.stamps import Stamp
from synergy_ml.runtime.queue.station import NO_CLOCK
from synergy_ml.runtime.queue.steering import Steering
from synergy_ml.runtime.queue.work import Work

_RESOLVED_SHARE = 0.6  # of a kernel's time lay in steps that it had to itself
_DOUBT_ALONE, _DOUBT_SHARED = 0.02, 0.3
_ESTIMATED = "It shared the sensor's steps with other work, so its power was fitted."


class Summary:
    """Of all that was launched before it was made. Making it waits for the device."""

    def __init__(self, steering: Steering) -> None:
        self._steering, self._station = steering, steering.station
        self._end_s = steering.catch_up()
        self.device = self._station.meter.energy(steering.opened.time_s, self._end_s, estimate=True)
        if self.device.energy_j is None and steering.device.vendor != "none":
            steering.notices.warn(f"{steering.device.id}: {' '.join(self.device.notes)}")

    def covers(self, work: Work, end: Stamp | None) -> bool:
        """Whether a launch can be answered for without waiting again. `end` is None if untimed."""
        return end.time_s <= self._end_s if end else work.time_s > 0

    def energy(self, work: Work, setting: Setting, time_s: float | None = None) -> Energy:
        """Of all its launches at a setting, or of one that took `time_s`."""
        with self._station.lock:
            account = replace(work.account(setting))
            power_w = self._station.attributions[work.depth].power_w(account)
        alone = min(account.alone_s / account.time_s, 1.0) if account.time_s else 0.0
        resolved = time_s is None and alone >= _RESOLVED_SHARE
        time_s = account.time_s if time_s is None else time_s
        if not (power_w := power_w or self.device.mean_power_w) or time_s <= 0:
            return unknown(time_s, next(iter(self.device.notes), "No launch of it was timed."))
        energy_j = power_w * time_s * (1 - account.shared_s / (account.time_s or 1))
        method = self.device.method if resolved and self.device.energy_j else "estimate"
        notes = (_ESTIMATED,) if method == "estimate" else ()
        if self._steering.device.vendor == "replay":
            method, notes = "replayed", (str(self._steering.device.caveat),)
        doubt = _DOUBT_ALONE + _DOUBT_SHARED * (1 - alone)
        return Energy(
            time_s=time_s,
            energy_j=energy_j,
            uncertainty_j=doubt * energy_j,
            method=method,
            notes=notes,
        )

    def to_dict(self) -> dict[str, Any]:
        steering, switcher = self._steering, self._station.switcher
        groups: dict[object, list[Work]] = defaultdict(list)
        for work in list(steering.lane.works):
            if any(account.launches for account in list(work.accounts.values())):
                groups[work.name, bool(work.depth), _path(work), work.advisor.request].append(work)
        switches = switcher.switches - steering.switches_before
        clocks, epoch_s = self._station.clocks, time.time() - time.monotonic()
        return {
            "host": socket.gethostname(),
            "pid": os.getpid(),
            "start_unix_s": epoch_s + steering.opened.time_s,
            "time_s": self.device.time_s,
            "device": {
                "id": None if steering.device.vendor == "none" else steering.device.id,
                "name": None if steering.device.vendor == "none" else steering.device.name,
                "default": clocks.default.to_json() if clocks else None,
                **_figures(self.device),
            },
            "model": steering.model_name,
            "applied": switches > 0,
            "refusal": switcher.refusal,
            "switches": switches,
            "switch_s": switcher.switch_s,
            "kernels": [self._row(works) for works in groups.values() if not works[0].depth],
            "phases": [self._row(works) for works in groups.values() if works[0].depth],
            "notes": self._notes(switches),
        }

    def _row(self, works: list[Work]) -> dict[str, Any]:
        main = max(works, key=lambda work: work.time_s)
        by_setting: dict[Setting, list[tuple[int, Energy]]] = defaultdict(list)
        saved_j = delay_s = 0.0
        for work in works:
            for setting, account in list(work.accounts.items()):
                if account.launches:
                    energy = self.energy(work, setting)
                    by_setting[setting].append((account.launches, energy))
                    time_ratio, energy_ratio = self._ratios(work, setting)
                    saved_j += (energy.energy_j or math.nan) * (1 / energy_ratio - 1)
                    delay_s += energy.time_s * (1 - 1 / time_ratio)
        totals = {s: reduce(add_spans, (e for _, e in parts)) for s, parts in by_setting.items()}
        clocks = [
            {
                **(s.to_json() if s != NO_CLOCK else {"core_mhz": None, "mem_mhz": None}),
                "launches": sum(launches for launches, _ in by_setting[s]),
                "time_s": totals[s].time_s,
                "energy_j": totals[s].energy_j,
            }
            for s in sorted(totals, key=lambda s: -totals[s].time_s)
        ]
        total, advisor = reduce(add_spans, totals.values()), main.advisor
        asked = advisor.choice or advisor.basis == "clock"
        return {
            "name": main.name,
            "phase": _path(main),
            "launches": sum(clock["launches"] for clock in clocks),
            "timed": sum(a.timed for work in works for a in list(work.accounts.values())),
            "time_s": total.time_s,
            **_figures(total),
            "target": advisor.request.target and str(advisor.request.target),
            "max_slowdown": advisor.request.max_slowdown,
            "basis": advisor.basis,
            "wanted": advisor.wanted.to_json() if asked else None,
            "choice": advisor.choice and advisor.choice.to_json(),
            "probed": [setting.to_json() for setting in advisor.measurements],
            "backed_off": any(work.advisor.backed_off for work in works),
            "predicted_saving_j": None if math.isnan(saved_j) else saved_j,
            "predicted_delay_s": None if math.isnan(delay_s) else delay_s,
            "clocks": clocks,
        }

    def _ratios(self, work: Work, setting: Setting) -> tuple[float, float]:
        """Time and energy against the default, as its curve has them."""
        grid, curve = self._station.grid, work.advisor.curve
        if setting == grid.default:
            return 1.0, 1.0
        places = places_on(grid, curve.grid).tolist() if curve else []
        if not curve or grid.index[setting] not in places:
            return math.nan, math.nan
        index = places.index(grid.index[setting])
        return float(curve.time.expected[index]), float(curve.energy.expected[index])

    def _notes(self, switches: int) -> list[str]:
        steering, switcher = self._steering, self._station.switcher
        notes, default = list(steering.notices.notes), self._station.grid.default
        wishes = any(work.advisor.wanted != default for work in steering.lane.works)
        if wishes and not switches and not any("nothing was applied" in note for note in notes):
            cause = "" if switcher.refusal else steering.device.clock_refusal()
            cause = "No work ran long enough for a switch to pay." if cause is None else cause
            notes.append(f"Nothing was applied, and the choices are advice. {cause}".strip())
        if wishes and switcher.dwell_s > LEAST_DWELL_S:
            notes.append(f"This site keeps each clock for at least {switcher.dwell_s:g} s.")
        if switcher.missed:
            notes.append("A clock did NOT hold, as under a power cap. Nothing was learned from it.")
        if switcher.foreign_mhz:
            notes.append(
                f"Where the default clock is shown, the device was seen at {switcher.foreign_mhz} "
                "MHz, which this queue did not set."
            )
        if steering.device.caveat:
            notes.append(steering.device.caveat)
        return notes

    def plan(self) -> Plan:
        """For each name, the choice of the size that took most time."""
        steering, main = self._steering, {}
        for work in sorted(steering.lane.works, key=lambda work: work.time_s):
            if work.advisor.choice and work.advisor.curve:
                main[work.name] = work
        if not main:
            raise SynergyError("There is no plan to save: nothing was chosen for a target.")
        grid = max(main.values(), key=lambda work: work.time_s).advisor.curve.grid  # type: ignore[union-attr]
        entries = []
        for name, work in main.items():
            curve, choice, cap = work.advisor.curve, work.advisor.choice, work.advisor.request
            if curve and choice and curve.grid.settings == grid.settings:
                # A phase's time is already that of the entries inside it, as far as they go.
                time_s = sum(each.time_s for each in steering.lane.works if each.name == name)
                time_s -= sum(
                    each.time_s
                    for each in steering.lane.works
                    if each.phase and each.phase.name == name and each.name in main
                )
                entries.append(
                    PlanEntry(name, work.digest, choice, cap.max_slowdown, curve, max(time_s, 1e-9))
                )
        model = steering.model if steering.model_name else None
        plan = steering.plan
        estimated = bool((model and model.card.estimated) or (plan and plan.estimated))
        name = steering.model_name or (plan.model if plan else "")
        return Plan(name, (steering.device.name,), estimated, grid, tuple(entries))


def _figures(energy: Energy) -> dict[str, Any]:
    return {name: getattr(energy, name) for name in ("energy_j", "uncertainty_j", "method")}


def _path(work: Work) -> str | None:
    """Of the phases around it, as outer/inner."""
    return "/".join(filter(None, [_path(work.phase), work.phase.name])) if work.phase else None
