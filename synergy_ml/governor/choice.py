"""The setting that suits a mix of work best, among those that its accounts allow."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from synergy_ml.core.curves import Floats
from synergy_ml.core.targets import EXPONENTS, Mask
from synergy_ml.governor.account import Account, Claim
from synergy_ml.governor.costs import plan_costs, target_costs
from synergy_ml.governor.learner import Learner
from synergy_ml.governor.priors import generic_power, never_faster
from synergy_ml.governor.response import KNOTS

_CURIOSITY = 0.9  # standard deviations by which an unknown setting is taken to be better
_LEAST_DROP = 0.004


class SettingEffects(NamedTuple):
    """What each of a lever's settings would do to one kind of work, as far as is known."""

    usable: Mask
    cost: Floats
    expected_loss: Floats  # of time, as a share of it
    worst_loss: Floats

    @classmethod
    def of(cls, learner: Learner) -> "SettingEffects":
        work, time, power = learner.work, learner.time.response, learner.power.response
        untouched, (drops, worst_drops) = learner.untouched, learner.drops

        def at(values: Floats) -> Floats:
            return np.interp(drops, KNOTS, values)

        measured, less_power = at(time.curve), at(power.curve)
        if learner.power_w:  # above the mean a limit shows little, yet below it power must fall
            less_power = np.minimum(less_power, np.log(learner.lever.most_w / learner.power_w))
        slowdown = never_faster(measured, drops)
        if not (time.samples or work.has_source):  # it is taken to be wholly bound by the clock
            slowdown, less_power = drops, generic_power(drops, drops)
        if work.planned and learner.lever.name == "clock":
            cost = plan_costs(work.planned, untouched.core_mhz, drops, insistence=1.0)
        elif work.target:
            powers = sum(EXPONENTS.get(work.target.kind, ()))  # of time, in what is minimised
            explores = learner.is_measured and bool(powers)
            hope = _CURIOSITY * explores * at(np.hypot(powers * time.doubt, power.doubt))
            energy = np.exp(slowdown + less_power - hope)
            cost = target_costs(work.target, np.exp(slowdown), energy)
        else:  # it may be the host's, so it pulls a mix up only as far as it is seen to slow
            cost = np.expm1(np.maximum(measured - 2 * at(time.doubt), 0))
        usable = (drops >= _LEAST_DROP) & (drops <= KNOTS[-1])
        usable &= learner.lever.core_mhz < learner.epoch.ceiling_mhz
        expected = np.maximum(measured, 0) if learner.is_measured else worst_drops
        return cls(usable, cost, -np.expm1(-expected), -np.expm1(-worst_drops))


class MixPart(NamedTuple):
    share: float
    options: SettingEffects


class Outlook:
    """Arrays follow the lever's settings, so place 0 is untouched."""

    def __init__(self, mix: Mapping[Learner, MixPart]) -> None:
        shares = np.array([part.share for part in mix.values()])
        # A share of a hungry kernel's energy is more energy.
        powers_w = np.array([learner.power_w or np.nan for learner in mix])
        weights = shares if np.isnan(powers_w).any() else shares * powers_w / (shares @ powers_w)
        self.cost: Floats = weights @ np.array([part.options.cost for part in mix.values()])
        self._usable = np.zeros(len(self.cost), dtype=bool)
        self._claims: dict[Account, list[Claim]] = defaultdict(list)
        for learner, (share, own) in mix.items():
            self._usable |= own.usable & bool(learner.work.target)
            if learner.account:
                earns, losses = bool(learner.work.cap), (own.expected_loss, own.worst_loss)
                self._claims[learner.account].append(
                    Claim(share, earns, *losses, learner.exposure_s, learner.stall_s)
                )

    def allowed(self, present: int | None) -> Mask:
        allowed = self._usable.copy()
        for account, claims in self._claims.items():
            allowed &= account.allows(claims, present)
        allowed[0] = True
        return allowed

    def covers(self, place: int, reserve: float = 1.0) -> bool:
        """Whether the accounts could pay for a short try of it, so many times over."""
        return bool(self._usable[place]) and all(
            reserve * account.risk_s(claims)[place] <= account.balance_s
            for account, claims in self._claims.items()
        )

    def best(self, allowed: Mask) -> int:
        return int(np.argmin(np.where(allowed, self.cost, np.inf)))
