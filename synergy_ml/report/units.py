"""Energy, money and CO2, in the units that suit their size."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from synergy_ml.core.prices import J_PER_KWH, Cost

_MOST_J = 36_000  # two minutes of a busy GPU


class EnergyUnit(NamedTuple):
    name: str
    joules: float

    def number(self, energy_j: float | None, absent: str = "unknown", digits: int = 3) -> str:
        return number(None if energy_j is None else energy_j / self.joules, absent, digits)


def energy_unit(energies_j: Iterable[float | None]) -> EnergyUnit:
    """One for a whole table."""
    most_j = max(map(abs, filter(None, energies_j)), default=0)
    if most_j < _MOST_J:
        return EnergyUnit("J", 1)
    return EnergyUnit("Wh", 3600) if most_j < J_PER_KWH else EnergyUnit("kWh", J_PER_KWH)


def number(value: float | None, absent: str = "unknown", digits: int = 3, decimals: int = 1) -> str:
    """With so many digits and decimals at least, and no exponent unless it is tiny."""
    if value is None:
        return absent
    if 0 < abs(value) < 1e-6:
        return f"{value:.2e}"
    needed = digits - 1 - math.floor(math.log10(abs(value))) if value else 0
    return f"{value:z.{max(decimals, needed)}f}"


def energy_text(energy_j: float) -> str:
    unit = energy_unit([energy_j])
    return f"{unit.number(energy_j)} {unit.name}"


def duration_text(time_s: float) -> str:
    if time_s < 600:
        return f"{time_s:.3f} s"
    return f"{time_s / 60:.1f} min" if time_s < 7200 else f"{time_s / 3600:.1f} h"


def cost_lines(cost: Cost | None, saved_j: float | None = None, each: str = "") -> Iterator[str]:
    """What the energy cost, and what was saved. `each` says of what, as in " a run"."""
    if cost and (amounts := _amounts(cost, cost.money, cost.co2_g)):
        yield f"At {rates_text(cost)} a kWh: {' and '.join(amounts)}{each}."
    if saved_j:
        verb, sign = ("Saved", 1) if saved_j > 0 else ("Lost", -1)
        amounts = _amounts(cost, cost.saved_money, cost.saved_co2_g, sign) if cost else []
        yield f"{verb} {', '.join([energy_text(abs(saved_j)), *amounts])}{each}."


def rates_text(cost: Cost) -> str:
    price, carbon = cost.price_per_kwh, cost.co2_g_per_kwh
    rates = [] if price is None else [f"{price:g} {cost.currency}".strip()]
    return " and ".join(rates + ([] if carbon is None else [f"{carbon:g} g of CO2"]))


def _amounts(cost: Cost, money: float | None, co2_g: float | None, sign: int = 1) -> list[str]:
    amounts = []
    if money is not None:
        amounts.append(f"{number(sign * money, decimals=2)} {cost.currency or 'in money'}")
    if co2_g is not None:
        grams = sign * co2_g
        mass = f"{number(grams)} g" if grams < 1000 else f"{number(grams / 1000)} kg"
        amounts.append(f"{mass} of CO2")
    return amounts
