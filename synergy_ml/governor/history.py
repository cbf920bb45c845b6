"""Which setting a device had when."""

from collections import defaultdict, deque
from statistics import median
from typing import NamedTuple

from synergy_ml.core.settings import Setting

_ASSUMED_SWITCH_S = 0.05


class Switch(NamedTuple):
    """The device took a setting, at some moment between these two."""

    start_s: float
    end_s: float
    setting: Setting | None


class SettingHistory:
    def __init__(self) -> None:
        self.count = 0
        self._switches: deque[Switch] = deque(maxlen=256)
        self.switch_s: float | None = None  # the median of the latest

    @property
    def setting(self) -> Setting | None:
        return self._switches[-1].setting if self._switches else None

    @property
    def since_s(self) -> float:
        return self._switches[-1].end_s if self._switches else -float("inf")

    @property
    def usual_switch_s(self) -> float:
        return _ASSUMED_SWITCH_S if self.switch_s is None else self.switch_s

    def add(self, switch: Switch) -> None:
        self._switches.append(switch)
        self.count += 1
        self.switch_s = median(each.end_s - each.start_s for each in list(self._switches)[-9:])

    def shares(
        self, start_s: float, end_s: float, lag_s: float = 0.0
    ) -> tuple[dict[Setting | None, float], float]:
        """Of a span, the share at each setting, and the share in which that is in doubt."""
        span_s = end_s - start_s
        if start_s >= self.since_s + lag_s or span_s <= 0:
            return {self.setting: 1.0}, 0.0
        shares: dict[Setting | None, float] = defaultdict(float)
        doubtful_s, until_s = 0.0, end_s
        for switch in reversed(self._switches):
            doubtful_s += max(min(switch.end_s + lag_s, end_s) - max(switch.start_s, start_s), 0)
            from_s = max((switch.start_s + switch.end_s) / 2, start_s)
            if from_s < until_s:
                shares[switch.setting] += (until_s - from_s) / span_s
                until_s = from_s
            if switch.start_s <= start_s:
                break
        if until_s > start_s:
            shares[None] += (until_s - start_s) / span_s
        return shares, min(doubtful_s / span_s, 1.0)
