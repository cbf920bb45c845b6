"""When some work next runs untouched, and for how long."""

import random

_WINDOW_S = 0.27
_PATIENCE_S = 0.5  # for work that has not yet finished a unit
_GAP_IN_WINDOWS = 24
_GAP_GROWTH = 0.6  # of the time since the work began or changed


class Windows:
    """Its times are the work's own. They are random, so as not to keep step with a program."""

    def __init__(self, chance: random.Random, first_s: float = 0.0) -> None:
        self._chance = chance
        self.age_s, self._due_s = 0.0, first_s
        self._untouched_s = self._measured_s = 0.0  # since the work was last under a setting

    def ran(self, seconds: float, *, untouched: bool) -> None:
        self.age_s += seconds
        self._untouched_s += seconds
        if not untouched:
            self._untouched_s = self._measured_s = 0.0

    def measured(self, seconds: float) -> None:
        """A sample was taken that lay wholly in untouched time."""
        self._measured_s += seconds

    def bring_forward(self) -> None:
        self._due_s = min(self._due_s, self.age_s)

    @property
    def is_due(self) -> bool:
        return self.age_s >= self._due_s

    @property
    def may_end(self) -> bool:
        return self.is_due and self._measured_s > 0

    def end_if_enough(
        self, share: float, unit_s: float, lag_s: float, dwell_s: float, least_gap_s: float
    ) -> bool:
        """`share` is the work's part of the device's time, and `unit_s` how long a unit takes."""
        patience_s = (_PATIENCE_S + lag_s) * share + 4 * unit_s
        if self._measured_s < _WINDOW_S * share and self._untouched_s < patience_s:
            return False
        cost_s = max((_WINDOW_S + 0.1 + lag_s) * share, dwell_s * share, 1.5 * unit_s)
        gap_s = min(_GAP_IN_WINDOWS * cost_s, 3 * cost_s + _GAP_GROWTH * self.age_s)
        self._due_s = self.age_s + max(gap_s, least_gap_s * share) * self._chance.uniform(0.6, 1.4)
        return True
