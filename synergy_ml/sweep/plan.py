"""Which settings a sweep visits, in what order, and with which kernels."""

import random
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from synergy_ml.core.settings import Setting
from synergy_ml.keeper.clock_table import ClockTable

DEFAULT_CLOCK_COUNT = 12

# Below a third of the highest clock, static power makes every kernel cost more energy.
_LOWEST_CORE_SHARE = 1 / 3
_LOWEST_MEMORY_SHARE = 1 / 5  # slower memory clocks are idle states
_DRIFT_KERNELS = 6
_VISITS_BETWEEN_DRIFT_CHECKS = 4


@dataclass(frozen=True)
class Visit:
    setting: Setting
    kernels: tuple[str, ...]


def choose_settings(clocks: ClockTable, count: int) -> list[Setting]:
    """`count` settings, the default among them. A third go to other memory clocks, if any."""
    if count >= len(clocks.settings):
        return sorted({*clocks.settings, clocks.default})
    default = clocks.default
    memories = [
        mhz
        for mhz in clocks.memory_clocks_mhz
        if mhz != default.mem_mhz and mhz >= _LOWEST_MEMORY_SHARE * default.mem_mhz
    ]
    chosen = []
    # Two core clocks at a memory clock are the least that tell its effect from theirs.
    if used := min(len(memories), count // 3 // 2):
        for mem_mhz in _evenly(memories, used):
            cores = _useful_cores(clocks, mem_mhz, count // 3 // used)
            chosen += [
                replace(default, core_mhz=mhz, mem_mhz=mem_mhz)
                for mhz in _evenly(cores, count // 3 // used)
            ]
    wanted = count - len(chosen)
    cores = _evenly(_useful_cores(clocks, default.mem_mhz, wanted), wanted)
    cores.remove(min(cores, key=lambda mhz: abs(mhz - default.core_mhz)))
    chosen += [default, *(replace(default, core_mhz=mhz) for mhz in cores)]
    while len(chosen) < count:
        chosen.append(_most_distant(set(clocks.settings) - set(chosen), chosen))
    return sorted(chosen)


def choose_limits(limited: Sequence[Setting], count: int) -> list[Setting]:
    """Evenly from the least of these up to the limit that was found, which is not among them."""
    count = min(count, len(limited))
    return [limited[place * len(limited) // count] for place in range(count)]


def substitute(clocks: ClockTable, taken: Sequence[Setting]) -> Setting | None:
    """The core clock in the widest gap, for when another memory clock cannot be set."""
    mem_mhz = clocks.default.mem_mhz
    free = {Setting(mhz, mem_mhz) for mhz in _useful_cores(clocks, mem_mhz, 1)} - set(taken)
    return _most_distant(free, taken) if free else None


def plan_visits(
    settings: Iterable[Setting], default: Setting, kernels: Sequence[str], *, watch_drift: bool
) -> list[Visit]:
    """The same for the same arguments, so that a sweep can resume.

    The order is shuffled, so that heating does not pass for an effect of the clock. All ratios
    hang on the default, so it goes in the middle, where the device is as warm as on average.
    """
    order = sorted(set(settings) - {default})
    random.Random(0).shuffle(order)
    order.insert(len(order) // 2, default)
    drift_check = Visit(default, tuple(kernels[:: -(-len(kernels) // _DRIFT_KERNELS) or 1]))
    watch_drift &= len(order) > 1
    visits = []
    for place, setting in enumerate(order):
        if watch_drift and place % _VISITS_BETWEEN_DRIFT_CHECKS == 0:
            visits.append(drift_check)
        visits.append(Visit(setting, tuple(kernels)))
    return [*visits, drift_check] if watch_drift else visits


def still_to_do(visits: Iterable[Visit], recorded: Counter[tuple[str, Setting]]) -> list[Visit]:
    """Each recorded row stands for one measurement of the plan."""
    left = Counter(recorded)

    def is_missing(name: str, setting: Setting) -> bool:
        left[name, setting] -= 1
        return left[name, setting] < 0

    return narrowed(visits, is_missing)


def locking_first(visits: Sequence[Visit], default: Setting) -> list[Visit]:
    """The same visits, but beginning with the first that leaves the memory clock alone."""
    for place, visit in enumerate(visits):
        if visit.setting != default and visit.setting.mem_mhz == default.mem_mhz:
            return [visit, *visits[:place], *visits[place + 1 :]]
    return list(visits)


def narrowed(visits: Iterable[Visit], keep: Callable[[str, Setting], bool]) -> list[Visit]:
    kept = (
        Visit(visit.setting, tuple(name for name in visit.kernels if keep(name, visit.setting)))
        for visit in visits
    )
    return [visit for visit in kept if visit.kernels]


def _useful_cores(clocks: ClockTable, mem_mhz: int, at_least: int) -> list[int]:
    cores = clocks.core_clocks_mhz(mem_mhz)
    useful = [mhz for mhz in cores if mhz >= _LOWEST_CORE_SHARE * cores[-1]]
    return cores[-max(len(useful), at_least) :]


def _evenly(clocks_mhz: Sequence[int], count: int) -> list[int]:
    """Evenly through the list, from its highest to its lowest."""
    places = np.linspace(len(clocks_mhz) - 1, 0, min(count, len(clocks_mhz)))
    return [clocks_mhz[round(place)] for place in places]


def _most_distant(candidates: Iterable[Setting], taken: Sequence[Setting]) -> Setting:
    def distance_mhz(setting: Setting) -> int:
        return min(
            abs(setting.core_mhz - other.core_mhz) + abs(setting.mem_mhz - other.mem_mhz)
            for other in taken
        )

    return max(sorted(candidates), key=distance_mhz)
