"""One curve, with a row for each setting."""

from typing import TYPE_CHECKING

from synergy_ml.core.curves import Curve
from synergy_ml.report.display import data_frame
from synergy_ml.report.sheets import Sheet, change, clock

if TYPE_CHECKING:
    from pandas import DataFrame

_COLUMNS = "core_mhz mem_mhz power_limit_w time_s energy_j time_ratio energy_ratio"


def curve_sheet(curve: Curve) -> Sheet:
    points = zip(curve.grid.settings, curve.time.expected, curve.energy.expected, strict=True)
    rows = [[clock(at, curve.grid), change(time), change(energy)] for at, time, energy in points]
    headers = "MHz", "time", "energy"
    return Sheet(headers, rows, headers)


def curve_frame(curve: Curve, time_s: float, energy_j: float) -> "DataFrame":
    """The time and the energy are those at the default."""
    points = zip(curve.grid.settings, curve.time.expected, curve.energy.expected, strict=True)
    records = (
        at.to_json()
        | {"time_s": time * time_s, "energy_j": energy * energy_j}
        | {"time_ratio": time, "energy_ratio": energy}
        for at, time, energy in points
    )
    return data_frame(records, _COLUMNS.split())
