"""The prior: a fixed population of possible kernels, around the training kernels and beyond."""

import math
from dataclasses import replace

import numpy as np

from synergy_ml.core.curves import Floats
from synergy_ml.modeling.physics import Clocks, DevicePower, Kernels, TimeShape, as_float32
from synergy_ml.modeling.power_cap import held_clocks

_NEAR = 900
_FAR = 700
# Sites and makers change a board's power limit, so some of the kernels meet another.
_LIMIT_FACTORS = (1.0, 1.0, 1.0, 1.0, 1.0, 1.25, 2.0)
_DEVICES = 11


def population(trained: Kernels, clocks: Clocks, dram_w: float) -> Kernels:
    """`dram_w` is the power that DRAM adds at its peak bandwidth."""
    near, far = _near(trained, dram_w), _far(trained, clocks, dram_w)
    # Even many microbenchmarks leave out much of what real programs do.
    far_share = 0.25 + 2 / (4 + 1 / np.sum(trained.weight**2))
    return Kernels(
        TimeShape(*map(np.concatenate, zip(near.timing, far.timing, strict=True))),
        np.concatenate([near.core_w, far.core_w]),
        np.concatenate([near.memory_w, far.memory_w]),
        np.concatenate([near.dram_active, far.dram_active]),
        np.concatenate([near.loadings, far.loadings]),
        np.concatenate([near.weight * (1 - far_share), far.weight * far_share]),
    )


def time_and_power(
    kernels: Kernels,
    power: DevicePower,
    power_doubt: float,
    clocks: Clocks,
    limit_w: Floats,
    limit_is_set: np.typing.NDArray[np.bool_],
) -> tuple[Floats, Floats]:
    """Kernels by settings. Where the device is in doubt, its kernels run on differing ones."""
    clocks = Clocks(*map(as_float32, clocks))
    time, power_w = as_float32(np.zeros((2, len(kernels), len(limit_w))))
    limit_w = limit_w * np.where(limit_is_set, 1, np.resize(_LIMIT_FACTORS, len(kernels))[:, None])
    devices = _possible_devices(power, power_doubt)
    for first, device in enumerate(devices):
        rows = np.arange(first, len(kernels), len(devices))
        some = kernels.take(rows)
        held = held_clocks(device, some, clocks, limit_w[rows])
        time[rows] = TimeShape(*map(as_float32, some.timing)).time_ratio(held)
        power_w[rows] = device.power_w(
            held, time[rows], as_float32(some.core_w), as_float32(some.memory_w)
        )
    return time, power_w


def _possible_devices(power: DevicePower, doubt: float) -> list[DevicePower]:
    """`doubt` is the knee's scatter. The rise in voltage and the static power are less sure yet."""
    errors = doubt * _logistic(even_points(_DEVICES if doubt else 1, 3))
    return [
        replace(
            power,
            knee=power.knee + knee,
            voltage_slope=power.voltage_slope * math.exp(6 * rise),
            voltage_bend=power.voltage_bend * math.exp(6 * rise),
            static_w=power.static_w * math.exp(4 * static),
        )
        for knee, rise, static in (errors - errors.mean(axis=1, keepdims=True)).T.tolist()
    ]


def even_points(count: int, dimensions: int) -> Floats:
    """Points that fill the unit cube evenly (a Kronecker sequence), the same in every release."""
    steps = np.sqrt([2, 3, 5, 7, 11, 13, 17, 19])[:dimensions, None]
    return np.asarray((0.5 + steps * np.arange(1, count + 1)) % 1)


def _logistic(uniform: Floats) -> Floats:
    """Logistic, with a variance near 1."""
    return np.asarray(0.55 * np.log((uniform + 0.005) / (1.005 - uniform)))


def _draw(weight: Floats, positions: Floats) -> np.typing.NDArray[np.intp]:
    return np.minimum(np.searchsorted(np.cumsum(weight), positions), len(weight) - 1)


def _near(trained: Kernels, dram_w: float) -> Kernels:
    parent = _draw(trained.weight, (np.arange(_NEAR) + 0.5) / _NEAR)
    # The fewer the training kernels, the more room each must stand for.
    jitter = _logistic(even_points(_NEAR, 5)) * (50 * np.sum(trained.weight**2)) ** 0.25
    before = TimeShape(*(values[parent] for values in trained.timing))
    timing = TimeShape(
        before.balance * np.exp(0.15 * jitter[0]),
        np.clip(before.overlap * np.exp(0.25 * jitter[1]), 1, 20),
        np.clip(before.fixed * np.exp(0.3 * jitter[2]), 0, 0.9),
    )
    more_dram = timing.dram_active() - before.dram_active()
    return Kernels(
        timing,
        trained.core_w[parent] * np.exp(0.2 * jitter[3]),
        np.maximum(trained.memory_w[parent] * np.exp(0.2 * jitter[4]) + dram_w * more_dram, 0),
        np.clip(trained.dram_active[parent] + more_dram, 0, 1),
        trained.loadings[parent],
        np.full(_NEAR, 1 / _NEAR),
    )


def _far(trained: Kernels, clocks: Clocks, dram_w: float) -> Kernels:
    place = even_points(_FAR, 7)
    # Balances from 0.15 to 2.7: past that, the caches' clock limits even a pure copy.
    timing = TimeShape(
        0.15 * 18 ** place[0], 12 ** place[1], 0.9 * np.maximum(1 - place[2] / 0.35, 0) ** 2
    )
    # Caches and latency also make a kernel wait, with DRAM far from its peak.
    dram_active = timing.dram_active() * np.minimum(1.8 * place[3], 1.05)
    parent = _draw(trained.weight, place[4])
    own_w = (trained.core_w + trained.memory_w)[parent] * np.exp(0.4 * _logistic(place[5]))
    memory_w = dram_w * dram_active * np.exp(0.3 * _logistic(place[6]))
    core_w = np.maximum(own_w - memory_w, 0.25 * own_w)
    # Such a kernel departs from the physics as training kernels with a like time curve do.
    ours, theirs = np.log(timing.time_ratio(clocks)), np.log(trained.timing.time_ratio(clocks))
    squares = (ours**2).sum(axis=1)[:, None] + (theirs**2).sum(axis=1) - 2 * ours @ theirs.T
    likeness = trained.weight * np.exp(-squares / len(clocks.core) / (2 * 0.05**2))
    loadings = likeness @ trained.loadings / (likeness.sum(axis=1, keepdims=True) + 0.01)
    return Kernels(timing, core_w, memory_w, dram_active, loadings, np.full(_FAR, 1 / _FAR))
