"""The cap as an account: measured work earns `max_slowdown` of its time, and lost time is paid."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from synergy_ml.core.curves import Floats
from synergy_ml.core.targets import Mask

_CREDIT_LASTS_S = 60.0
_SPENT_OVER_S = 5.0
_RESERVE = 1.5
_MARGIN = 0.15  # of the cap


class Claim(NamedTuple):
    """One kind of work's part in the time ahead. Losses are shares of the time, by setting."""

    share: float
    earns: bool
    expected_loss: Floats
    worst_loss: Floats
    exposure_s: float  # how long it could run at its worst before that is noticed
    stall_s: float  # for which the device stands still in a switch


class Account:
    def __init__(self, max_slowdown: float) -> None:
        self.max_slowdown = max_slowdown
        self.balance_s = 0.0

    def book(self, untouched_s: float, lost_s: float, *, earns: bool) -> None:
        """Work that earns no credit can still pay off a debt."""
        most_s = self.max_slowdown * _CREDIT_LASTS_S if earns else max(self.balance_s, 0.0)
        self.balance_s = min(self.balance_s + self.max_slowdown * untouched_s - lost_s, most_s)

    def risk_s(self, claims: Sequence[Claim]) -> Floats:
        """By setting, the credit that a change of work could cost before it is noticed."""
        rate = sum(self._net(claim, claim.worst_loss) for claim in claims)
        exposure_s, stall_s = np.max(
            [(claim.exposure_s, claim.stall_s) for claim in claims], axis=0
        )
        return np.asarray(np.maximum(rate, 0) * exposure_s + 2 * stall_s)

    def allows(self, claims: Sequence[Claim], present: int | None) -> Mask:
        """The settings whose risk is covered, and that spend the rest of the credit slowly.

        One that overspends is taken up only with a margin, so that it is not left at once.
        """
        risk_s = self.risk_s(claims)
        rate = sum(self._net(claim, claim.expected_loss) for claim in claims)
        spare = (self.balance_s - _RESERVE * risk_s) / _SPENT_OVER_S
        margin = _MARGIN * self.max_slowdown * (np.arange(len(risk_s)) != present)
        affordable = rate <= np.minimum(spare, np.maximum(spare - margin, 0)) + 1e-9
        return np.asarray(affordable & (risk_s <= max(self.balance_s, 0.0) + 1e-9))

    def _net(self, claim: Claim, loss: Floats) -> Floats:
        return claim.share * (loss - self.max_slowdown * (1 - loss) * claim.earns)
