"""Devices that move together, since one slow rank slows all."""

from collections.abc import Sequence
from functools import partial

from synergy_ml.core.settings import Setting
from synergy_ml.governor.control import Control


def move_together(controls: Sequence[Control]) -> None:
    """Each takes the fastest wish among those at work. So one's window is every one's."""
    wishes: dict[Control, float] = dict.fromkeys(controls, 0.0)

    def agree(own: Control, wish: Setting | None) -> Setting | None:
        lever, is_idle = own.governor.lever, own.governor.is_idle
        wishes[own] = 0.0 if is_idle else lever.share(wish)
        fastest = max(wishes.values())
        return wish if is_idle or fastest == wishes[own] else lever.at_share(fastest)

    for control in controls:
        control.agree = partial(agree, control)
