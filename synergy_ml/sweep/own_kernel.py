"""Sweeps one of the user's own kernels, which gives a measured curve."""

import tempfile
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from synergy_ml.analysis.extract import analyse_source
from synergy_ml.base.errors import InputError, SynergyError, SynergyWarning
from synergy_ml.base.files import StrPath
from synergy_ml.base.progress import Progress, no_progress
from synergy_ml.core.curves import Basis, Curve, TimedRun, measured_curve
from synergy_ml.core.features import Dim3
from synergy_ml.core.settings import Setting, parse_clock
from synergy_ml.core.targets import DEFAULT_TARGET, Choice, check_slowdown, choose, parse_target
from synergy_ml.devices.device import Device
from synergy_ml.devices.discovery import find_gpu
from synergy_ml.launch.interface import KernelSource, as_dim3, scalar_arguments
from synergy_ml.launch.launchers import Launcher
from synergy_ml.launch.runtimes import launcher_for
from synergy_ml.report.curves import curve_frame, curve_sheet
from synergy_ml.report.display import Block, Displayed
from synergy_ml.sweep.plan import DEFAULT_CLOCK_COUNT
from synergy_ml.sweep.point import DEFAULT_WINDOW_S
from synergy_ml.sweep.rigs import gpu_facts, require_sole_use
from synergy_ml.sweep.session import SweepOptions, SweepSession
from synergy_ml.sweep.workloads import Workload, feature_columns, work_digest
from synergy_ml.tables.sweep_reader import read_sweeps
from synergy_ml.tables.sweep_writer import storable_name

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

Clocks = int | Literal["default"] | Iterable[int | tuple[int, int]]


@dataclass(frozen=True, repr=False)
class MeasuredKernel(Displayed):
    name: str
    curve: Curve
    time_s: float  # of one launch at the default clock, as is the energy
    energy_j: float

    @property
    def basis(self) -> Basis:
        return self.curve.basis

    def choose(
        self, target: str = str(DEFAULT_TARGET), *, max_slowdown: float | None = None
    ) -> Choice:
        """The best of the clocks that were measured."""
        check_slowdown(max_slowdown)
        return choose(self.curve, parse_target(target), max_slowdown)

    def to_dataframe(self) -> "DataFrame":
        """A row for each setting."""
        return curve_frame(self.curve, self.time_s, self.energy_j)

    def plot(self, path: StrPath | None = None) -> "Figure":
        """Its time and energy over the clock, and its Pareto front."""
        from synergy_ml.report.plots import Picture, draw

        return draw([Picture(self.name, self.basis, self.curve, [self.choose()])], path)

    def _blocks(self) -> Iterable[Block]:
        yield f"{self.name}, {self.basis}: {self.time_s:.4g} s and {self.energy_j:.4g} J a launch."
        yield curve_sheet(self.curve)


def sweep_kernel(
    kernel: Any,
    grid: int | Iterable[int],
    block: int | Iterable[int],
    args: Sequence[Any],
    *,
    clocks: Clocks = DEFAULT_CLOCK_COUNT,
    table: StrPath | None = None,
    name: str | None = None,
    device: str | int | None = None,
    stream: Any = None,
    shared_bytes: int = 0,
    window_s: float = DEFAULT_WINDOW_S,
    allow_busy: bool = False,
    progress: Progress = no_progress,
) -> MeasuredKernel:
    """Measure a `cupy.RawKernel` or a `pyopencl.Kernel` at several clocks.

    The kernel is launched thousands of times with these arguments, so it must be safe to repeat.
    `grid` counts blocks, and `shared_bytes` is CUDA's dynamic shared memory for each.
    `clocks` is a count, "default", or a list of core clocks or of (core, memory) pairs; the
    default clock is always measured. Rows go to `table`, if given, which several kernels can
    share, and what it already holds is not measured again.
    """
    options = _options(clocks, window_s, allow_busy)
    launcher = launcher_for(kernel, stream, shared_bytes=shared_bytes)
    launch = as_dim3(grid, "grid"), as_dim3(block, "block"), tuple(args)
    name = storable_name(name or "") or launcher.adapter(kernel).name
    gpu = _gpu_of(launcher, device)
    hardware, source = launcher.hardware(), launcher.adapter(kernel).source((), None)
    shapes = [getattr(each, "shape", None) for each in args]
    work = work_digest(source, launch[:2], scalar_arguments(args), shapes, shared_bytes)

    def prepare(_: Sequence[str]) -> list[Workload]:
        start = partial(launcher.timed, kernel, *launch)
        start(1).seconds()  # so that a wrong launch fails before any clock is set
        features = _features(name, source, *launch, hardware.l2_bytes)
        return [Workload(name, start, {"work": work, **features})]

    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "sweep.csv") if table is None else Path(table)
        session = SweepSession(path, gpu_facts(gpu, hardware), gpu.clocks(), [name], options)
        session.take_kernels({name: work})
        session.check_clock_control(gpu)
        if not allow_busy:
            require_sole_use(gpu, own_context=launcher.pci_address is not None)
        session.measure(gpu, prepare, progress)
        if session.outcome.skipped:
            raise SynergyError(f"{name} stopped running during its sweep; the warning says why.")
        return _measured(name, path, session.clocks.default)


def _options(clocks: Clocks, window_s: float, allow_busy: bool) -> SweepOptions:
    make = partial(SweepOptions, window_s=window_s, allow_busy=allow_busy)
    if isinstance(clocks, Iterable) and not isinstance(clocks, str):
        texts = [",".join(map(str, c)) if isinstance(c, Iterable) else str(c) for c in clocks]
        return make(clock_count=1, clocks=[parse_clock(text) for text in texts])
    if clocks == "default" or (type(clocks) is int and clocks > 0):
        return make(clock_count=1 if isinstance(clocks, str) else clocks)
    raise InputError(
        f"clocks={clocks!r} is not understood. Give a count, 'default', or a list of MHz."
    )


def _gpu_of(launcher: Launcher, name: str | int | None) -> Device:
    address = launcher.pci_address
    if name is None and address is None:
        raise InputError("The kernel's runtime does not say which GPU it runs on. Give device=.")
    gpu = find_gpu(address if name is None else name)
    if gpu.vendor == "replay" or not gpu.is_gpu or address not in (None, gpu.pci_address):
        raise InputError(f"The kernel does not run on {gpu.id}. Name the GPU that it runs on.")
    return gpu


def _features(
    name: str,
    source: KernelSource | None,
    grid: Dim3,
    block: Dim3,
    args: Sequence[Any],
    l2_bytes: int | None,
) -> dict[str, float]:
    cause = "its source is not available."
    if source:
        try:
            found = analyse_source(
                source.text,
                source.language,
                defines=source.defines,
                kernel=source.name,
                args=scalar_arguments(args),
                grid=grid,
                block=block,
            )
            return feature_columns(found[0], l2_bytes)
        except SynergyError as error:
            cause = str(error)
    warnings.warn(f"{name} will have no features: {cause}", SynergyWarning, stacklevel=2)
    return {}


def _measured(name: str, path: Path, default: Setting) -> MeasuredKernel:
    (kernel,) = (each for each in read_sweeps(path).kernels if each.name == name)
    rows = zip(kernel.settings, kernel.time_s.tolist(), kernel.energy_j.tolist(), strict=True)
    runs = {
        setting: TimedRun(setting, time_s, energy_j)
        for (setting, time_s, energy_j), throttled in zip(rows, kernel.throttled, strict=True)
        if setting == default or not throttled
    }
    curve = measured_curve(runs.values(), default)
    return MeasuredKernel(name, curve, runs[default].time_s, runs[default].energy_j or 0.0)
