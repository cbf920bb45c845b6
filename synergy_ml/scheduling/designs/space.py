"""Each device's feasible designs, measured and interpolated."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from synergy_ml.core.curves import Floats
from synergy_ml.scheduling.designs.constraints import Constraint
from synergy_ml.scheduling.designs.interpolation import candidates, interpolate
from synergy_ml.scheduling.designs.table import DEVICE, DesignSample, Value, as_value
from synergy_ml.scheduling.idle_power import IdlePower


@dataclass(frozen=True, eq=False)
class Family:
    """Designs of one device that differ only in numbers. Arrays have an entry for each."""

    device: str
    example: Mapping[str, Value]  # one design, whose text all the others share
    columns: Mapping[str, Floats]  # of the variables that are numbers
    time_s: Floats  # for the whole job
    added_w: Floats  # above idle; NaN where unknown
    is_measured: NDArray[np.bool_]

    def values(self, index: int) -> dict[str, Value]:
        own = {name: as_value(column[index].item()) for name, column in self.columns.items()}
        return {**self.example, **own}


def node_idle_w(samples: Sequence[DesignSample], idle: IdlePower) -> float:
    """What the node burns when nothing runs. Idling that the sensors saw is the devices' own."""
    seen_w = max((each.idle_w for each in samples if not math.isnan(each.idle_w)), default=0.0)
    return max(seen_w, sum(idle.of_device_w.values())) + idle.bystanders_w


def families(
    samples: Sequence[DesignSample],
    idle: IdlePower,
    operations: float | None,
    consider: Mapping[str, Sequence[float]],
    constraints: Sequence[Constraint],
) -> list[Family]:
    groups: dict[object, list[DesignSample]] = {}
    for sample in samples:
        shape = ((k, v if isinstance(v, str) else None) for k, v in sample.values.items())
        groups.setdefault((sample.device, frozenset(shape)), []).append(sample)
    whole_w = node_idle_w(samples, idle)

    def figures(sample: DesignSample) -> tuple[float, float]:
        if not sample.feasible:
            return math.nan, math.nan
        included_w = idle.of_device_w[sample.device] if math.isnan(sample.idle_w) else sample.idle_w
        power_w = sample.energy_j / sample.time_s
        scale = operations / sample.operations if operations and sample.operations > 0 else 1.0
        return sample.time_s * scale, power_w - (whole_w if sample.whole_system else included_w)

    return [
        _family(group, np.array(list(map(figures, group))), consider, constraints)
        for group in groups.values()
    ]


def _family(
    samples: Sequence[DesignSample],
    figures: Floats,
    consider: Mapping[str, Sequence[float]],
    constraints: Sequence[Constraint],
) -> Family:
    first = samples[0]
    names = [name for name, value in first.values.items() if not isinstance(value, str)]
    points = np.array([[each.values[name] for name in names] for each in samples], dtype=float)
    if names and len(samples) > 1:
        known = set(map(tuple, points.tolist()))
        wanted = candidates(names, points, consider)
        wanted = wanted[[tuple(point) not in known for point in wanted.tolist()]]
        figures = np.vstack([figures, interpolate(points, figures, wanted)])
        points = np.vstack([points, wanted])
    columns = {name: points[:, at] for at, name in enumerate(names)}
    kept = figures[:, 0] > 0
    for constraint in constraints:
        kept &= constraint.holds({**first.values, **columns, DEVICE: first.device})
    return Family(
        first.device,
        first.values,
        {name: column[kept] for name, column in columns.items()},
        figures[kept, 0],
        figures[kept, 1],
        np.flatnonzero(kept) < len(samples),
    )
