"""Settings, grids and curves as JSON files hold them. `of` stores one, `load` gives it back."""

from itertools import starmap
from typing import Annotated, Self

import numpy as np
from msgspec import Meta, Struct

from synergy_ml.core.curves import Band, Basis, ClockGrid, Curve
from synergy_ml.core.schemas import require
from synergy_ml.core.settings import Setting

_Level = Annotated[int, Meta(ge=0, le=999_999)]
_Ratios = list[Annotated[float, Meta(ge=1e-9, le=1e9)]]
_Band = Annotated[list[_Ratios], Meta(min_length=3, max_length=3)]  # expected, low, high


# Core clock, memory clock and, if one is set, power limit. `Setting(*stored)` gives it back.
StoredSetting = Annotated[tuple[_Level, ...], Meta(min_length=2, max_length=3)]


def stored_setting(setting: Setting) -> StoredSetting:
    return tuple(setting.to_json().values())


class StoredGrid(Struct):
    default: StoredSetting
    settings: list[StoredSetting]

    def __post_init__(self) -> None:
        as_stored = tuple(starmap(Setting, self.settings))
        require(self.load().settings == as_stored, "Expected sorted settings, with the default")

    @classmethod
    def of(cls, grid: ClockGrid) -> Self:
        return cls(stored_setting(grid.default), list(map(stored_setting, grid.settings)))

    def load(self) -> ClockGrid:
        return ClockGrid(starmap(Setting, self.settings), Setting(*self.default))


class StoredCurve(Struct):
    """Without its grid, which the curves of a file share."""

    basis: Basis
    time: _Band
    energy: _Band

    @classmethod
    def of(cls, curve: Curve) -> Self:
        time, energy = (
            np.round([band.expected, band.low, band.high], 5).tolist()
            for band in (curve.time, curve.energy)
        )
        return cls(curve.basis, time, energy)

    def covers(self, grid: StoredGrid) -> bool:
        return all(len(row) == len(grid.settings) for row in self.time + self.energy)

    def load(self, grid: ClockGrid) -> Curve:
        return Curve(grid, Band(*np.array(self.time)), Band(*np.array(self.energy)), self.basis)
