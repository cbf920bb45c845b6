"""What every model offers, whatever its method."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from synergy_ml.base.files import JsonFormat, StrPath
from synergy_ml.core.curves import ClockGrid, Curve, Measurement
from synergy_ml.core.documents import grid_json, setting_json
from synergy_ml.core.features import KernelFeatures
from synergy_ml.core.settings import Setting
from synergy_ml.core.targets import Choice, Target, choose
from synergy_ml.modeling.card import ModelCard
from synergy_ml.modeling.scoring import PLAIN_TARGETS, FixedClocks
from synergy_ml.tables.sweeps import OWN_EXTRACTOR

MODEL_FORMAT = JsonFormat(
    "model", 1, "Copy it again, or make it again with `synergy-ml train`.", limit_mib=256
)

_TYPICAL_L2_BYTES = 6 * 2**20
_SAME_CLOCK = 0.01  # drivers and tables round a clock differently


@dataclass(frozen=True)
class Description:
    """A kernel's static features, under the names of a sweep table's columns."""

    values: Mapping[str, float]
    extractor: str | None
    guessed: bool = False  # the counts rest on assumed trip counts


@dataclass(frozen=True)
class Estimate:
    curve: Curve
    reason: str  # in plain words, such as "memory-bound"
    warnings: tuple[str, ...] = ()

    def choose(self, target: Target, max_slowdown: float | None = None) -> Choice:
        return choose(self.curve, target, max_slowdown)


@dataclass(frozen=True, eq=False, repr=False)
class Model(ABC):
    """Predicts curves for one kind of device. Get one from `load_model` or `train`."""

    card: ModelCard
    swept: ClockGrid  # the usable settings of the training data
    avoided: tuple[Setting, ...]  # settings at which that data was unusable
    fixed_clocks: FixedClocks
    grid: ClockGrid  # the settings of its curves: the device's where known, else `swept`

    def __repr__(self) -> str:
        return f"<Model {self.name!r}: method {self.card.method}, {len(self.grid)} settings>"

    @property
    def name(self) -> str:
        return self.card.name

    def save(self, path: StrPath) -> None:
        """Write the model as a file that holds data only."""
        body = {
            "card": self.card.to_json(),
            "clocks": grid_json(self.swept),
            "avoided": list(map(setting_json, self.avoided)),
            "fixed_clocks": self.fixed_clocks.to_json(),
            "parameters": self.parameters_json(),
        }
        if self.grid is not self.swept:
            body["device_clocks"] = grid_json(self.grid)
        MODEL_FORMAT.write(Path(path), body)

    def summary_json(self) -> dict[str, Any]:
        card = {key: value for key, value in self.card.to_json().items() if key != "trained_on"}
        sizes = {"kernels": len(self.card.trained_on), "settings": len(self.grid)}
        return {**card, **sizes, "default": self.grid.default.to_json()}

    @abstractmethod
    def parameters_json(self) -> dict[str, Any]: ...

    @property
    @abstractmethod
    def source_note(self) -> str:
        """How a kernel's source becomes a prediction, as a sentence for the user."""

    @abstractmethod
    def estimate(
        self,
        features: KernelFeatures | Description | None = None,
        measurements: Sequence[Measurement] = (),
    ) -> Estimate:
        """The curve that the evidence supports. Measurements off `grid` are ignored."""

    def next_probe(
        self,
        features: KernelFeatures | Description | None = None,
        measurements: Sequence[Measurement] = (),
        *,
        targets: Sequence[Target] = PLAIN_TARGETS,
        max_slowdown: float | None = None,
        tried: Iterable[Setting] = (),
    ) -> Setting | None:
        """The most useful setting to measure next, the default first. None if none would help.

        `tried` holds settings that gave no usable measurement, and are not asked for again.
        """
        return None

    def for_clocks(self, supported: Iterable[Setting], default: Setting) -> Self:
        """The model on a device's own settings, as far as they lie among those that were swept."""
        usable = [each for each in supported if self._covers(each, default)]
        grid = ClockGrid(usable, default)
        same = (grid.settings, grid.default) == (self.grid.settings, self.grid.default)
        return self if same else replace(self, grid=grid)

    def swept_mem_mhz(self, setting: Setting, default: Setting) -> float | None:
        """The swept memory clock that stands to its default as this one does to the device's."""
        wanted = setting.mem_mhz / default.mem_mhz * self.swept.default.mem_mhz
        nearest = float(self.swept.mem_mhz[np.abs(self.swept.mem_mhz - wanted).argmin()])
        return nearest if abs(nearest / wanted - 1) <= _SAME_CLOCK else None

    def _covers(self, setting: Setting, default: Setting) -> bool:
        mem_mhz = self.swept_mem_mhz(setting, default)
        if mem_mhz is None:
            return False
        cores = self.swept.core_mhz[self.swept.mem_mhz == mem_mhz]
        if not cores[0] <= setting.core_mhz <= cores[-1]:
            return False
        # Where a swept clock was unusable, its unswept neighbours are no better known.
        below, above = cores[cores <= setting.core_mhz][-1], cores[cores >= setting.core_mhz][0]
        return not any(
            each.mem_mhz == mem_mhz and below < each.core_mhz < above for each in self.avoided
        )

    def describe(self, features: KernelFeatures | Description | None) -> Description | None:
        if isinstance(features, KernelFeatures):
            return describe(features, self.card.hardware.l2_bytes)
        return features if features and features.values else None


def describe(features: KernelFeatures, l2_bytes: float | None) -> Description:
    traffic = features.traffic
    values = {
        **features.per_thread,
        "sector_bytes": traffic.sector_bytes,
        "footprint_bytes": traffic.footprint_bytes,
        "dram_bytes": traffic.dram_bytes(l2_bytes or _TYPICAL_L2_BYTES),
    }
    if features.threads and features.grid:
        values |= {
            "threads": features.threads,
            "blocks": float(np.prod(features.grid, dtype=float)),
        }
    return Description(values, OWN_EXTRACTOR, any(loop.assumed for loop in features.loops))
