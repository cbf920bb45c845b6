"""One launch, ready to run on the devices in any way and any number of times."""

import time
import warnings
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass

from synergy_ml.base.errors import InputError, SynergyError, SynergyWarning
from synergy_ml.launch.interface import DeviceFailedError, KernelError
from synergy_ml.scheduling.node import DeviceWork, Span
from synergy_ml.scheduling.ranges.balancing import Balancer
from synergy_ml.scheduling.ranges.dispatch import dispatch
from synergy_ml.scheduling.ranges.layout import RowLayout
from synergy_ml.scheduling.ranges.opencl import Compiler, Share

_PROBE_S = 0.05


@dataclass(frozen=True)
class Round:
    span: Span
    worked: dict[str, DeviceWork]
    balancer: Balancer
    shares: Mapping[str, Share]  # a device that failed still holds the results that it returned


class SplitLaunch:
    def __init__(
        self,
        layout: RowLayout,
        compilers: Mapping[str, Compiler],
        threads: Mapping[str, Executor],
        gpus: Collection[str],
    ) -> None:
        self.layout, self.gpus, self._threads = layout, gpus, threads
        self.shares: dict[str, Share] = {}
        self.failures: dict[str, str] = {}
        self._settle()
        for name, compiler in compilers.items():
            try:
                self.shares[name] = Share(compiler, layout)
            except (KernelError, DeviceFailedError) as error:
                self.failures[name] = str(error)
        self._drop(self.failures)

    def measure_speeds(self) -> dict[str, float]:
        """Slabs a second, with their transfers. All devices work at once, as they will in a run."""
        probes = {name: self._threads[name].submit(self._probe, name) for name in self.shares}
        errors = {name: probe.exception() for name, probe in probes.items()}
        self._drop({name: str(error) for name, error in errors.items() if error})
        return {name: probes[name].result() for name in self.shares}

    def run(self, method: str, speeds: Mapping[str, float], packages: int | None) -> Round:
        """On the devices that have a speed. The user's arrays stay as they are."""
        working = {name: speed for name, speed in speeds.items() if name in self.shares}
        if not working:
            raise self._all_failed()
        self._settle()
        for share in self.shares.values():
            share.reset()
        least = {name: each.least_slabs for name, each in self.shares.items() if each.is_gpu}
        balancer = Balancer(
            method, self.layout.slabs, working, gpus=self.gpus, packages=packages, least=least
        )
        shares = dict(self.shares)

        def run_package(name: str, package: range, stop: Callable[[], bool] | None) -> None:
            shares[name].run(package, stop)

        start_s = time.monotonic()
        worked = dispatch(balancer, self._threads, run_package)
        span = start_s, time.monotonic()
        self._drop({name: each.failure for name, each in worked.items() if each.failure})
        for name, cause in self.failures.items():
            worked.setdefault(name, DeviceWork()).failure = cause
        return Round(span, worked, balancer, shares)

    def check(self, last: Round) -> None:
        """Refuse a kernel that wrote outside its work-groups' rows: they would not be gathered."""
        owners = self.shares.keys() & last.balancer.stored.values()
        for check in [self._threads[name].submit(self.shares[name].stray_write) for name in owners]:
            if (place := check.result()) is not None:
                raise InputError(
                    f"The kernel writes to argument {place} outside the "
                    f"{self.layout.rows_per_slab[place]} row(s) that a work-group owns along axis "
                    f"{self.layout.axis}, so no array was changed. Correct outputs= or axis=. "
                    "Scattered and atomic writes cannot be split."
                )

    def gather(self, last: Round) -> None:
        for package, name in last.balancer.stored.items():
            for place, result in last.shares[name].results.items():
                rows = self.layout.rows(place, package)
                self.layout.args[place][rows] = result[rows]

    def _settle(self) -> None:
        """Wait for a robbed device's last piece."""
        for thread in self._threads.values():
            thread.submit(int).result()

    def _probe(self, name: str) -> float:
        """Ever larger packages from the middle of the range, until one is long enough to time."""
        share, slabs = self.shares[name], self.layout.slabs
        # Drivers finish compiling at the first launch, once with an offset and once without.
        for first in {0, slabs - 1}:
            share.run(range(first, first + 1))

        def seconds(size: int) -> float:
            share.load()  # a kernel that works in place must not see its own results
            first = (slabs - size) // 2
            start_s = time.monotonic()
            share.run(range(first, first + size))
            return time.monotonic() - start_s

        size = min(share.least_slabs, slabs)
        while True:
            taken_s = seconds(size)
            if size == slabs or taken_s >= _PROBE_S:
                taken_s = min(taken_s, seconds(size))  # the first may have compiled or paged in
            if size == slabs or taken_s >= _PROBE_S / 2:
                return size / taken_s
            size = min(size * min(int(_PROBE_S / taken_s), 16), slabs)

    def _drop(self, failures: Mapping[str, str]) -> None:
        self.failures.update(failures)
        for name in failures:
            self.shares.pop(name, None)
        if not self.shares:
            raise self._all_failed()
        for name, cause in failures.items():
            message = f"{name} failed, and its work goes to the other devices: {cause}"
            warnings.warn(message, SynergyWarning, stacklevel=4)

    def _all_failed(self) -> SynergyError:
        causes = {cause: name for name, cause in self.failures.items()}
        return SynergyError(
            "No device can run the kernel. "
            + " ".join(f"On {name}: {cause}" for cause, name in causes.items())
        )
