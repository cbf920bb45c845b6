"""The kernels of a sweep, ready to launch, with their features."""

import hashlib
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from synergy_ml.analysis.extract import analyse_source
from synergy_ml.base.errors import SynergyError, SynergyWarning
from synergy_ml.base.progress import Progress
from synergy_ml.core.features import KernelFeatures
from synergy_ml.launch.interface import KernelError
from synergy_ml.launch.launchers import Workbench
from synergy_ml.sweep.checked_suite import CheckedSuite
from synergy_ml.sweep.layouts import BLOCK, Layout, Sizes, layout_of
from synergy_ml.sweep.point import Start
from synergy_ml.sweep.suite import Benchmark, source_of

# Beside what a benchmark is for, a thread finds its place, and loads and stores a few values.
_OVERHEAD_INSTRUCTIONS = 80
_MIX_TOLERANCE = 0.1


@dataclass(frozen=True)
class Workload:
    name: str
    start: Start
    columns: Mapping[str, str | float] = field(default_factory=dict)  # the same in all its rows


def work_digest(*parts: object) -> str:
    """Tells whether two rows did the same work. No spreadsheet takes it for a number."""
    return "w" + hashlib.sha256(repr(parts).encode()).hexdigest()[:10]


def feature_columns(features: KernelFeatures, l2_bytes: int | None) -> dict[str, float]:
    traffic = features.traffic
    columns = {
        **features.per_thread,
        "sector_bytes": traffic.sector_bytes,
        "footprint_bytes": traffic.footprint_bytes,
    }
    if l2_bytes:
        columns["dram_bytes"] = traffic.dram_bytes(l2_bytes)
    if features.grid and features.threads:
        blocks_x, blocks_y, blocks_z = features.grid
        columns |= {"threads": features.threads, "blocks": blocks_x * blocks_y * blocks_z}
    return {name: float(f"{value:.10g}") for name, value in columns.items()}


def analyse_benchmark(benchmark: Benchmark, layout: Layout, language: str) -> KernelFeatures:
    (features,) = analyse_source(
        source_of(benchmark.program),
        language,
        args=dict(enumerate(layout.scalars.values(), 2)),
        grid=layout.grid,
        block=(BLOCK, 1, 1),
    )
    return features


def mix_mismatches(layout: Layout, features: KernelFeatures) -> list[str]:
    """Where the compiled kernel does not execute what the benchmark is meant to."""
    return [
        f"{features.per_thread[name]:g} {name}, not {wanted:g}"
        for name, wanted in layout.mix.items()
        if not wanted * (1 - _MIX_TOLERANCE)
        <= features.per_thread[name]
        <= wanted * (1 + _MIX_TOLERANCE) + _OVERHEAD_INSTRUCTIONS
    ]


class SuiteWorkloads:
    """The benchmarks that this device can run, at its sizes."""

    def __init__(self, bench: Workbench, benchmarks: Sequence[Benchmark]) -> None:
        self._bench = bench
        self.hardware = bench.hardware()
        can_run = self.hardware.capabilities.issuperset
        self._benchmarks = {each.name: each for each in benchmarks if can_run(each.program.needs)}
        self.unsupported = [each.name for each in benchmarks if each.name not in self._benchmarks]
        sizes = Sizes.of(self.hardware)
        self._layouts = {name: layout_of(each, sizes) for name, each in self._benchmarks.items()}
        self.work = {
            name: work_digest(bench.language, each.program, layout.grid, layout.scalars)
            for name, each in self._benchmarks.items()
            for layout in [self._layouts[name]]
        }

    def prepare(self, names: Sequence[str], progress: Progress) -> list[Workload]:
        """Compiles, checks and analyses. A kernel that fails is reported and left out."""
        suite = CheckedSuite(self._bench)
        ready = []
        for done, name in enumerate(names):
            progress("Checking kernels", done, len(names))
            try:
                suite.prepare(self._benchmarks[name].program, self._layouts[name])
                ready.append(name)
            except KernelError as error:
                warn_skipped(name, error)
        features = self._features(ready, progress)
        return [
            Workload(
                name,
                partial(suite.start, self._benchmarks[name].program, self._layouts[name]),
                {"group": self._benchmarks[name].group, "work": self.work[name], **features[name]},
            )
            for name in ready
        ]

    def _features(self, names: Sequence[str], progress: Progress) -> dict[str, dict[str, float]]:
        from joblib import Parallel, delayed

        # Kernels that share a program wait until the first of them has filled the cache.
        firsts = list({self._benchmarks[name].program: name for name in names}.values())
        outcomes: dict[str, KernelFeatures | SynergyError] = {}
        with Parallel(n_jobs=-1, backend="threading", return_as="generator") as pool:
            for batch in (firsts, [name for name in names if name not in firsts]):
                for name, outcome in zip(
                    batch, pool(map(delayed(self._analyse), batch)), strict=True
                ):
                    outcomes[name] = outcome
                    progress("Counting instructions", len(outcomes), len(names))
        columns: dict[str, dict[str, float]] = {name: {} for name in names}
        failures = {}
        for name, outcome in outcomes.items():
            if isinstance(outcome, SynergyError):
                failures[name] = outcome
                continue
            columns[name] = feature_columns(outcome, self.hardware.l2_bytes)
            if mismatches := mix_mismatches(self._layouts[name], outcome):
                _warn(f"The compiler changed {name}: a thread runs {'; '.join(mismatches)}.")
        if failures:
            name, error = next(iter(failures.items()))
            _warn(f"{len(failures)} kernel(s) will have no features. For {name}: {error}")
        return columns

    def _analyse(self, name: str) -> KernelFeatures | SynergyError:
        try:
            benchmark, layout = self._benchmarks[name], self._layouts[name]
            return analyse_benchmark(benchmark, layout, self._bench.language)
        except SynergyError as error:
            return error


def warn_skipped(name: str, error: KernelError) -> None:
    _warn(f"{name} is skipped: {str(error)[:600].rstrip()}")


def _warn(message: str) -> None:
    warnings.warn(message, SynergyWarning, stacklevel=2)
