"""Targets, and the choice of a setting on a curve."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from synergy_ml.base.errors import InputError
from synergy_ml.core.curves import Curve, Floats
from synergy_ml.core.settings import Setting

Mask = NDArray[np.bool_]

# The powers of energy and of time in what each plain target minimises.
EXPONENTS = {"MAX_PERF": (0, 1), "MIN_ENERGY": (1, 0), "MIN_EDP": (1, 1), "MIN_ED2P": (1, 2)}

_NUMBER = r"[0-9]+(?:\.[0-9]+)?|\.[0-9]+"
_ROUNDING = 1e-12


@dataclass(frozen=True)
class Target:
    kind: str  # a key of EXPONENTS, "ES" or "PL"
    percent: float = 0.0

    def __str__(self) -> str:
        return self.kind if self.kind in EXPONENTS else f"{self.kind}_{self.percent:g}"


class SettingOrder(Protocol):
    """Of the settings that values are given for, as a `ClockGrid` has it."""

    default_index: int
    nearest_default_first: NDArray[np.intp]


DEFAULT_TARGET = Target("MIN_EDP")


@dataclass(frozen=True)
class Choice:
    """The setting that meets a target, and what it does to time and energy."""

    target: str
    core_mhz: int
    mem_mhz: int
    time_ratio: float
    energy_ratio: float
    time_interval: tuple[float, float]
    energy_interval: tuple[float, float]
    power_limit_w: int = 0

    @property
    def setting(self) -> Setting:
        return Setting(self.core_mhz, self.mem_mhz, self.power_limit_w)

    def to_json(self) -> dict[str, Any]:
        return {
            "target": self.target,
            **self.setting.to_json(),
            "time_ratio": self.time_ratio,
            "energy_ratio": self.energy_ratio,
            "time_interval": list(self.time_interval),
            "energy_interval": list(self.energy_interval),
        }


def parse_target(text: str) -> Target:
    name = text.strip().upper() if isinstance(text, str) else ""
    if name in EXPONENTS:
        return Target(name)
    match = re.fullmatch(rf"(ES|PL)_({_NUMBER})", name)
    if match and float(match[2]) <= 100:
        return Target(match[1], float(match[2]))
    raise InputError(
        f"{text!r} is not a target. Use {', '.join(EXPONENTS)}, "
        "or ES_x or PL_x with x from 0 to 100."
    )


def parse_targets(texts: str | Iterable[str]) -> tuple[Target, ...]:
    """One name or several, without repeats."""
    return tuple(dict.fromkeys(map(parse_target, [texts] if isinstance(texts, str) else texts)))


def parse_slowdown(text: str) -> float:
    """Read the command line's `5%` as 0.05. A bare number could mean either, so it is refused."""
    match = re.fullmatch(rf"\s*({_NUMBER})\s*%\s*", text)
    if not match or not math.isfinite(float(match[1])):
        raise InputError(
            f"--max-slowdown {text!r} is not a percentage. Write it with its sign, such as 5%."
        )
    return float(match[1]) / 100


def check_slowdown(max_slowdown: object) -> None:
    is_number = isinstance(max_slowdown, int | float) and not isinstance(max_slowdown, bool)
    if max_slowdown is not None and not (is_number and 0 <= max_slowdown < math.inf):  # type: ignore[operator]
        raise InputError(
            f"max_slowdown={max_slowdown!r} is not a fraction of at least 0. Write 0.05 for 5%."
        )


def choose(curve: Curve, target: Target, max_slowdown: float | None = None) -> Choice:
    allowed = within_slowdown(curve, max_slowdown)
    index = pick(target, curve.grid, curve.time.expected, curve.energy.expected, allowed)
    return choice_at(curve, target, index)


def within_slowdown(curve: Curve, max_slowdown: float | None) -> Mask:
    """The settings whose whole time interval keeps the cap. The default always does."""
    if max_slowdown is None:
        return np.ones(len(curve.grid), dtype=bool)
    allowed = curve.time.high <= 1 + max_slowdown + _ROUNDING
    allowed[curve.grid.default_index] = True
    return allowed


def pick(target: Target, grid: SettingOrder, time: Floats, energy: Floats, allowed: Mask) -> int:
    """The index of the allowed setting that meets the target, or that comes nearest to it."""
    if target.kind in EXPONENTS:
        of_energy, of_time = EXPONENTS[target.kind]
        return least(energy**of_energy * time**of_time, grid, allowed)
    default, thriftiest = grid.default_index, least(energy, grid)
    share = target.percent / 100
    if target.kind == "PL":
        limit = time[default] + share * max(0.0, time[thriftiest] - time[default])
        return least(energy, grid, allowed & (time <= limit + abs(limit) * _ROUNDING))
    limit = energy[default] - share * (energy[default] - energy[thriftiest])
    saves_enough = allowed & (energy <= limit + abs(limit) * _ROUNDING)
    return least(time, grid, saves_enough) if saves_enough.any() else least(energy, grid, allowed)


def least(values: Floats, grid: SettingOrder, allowed: Mask | None = None) -> int:
    """The index of the least allowed value. A tie goes to the setting nearest the default."""
    order = grid.nearest_default_first
    ranked = (values if allowed is None else np.where(allowed, values, np.inf))[order]
    best = ranked.min()
    return int(order[np.argmax(ranked <= best + abs(best) * _ROUNDING)])


def choice_at(curve: Curve, target: Target, index: int) -> Choice:
    setting, time, energy = curve.grid.settings[index], curve.time, curve.energy
    return Choice(
        str(target),
        setting.core_mhz,
        setting.mem_mhz,
        float(time.expected[index]),
        float(energy.expected[index]),
        (float(time.low[index]), float(time.high[index])),
        (float(energy.low[index]), float(energy.high[index])),
        setting.power_limit_w,
    )
