"""The clocks of a command that is run: one for all of it, or a plan's."""

import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from synergy_ml.base.errors import InputError, SynergyWarning
from synergy_ml.commands.options import Options
from synergy_ml.devices.actuator import Actuators
from synergy_ml.devices.clock_watch import ClockRecord
from synergy_ml.devices.device import Device, optional
from synergy_ml.keeper.controls import read_only
from synergy_ml.sources.channel import IGNORE_VARIABLE, PLAN_VARIABLE

if TYPE_CHECKING:
    from synergy_ml.core.plans import Plan

Clock = tuple[int, int | None]


@dataclass
class CommandClocks:
    environment: dict[str, str] = field(default_factory=dict)
    records: list[ClockRecord] = field(default_factory=list)
    reports: list[dict[str, Any]] = field(default_factory=list)  # of its queues, once it has ended


@contextmanager
def command_clocks(devices: list[Device], options: Options) -> Iterator[CommandClocks]:
    """Under a plan, the best single clock holds until a queue or synergy.h speaks up."""
    gpus, clocks = [device for device in devices if device.is_gpu], CommandClocks()
    plan, wanted = _wanted(gpus, options)
    if options.ignores_targets or options.clock_mhz:
        clocks.environment[IGNORE_VARIABLE] = "1"
    if options.plan:
        clocks.environment[PLAN_VARIABLE] = str(options.plan.resolve())
    with ExitStack() as stack:
        held = stack.enter_context(Actuators())
        for gpu, clock in wanted:
            clocks.records.append(ClockRecord(held.of(gpu), held.of(gpu).request_clock(*clock)))
        if options.clock_mhz or plan:
            _check(clocks.records, gpus, must_apply=options.must_apply)
        if not (plan or options.hears_queues) or options.clock_mhz:
            yield clocks
            return
        from synergy_ml.commands.host import Host
        from synergy_ml.sources.requests import Request

        with Host(plan, Request(), gpus, held.close) as host:
            host.warned_of_refusal = any(record.change.refusal for record in clocks.records)
            clocks.environment |= host.environment
            yield clocks
        clocks.reports = host.reports
        if host.handed_over:
            clocks.records = []


def _wanted(
    gpus: list[Device], options: Options
) -> tuple["Plan | None", list[tuple[Device, Clock]]]:
    if clock := options.clock_mhz:
        return None, [(gpu, clock) for gpu in gpus]
    if not options.plan:
        return None, []
    from synergy_ml.core.plans import read_plan
    from synergy_ml.governor.plans import best_single_clock, changed_sources, check_plan

    plan, wanted = read_plan(options.plan), []
    for file in changed_sources(plan):
        message = f"{file} has changed since {options.plan} was made. Write the plan again."
        warnings.warn(message, SynergyWarning, stacklevel=1)
    for gpu in gpus:
        check_plan(plan, options.plan, gpu)
        if options.must_apply and read_only() and gpu.vendor != "replay":
            raise InputError("SYNERGY_READ_ONLY is set, so no plan can be tested. Unset it.")
        # Before any load, the untouched clock is unknown. The highest keeps every cap.
        table = optional(gpu.clocks)
        if table and (setting := best_single_clock(plan, table, table.highest_mhz)):
            wanted.append((gpu, (setting.core_mhz, setting.mem_mhz)))
    return plan, list(wanted)


def _check(records: list[ClockRecord], gpus: list[Device], *, must_apply: bool) -> None:
    failures = [] if gpus else ["No GPU was found, so no clock was set."]
    for refusal in filter(None, dict.fromkeys(record.change.refusal for record in records)):
        refused = [record.device.id for record in records if record.change.refusal == refusal]
        failures.append(f"The default clock stays on {', '.join(refused)}. {refusal}")
    if failures and must_apply:
        raise InputError(f"{failures[0]} Only the default clock can be tested here.")
    adjustments = [record.change.adjustment for record in records]
    for message in dict.fromkeys(filter(None, [*adjustments, *failures])):
        warnings.warn(message, SynergyWarning, stacklevel=1)
