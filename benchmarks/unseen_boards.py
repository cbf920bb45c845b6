"""Scores estimated models: each public table, by a model that knows only other boards' sweeps."""

import warnings
from dataclasses import replace
from statistics import fmean

import numpy as np
from public_sweeps import BOARDS, DEVICES, SPARSE_DEVICES, parser, read_table

from synergy_ml import evaluate, load_model
from synergy_ml.modeling.boards import nearest_measured
from synergy_ml.modeling.estimated import estimated_model
from synergy_ml.modeling.evaluation import evaluate_kernels
from synergy_ml.modeling.scoring import PLAIN_TARGETS, distances, objective
from synergy_ml.report.terminal import print_table

TABLES = [
    (name, table)
    for name, device in (DEVICES | SPARSE_DEVICES).items()
    for table in filter(None, (device.programs, device.more))
] + [("v100-pcie", "v100-pcie-limits.csv")]


def without(name, whole_architecture):
    board = BOARDS[name]
    others = [
        each
        for each in BOARDS.values()
        if each != board and not (whole_architecture and each.architecture == board.architecture)
    ]
    parent = nearest_measured(board, others)
    model = estimated_model(board, parent, load_model(parent.model))
    if name == "v100":  # its table does not state its default
        model = model.for_clocks(model.grid.settings, DEVICES[name].default)
    return parent.model, model


def smoothed_error(kernel):
    """Of choices on a smooth curve through all of the kernel's own rows: the table's noise."""
    grid, real = (
        kernel.truth.grid,
        np.array([kernel.truth.time.expected, kernel.truth.energy.expected]),
    )
    lever = grid.core_mhz if grid.core_mhz.any() else np.arange(len(grid))
    levels = [(s.mem_mhz, s.core_mhz and s.power_limit_w) for s in grid.settings]
    usable, smooth = lever >= 0.32 * lever.max() * grid.core_mhz.any(), np.full(real.shape, np.inf)
    for level in set(levels):
        at = usable & [each == level for each in levels]
        for row, values in zip(smooth, np.log(real[:, at]), strict=True):
            curve = np.polynomial.Polynomial.fit(lever[at], values, min(4, at.sum() - 1))
            row[at] = np.exp(curve(lever[at]))
    chosen = (objective(target, *smooth).argmin() for target in PLAIN_TARGETS)
    return fmean(
        distances(t, grid, *real)[1][at] for t, at in zip(PLAIN_TARGETS, chosen, strict=True)
    )


def scores(table, model):
    """Means over energy, EDP and ED2P; then how often the intervals hold."""
    static, probed = (evaluate(table, model=model, probes=probes) for probes in (0, 3))
    capped = evaluate(table, model=model, probes=3, targets="MIN_ENERGY", max_slowdown=0.05)
    return [
        fmean(row.error for row in probed.summaries),
        fmean(row.fixed_clock_error for row in probed.summaries),
        fmean(map(smoothed_error, probed.kernels)),
        *static.coverage.values(),
        *probed.coverage.values(),
        capped.summaries[0].energy_saving,
        capped.summaries[0].optimum_energy_saving,
        capped.summaries[0].over_cap / len(capped.kernels),
    ]


def print_power_cap(data):
    """What the model of the cap is worth, on the passes that meet it."""
    device, (_, model) = SPARSE_DEVICES["a100-pcie40"], without("a100-pcie40", False)
    kernels = [k for k in read_table(device, data / device.programs) if k.throttled.any()]
    uncapped = replace(model, parameters=replace(model.parameters, power_limit_w=None))
    print(f"\nThree probes on the {len(kernels)} passes that meet an A100 PCIe's power cap:")
    for label, each in (("modelled", model), ("not modelled", uncapped)):
        rows = evaluate_kernels(each, kernels, device.default, 3).summaries
        print(f"  {label}: " + ", ".join(f"{row.target} {row.error:.1%}" for row in rows))


def main():
    data = parser(__doc__, ptx=False).parse_args().data
    warnings.simplefilter("ignore")
    columns = ["3 probes", "fixed clock", "noise", "no probe: times held", "energies"]
    columns += [
        "3 probes: times held",
        "energies held",
        "under 5%: saved",
        "possible",
        "over the cap",
    ]
    for whole_architecture in (False, True):
        rows = {}
        for name, table in TABLES:
            parent, model = without(name, whole_architecture)
            rows[table, parent] = scores(data / table, model)
        rows |= {
            (f"mean over {lever}", "-"): list(map(fmean, zip(*some, strict=True)))
            for lever in ("clocks", "limits")
            for some in [
                [r for (t, _), r in rows.items() if ("limits" in t) == (lever == "limits")]
            ]
        }
        print(f"\nWith its own {'architecture' if whole_architecture else 'board'} left out:")
        lines = [[*labels, *(f"{value:.1%}" for value in row)] for labels, row in rows.items()]
        print_table(["table", "from", *columns], lines, right=columns)
    print_power_cap(data)


if __name__ == "__main__":
    main()
