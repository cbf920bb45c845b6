"""Whether work comes in bursts, as a server's does. Its rate would then hide a slowdown."""

from collections import deque
from statistics import median

_BURSTS_BELOW, _STEADY_ABOVE = 0.9, 0.95


class Pace:
    def __init__(self, spans: int) -> None:
        """It judges by so many spans, so that one pause does not count."""
        self.is_bursty = False
        self._shares: deque[float] = deque(maxlen=spans)

    def add(self, busy_share: float, *, is_long: bool = False) -> None:
        self._shares.append(busy_share)
        if is_long or 2 * len(self._shares) > (self._shares.maxlen or 0):
            if self.is_bursty:  # a server has busy spells too
                self.is_bursty = (
                    median(self._shares) < _STEADY_ABOVE or min(self._shares) < _BURSTS_BELOW
                )
            else:
                self.is_bursty = median(self._shares) < _BURSTS_BELOW
