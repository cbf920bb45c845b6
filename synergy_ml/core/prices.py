"""What energy costs in money and in CO2, at the rates that the user gives."""

import os
import re
from dataclasses import asdict, dataclass
from typing import Any

from synergy_ml.base.errors import InputError

J_PER_KWH = 3.6e6
PRICE_VARIABLE, CARBON_VARIABLE = "SYNERGY_PRICE", "SYNERGY_CARBON"

Rate = str | float | None

_NUMBER = r"(?P<number>(?:[0-9]{1,9}(?:\.[0-9]*)?|\.[0-9]+)(?:e-[0-9]+)?)"
_CURRENCY = r"(?:[^\W\d_]|[$¢£¥\u20a0-\u20bf]){,8}"
_PRICE = rf"(?P<before>{_CURRENCY})\s*{_NUMBER}\s*(?P<after>{_CURRENCY})(?:\s*/\s*kWh)?"
_CARBON = rf"{_NUMBER}\s*(?:g\s*(?:CO[2₂](?:e|eq)?)?(?:\s*/\s*kWh)?)?"
_LEAST_G_PER_KWH = 2  # below any grid's, and above any figure in kilograms


@dataclass(frozen=True, kw_only=True)
class Prices:
    price_per_kwh: float | None = None
    currency: str = ""
    co2_g_per_kwh: float | None = None

    def cost(self, energy_j: float | None, saved_j: float | None = None) -> "Cost | None":
        """None unless a rate was given."""
        if self.price_per_kwh is None and self.co2_g_per_kwh is None:
            return None
        return Cost(
            price_per_kwh=self.price_per_kwh,
            currency=self.currency,
            co2_g_per_kwh=self.co2_g_per_kwh,
            money=_at(self.price_per_kwh, energy_j),
            co2_g=_at(self.co2_g_per_kwh, energy_j),
            saved_money=_at(self.price_per_kwh, saved_j),
            saved_co2_g=_at(self.co2_g_per_kwh, saved_j),
        )

    def entry(self, energy_j: float | None, saved_j: float | None = None) -> dict[str, Any]:
        """To be added to a JSON document."""
        cost = self.cost(energy_j, saved_j)
        return {"cost": asdict(cost)} if cost else {}

    @property
    def environment(self) -> dict[str, str]:
        """Hands them on to a command."""
        price, carbon = self.price_per_kwh, self.co2_g_per_kwh
        return {
            **({} if price is None else {PRICE_VARIABLE: f"{price} {self.currency}"}),
            **({} if carbon is None else {CARBON_VARIABLE: str(carbon)}),
        }


@dataclass(frozen=True, kw_only=True)
class Cost(Prices):
    """A figure is None where its rate or its energy is unknown."""

    money: float | None
    co2_g: float | None
    saved_money: float | None
    saved_co2_g: float | None


NO_PRICES = Prices()


def parse_prices(price: Rate = None, carbon: Rate = None) -> Prices:
    """Each is for one kWh. What is not given comes from the environment."""
    example = "Write the price of one kWh, as in 0.25 or '0.25 EUR'."
    money = _matched("price", price, PRICE_VARIABLE, _PRICE, example)
    if money and money["before"] and money["after"]:
        raise InputError(f"The price {money[0]!r} has two units. {example}")
    example = "Write the grams of CO2 for one kWh, as in 380."
    grams = _matched("carbon intensity", carbon, CARBON_VARIABLE, _CARBON, example)
    if grams and 0 < float(grams["number"]) < _LEAST_G_PER_KWH:
        raise InputError(f"The carbon intensity {grams[0]!r} looks like kilograms. {example}")
    return Prices(
        price_per_kwh=float(money["number"]) if money else None,
        currency=money["before"] or money["after"] if money else "",
        co2_g_per_kwh=float(grams["number"]) if grams else None,
    )


def _matched(
    what: str, given: Rate, variable: str, pattern: str, example: str
) -> re.Match[str] | None:
    text = (os.environ.get(variable, "") if given is None else str(given)).strip()
    match = re.fullmatch(pattern, text, re.IGNORECASE)
    if not match and (text or given is not None):
        origin = f" in {variable}" if given is None else ""
        raise InputError(f"{text!r}{origin} is not a {what}. {example}")
    return match


def _at(per_kwh: float | None, energy_j: float | None) -> float | None:
    return None if per_kwh is None or energy_j is None else per_kwh * energy_j / J_PER_KWH
