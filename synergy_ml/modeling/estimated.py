"""A model for a board that was never swept: the nearest measured board's, scaled by data sheets."""

import re
from dataclasses import replace

import numpy as np

from synergy_ml.core.curves import ClockGrid
from synergy_ml.core.settings import Setting
from synergy_ml.modeling.boards import CLOCK_STEP_MHZ, Board
from synergy_ml.modeling.card import ModelCard
from synergy_ml.modeling.curve_model import CurveModel, CurveParameters
from synergy_ml.modeling.departures import Departures
from synergy_ml.modeling.physics import Clocks, DevicePower, Kernels
from synergy_ml.modeling.power_cap import held_clocks, limits_w
from synergy_ml.modeling.scoring import FixedClocks, typical_curve

# Beyond the default, because a card's own default may be higher than its data sheet's.
_LOWEST_CLOCK, _HIGHEST_ESTIMATED_CLOCK = 0.3, 1.25
# Set so that intervals hold when each measured board, or its whole architecture, is left out.
_SAME_CORES_DOUBTS, _OTHER_CORES_DOUBTS = (2.0, 0.06), (2.4, 0.12)
_SAME_CORES = {"ada": "blackwell-rtx"}  # made in one process, for like clocks


def estimated_model(board: Board, parent: Board, model: CurveModel) -> CurveModel:
    """`model` is the one of `parent`."""
    known, ours = model.parameters, board.architecture.name
    same_cores = parent.architecture.name in (ours, _SAME_CORES.get(ours))
    parent_mhz, bandwidth = model.swept.default.core_mhz, board.dram_gb_per_s / parent.dram_gb_per_s
    cores = board.multiprocessors / parent.multiprocessors
    if same_cores:  # each needs the same voltage and power at the same clock
        stretch = board.core_mhz / parent_mhz
        of_cores = cores * stretch * float(known.power.voltage(np.array([stretch]))[0]) ** 2
        of_memory, of_static = bandwidth, (cores * bandwidth) ** 0.5
    else:
        stretch = parent.core_mhz / parent_mhz
        of_memory = of_static = board.power_limit_w / parent.power_limit_w
        of_cores = of_static * stretch * float(known.power.voltage(np.array([stretch]))[0]) ** 2
    power = DevicePower(
        known.power.knee / stretch,
        known.power.voltage_slope * stretch,
        known.power.voltage_bend * stretch**2,
        (known.power.static_w + known.power.memory_clock_w) * of_static,
        known.power.core_clock_w * of_cores,
        0.0,
    )
    kernels = replace(
        known.kernels,
        core_w=known.kernels.core_w * of_cores,
        memory_w=known.kernels.memory_w * of_memory,
    )
    card = ModelCard(
        re.sub(r"\W+", "-", board.name.casefold()),
        "curve",
        f"no sweep. Its data sheet, and the model {model.name}: {model.card.data}",
        board.name,
        board.names,
        estimated=True,
        hardware=board.hardware(),
    )
    doubts = _SAME_CORES_DOUBTS if same_cores else _OTHER_CORES_DOUBTS
    return physical_model(board, card, power, kernels, known.dram_w * of_memory, *doubts)


def physical_model(
    board: Board,
    card: ModelCard,
    power: DevicePower,
    kernels: Kernels,
    dram_w: float,
    doubt: float,
    power_doubt: float,
) -> CurveModel:
    """Of physics alone, on the board's clocks: no departure from it is known."""
    shares = _LOWEST_CLOCK, _HIGHEST_ESTIMATED_CLOCK if card.estimated else 1
    lowest, highest = (round((s - 1) * board.core_mhz / CLOCK_STEP_MHZ) for s in shares)
    clocks_mhz = [board.core_mhz + CLOCK_STEP_MHZ * step for step in range(lowest, highest + 1)]
    swept = ClockGrid([Setting(mhz, board.mem_mhz) for mhz in clocks_mhz], board.default)
    kernels = replace(kernels, loadings=np.zeros((len(kernels), 0)))
    held = held_clocks(power, kernels, Clocks.of(swept), limits_w(swept, board.power_limit_w))
    time = kernels.timing.time_ratio(held)
    energy = time * power.power_w(held, time, kernels.core_w, kernels.memory_w)
    parameters = CurveParameters(
        power,
        dram_w,
        Departures.unknown(len(swept), doubt),
        kernels,
        static=None,
        doubt=doubt,
        power_limit_w=board.power_limit_w,
        power_doubt=power_doubt,
    )
    fixed_clocks = FixedClocks({}, typical_curve(swept, time, energy))
    grid = ClockGrid([each for each in swept.settings if each <= board.default], board.default)
    return CurveModel(card, swept, (), fixed_clocks, grid if card.estimated else swept, parameters)
