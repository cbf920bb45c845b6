"""A plan on a device: whether it fits, and its one best clock."""

import numpy as np

from synergy_ml.base.errors import InputError
from synergy_ml.base.files import StrPath
from synergy_ml.core.plans import Plan, PlanEntry, name_match, source_stamp
from synergy_ml.core.settings import Setting
from synergy_ml.devices.device import Device, misses_clock, optional
from synergy_ml.governor.costs import plan_costs
from synergy_ml.governor.levers import Lever, Untouched
from synergy_ml.governor.priors import rebased
from synergy_ml.keeper.clock_table import ClockTable


def check_plan(plan: Plan, path: StrPath, device: Device) -> None:
    """By the device's name where the plan gives one, and else by its default clock."""
    if not (clocks := optional(device.clocks)):
        return
    if plan.device_names:
        fits, meant = bool(name_match(device.name, plan.device_names)), plan.device_names[0]
    else:
        own_mhz = clocks.default.core_mhz, clocks.highest_mhz
        fits = not all(misses_clock(plan.grid.default.core_mhz, each) for each in own_mhz)
        meant = f"a GPU whose default clock is {plan.grid.default} MHz"
    if not fits:
        raise InputError(
            f"{path}: is a plan for {meant}, but the device is {device.name}. "
            "Write one for this device with `synergy-ml predict -o`."
        )


def changed_sources(plan: Plan) -> list[str]:
    """Among the files that the plan was made from, and that this machine has."""
    stamps = dict(entry.source for entry in plan.entries if entry.source)
    return [file for file, then in stamps.items() if (now := source_stamp(file)) and now[1] != then]


def best_single_clock(
    plan: Plan, clocks: ClockTable, untouched_mhz: int, max_slowdown: float | None = None
) -> Setting | None:
    """For all entries, by their recorded times or else equally. None is untouched.

    Each entry keeps its own cap and this one, against the clock that is taken to be untouched.
    """
    memories_mhz = {planned_setting(entry, clocks).mem_mhz for entry in plan.entries}
    if len({entry.choice.setting for entry in plan.entries}) == 1 and memories_mhz != {
        clocks.default.mem_mhz
    }:
        return planned_setting(plan.entries[0], clocks)
    lever = Lever(clocks)
    drops = np.array([lever.drop(each, Untouched(untouched_mhz)) for each in lever.settings])
    cost = np.zeros(len(drops))
    for entry in plan.entries:
        cost += (entry.time_s or 1.0) * plan_costs(entry, untouched_mhz, drops, insistence=0.05)
        if caps := [cap for cap in (entry.max_slowdown, max_slowdown) if cap is not None]:
            slowest = rebased(entry.curve, untouched_mhz, drops).time_high
            cost[slowest > np.log1p(min(caps)) + 1e-4] = np.inf
    return lever.settings[int(np.argmin(cost))]


def planned_setting(entry: PlanEntry, clocks: ClockTable) -> Setting:
    """Memory clocks are matched as ratios to the default, as a model matches them."""
    share = entry.choice.mem_mhz / entry.curve.grid.default.mem_mhz
    return clocks.nearest(entry.choice.core_mhz, round(share * clocks.default.mem_mhz))
