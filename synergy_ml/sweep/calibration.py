"""A sweep of the microbenchmark suite on a GPU, or of a recorded table's own kernels."""

import hashlib
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

from synergy_ml.base.errors import InputError, SynergyError, SynergyWarning
from synergy_ml.base.files import RESUMED, check_output
from synergy_ml.base.progress import Progress
from synergy_ml.core.settings import Setting
from synergy_ml.devices.device import Device
from synergy_ml.devices.replay import ReplayGpu
from synergy_ml.keeper.clock_table import ClockTable
from synergy_ml.launch.runtimes import workbench_on
from synergy_ml.sweep.plan import Visit, narrowed
from synergy_ml.sweep.point import estimated_point_s
from synergy_ml.sweep.rigs import ReplayRig, gpu_facts, require_sole_use
from synergy_ml.sweep.session import SweepOptions, SweepSession, limited_settings
from synergy_ml.sweep.suite import load_suite
from synergy_ml.sweep.workloads import SuiteWorkloads
from synergy_ml.tables.facts import one_line
from synergy_ml.tables.parts import Part
from synergy_ml.tables.sweep_writer import storable_name


@dataclass(frozen=True)
class Calibration:
    """Planned, with nothing yet launched, set or written."""

    session: SweepSession
    visits: Sequence[Visit]  # those still to make
    run: Callable[[Progress], None]
    estimated_s: float = 0.0
    replayed: bool = False
    unsupported: Sequence[str] = ()  # kernels that need what the device or runtime lacks


def plan_suite(
    device: Device,
    path: Path,
    options: SweepOptions,
    *,
    patterns: Sequence[str] = (),
    part: Part | None = None,
    runtime: str | None = None,
    dry_run: bool = False,
) -> Calibration:
    """In a dry run, what would stop the sweep is only a warning."""
    if not device.is_gpu:
        raise InputError(f"{device.id} is not a GPU. `synergy-ml devices` lists the GPUs.")
    names = _matching([benchmark.name for benchmark in load_suite()], patterns, part)
    benchmarks = [benchmark for benchmark in load_suite() if benchmark.name in names]
    session = SweepSession(
        path, gpu_facts(device), device.clocks(), names, options, limited_settings(device)
    )
    workloads = None
    try:
        session.check_clock_control(device)
        if not options.allow_busy:  # before a runtime starts, and joins the GPU's processes
            require_sole_use(device, own_context=False)
        workloads = SuiteWorkloads(workbench_on(device.pci_address, runtime), benchmarks)
    except SynergyError as error:
        if not dry_run or isinstance(error, InputError):
            raise
        warnings.warn(f"The sweep would not start: {error}", SynergyWarning, stacklevel=2)
    if workloads:
        session.take_kernels(workloads.work)
        session.facts = gpu_facts(device, workloads.hardware)

    def run(progress: Progress) -> None:
        if workloads:
            session.measure(device, partial(workloads.prepare, progress=progress), progress)

    visits = session.pending()
    points = sum(len(visit.kernels) + 1 for visit in visits)  # one more for the idle power
    estimated_s = points * estimated_point_s(options.window_s)
    unsupported = workloads.unsupported if workloads else ()
    return Calibration(session, visits, run, estimated_s, unsupported=unsupported)


def plan_replay(
    device: ReplayGpu,
    path: Path,
    options: SweepOptions,
    *,
    patterns: Sequence[str] = (),
    part: Part | None = None,
    default_clock: tuple[int, int | None] | None = None,
) -> Calibration:
    table = device.table
    check_output(path, RESUMED, table.paths)
    stated = table.default_setting(default_clock)[0] if default_clock else table.device.default
    clocks = device.clocks()
    if stated in clocks.settings:
        clocks = replace(clocks, default=stated)
    limited = []
    if any(each.power_limit_w for each in clocks.settings):
        default = table.default_setting(default_clock)[0]
        own = [each for each in clocks.settings if each.power_limit_w == default.power_limit_w]
        others = [each for each in clocks.settings if each not in own]
        limited = [each for each in others if each.core_mhz in (0, default.core_mhz)]
        clocks, stated = ClockTable.of(own, default), stated and replace(stated, power_limit_w=0)
        if len(own) == 1 and not (options.clock_count or options.limits_w or options.limit_count):
            options = replace(options, limit_count=len(limited))
    kernels = {storable_name(kernel.name): kernel for kernel in table.kernels}
    contents = b"".join(kernel.energy_j.tobytes() for kernel in table.kernels)
    facts = replace(
        table.device,
        name=one_line(device.name),
        fingerprint="replay-" + hashlib.sha256(contents).hexdigest()[:12],
        default=stated,
        settings=table.device.settings
        or tuple(Setting(s.core_mhz, s.mem_mhz) for s in clocks.settings if s.core_mhz),
    )
    session = SweepSession(
        path, facts, clocks, _matching(kernels, patterns, part), options, limited
    )
    visits = narrowed(
        session.pending(watch_drift=False),
        lambda name, setting: kernels[name].index_of(setting) is not None,
    )
    extractors = {kernel.extractor for kernel in table.kernels} - {None}
    extractor = extractors.pop() if len(extractors) == 1 else None
    run = partial(session.run, ReplayRig(kernels), visits, extractor)
    return Calibration(session, visits, run, replayed=True)


def _matching(names: Iterable[str], patterns: Sequence[str], part: Part | None) -> list[str]:
    def matches(name: str, pattern: str) -> bool:
        return name == pattern or fnmatchcase(name, pattern)

    names = list(names)
    for pattern in patterns:
        if not any(matches(name, pattern) for name in names):
            raise InputError(f"No kernel matches --kernel {pattern!r}. --dry-run lists them all.")
    chosen = [name for name in names if any(matches(name, each) for each in patterns or ["*"])]
    return part.share_of(chosen) if part else chosen
