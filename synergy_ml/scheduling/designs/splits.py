"""Designs for the whole node: one device, or several that share the job and end together.

Speeds add up, and so do powers above idle. The node's idle power is then added once.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from synergy_ml.core.curves import Floats
from synergy_ml.scheduling.designs.constraints import Constraint
from synergy_ml.scheduling.designs.space import Family
from synergy_ml.scheduling.designs.table import DEVICE

Indices = NDArray[np.intp]
UNUSED = -1

_MOST_ON_A_FRONT = 1000


@dataclass(frozen=True, eq=False)
class Teams:
    """Arrays have an entry for each team."""

    members: Indices  # for each family, the index of its design, or UNUSED
    jobs_per_s: Floats
    added_w: Floats

    def take(self, kept: Indices | NDArray[np.bool_]) -> "Teams":
        return Teams(self.members[kept], self.jobs_per_s[kept], self.added_w[kept])

    @property
    def sizes(self) -> Indices:
        return np.asarray((self.members != UNUSED).sum(axis=1))


def joined(parts: Sequence[Teams]) -> Teams:
    names = ("members", "jobs_per_s", "added_w")
    return Teams(*(np.concatenate([getattr(part, name) for part in parts]) for name in names))


def pareto(first: Floats, second: Floats) -> Indices:
    """Those that no other beats in both, by ascending `first`. An unknown `second` is the worst."""
    order = np.lexsort((second, first))
    best = np.minimum.accumulate(np.nan_to_num(second[order], nan=np.inf))
    return order.compress(np.append(True, best[1:] < best[:-1])[: len(order)])


def singles(families: Sequence[Family], device: str) -> Teams:
    parts = []
    for at, family in enumerate(families):
        if family.device == device:
            members = np.full((len(family.time_s), len(families)), UNUSED, dtype=np.int32)
            members[:, at] = np.arange(len(members))
            parts.append(Teams(members, 1 / family.time_s, family.added_w))  # type: ignore[arg-type]
    return joined(parts)


def splits(alone: Sequence[Teams]) -> Teams:
    """Of two devices or more. A team that is slower and hungrier than another is dropped early."""
    teams = _front(alone[0])
    for device in map(_front, alone[1:]):
        left, right = np.indices((len(teams.added_w), len(device.added_w))).reshape(2, -1)
        speed = teams.jobs_per_s[left] + device.jobs_per_s[right]
        added_w = teams.added_w[left] + device.added_w[right]
        kept = _thinned(pareto(-speed, added_w))
        members = np.maximum(teams.members[left[kept]], device.members[right[kept]])
        teams = _front(joined([teams, device, Teams(members, speed[kept], added_w[kept])]))
    return teams.take(teams.sizes > 1)


def allowed(
    teams: Teams, families: Sequence[Family], constraints: Sequence[Constraint], idle_w: float
) -> Teams:
    """Outcomes are the whole team's. Variables are each member's own."""
    power_w = teams.added_w + idle_w
    outcomes = {
        "time_s": 1 / teams.jobs_per_s,
        "power_w": power_w,
        "energy_j": power_w / teams.jobs_per_s,
    }
    kept = ~(power_w <= 0)
    for at, family in enumerate(families):
        used = np.flatnonzero(teams.members[:, at] != UNUSED)
        columns = {name: each[teams.members[used, at]] for name, each in family.columns.items()}
        columns |= {name: each[used] for name, each in outcomes.items()}
        for constraint in constraints:
            kept[used] &= constraint.holds({**family.example, **columns, DEVICE: family.device})
    return teams.take(kept)


def _front(teams: Teams) -> Teams:
    return teams.take(_thinned(pareto(-teams.jobs_per_s, teams.added_w)))


def _thinned(front: Indices) -> Indices:
    if len(front) <= _MOST_ON_A_FRONT:
        return front
    return np.asarray(front[np.linspace(0, len(front) - 1, _MOST_ON_A_FRONT).astype(int)])
