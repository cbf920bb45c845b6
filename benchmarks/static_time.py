"""Predictions from source against launches that were timed at two clocks; fits the costs too.

Each kind of kernel is scored by costs, and by a model, that were fitted without that kind.
Needs nvcc and Triton, but no GPU.
"""

from itertools import permutations
from pathlib import Path

import hopper
import numpy as np
import pandas as pd
from build_models import sparse_model
from public_sweeps import SPARSE_DEVICES, all_kernels, parser
from scipy.optimize import least_squares

from synergy_ml.core.targets import Target
from synergy_ml.modeling.launch_time import COSTS_FILE, Costs, DeviceRates, demands
from synergy_ml.modeling.model import describe
from synergy_ml.report.terminal import print_table

# Where the fit starts, and what it stays near where the timings say nothing.
USUAL = Costs(
    launch_s=3.5e-6,
    dram_efficiency=0.9,
    l2_knee=0.85,
    l2_read_bytes=32,
    l2_write_bytes=24,
    l2_read_line_cycles=1,
    l2_write_line_cycles=3,
    l2_atomic_cycles=6,
    block_cycles=1.2,
    l1_cycles=1,
    shuffle_cycles=2,
    barrier_cycles=2,
    division_instructions=12,
    tensor_cycles=1.5,
    l1_wait=100,
    l2_wait=150,
    dram_wait_s=2.5e-7,
    block_wait=130,
    warp_wait=8,
    instruction_wait=2,
    barrier_wait=15,
    wait_bytes=4,
    queueing=0.2,
    wait_overlap=2.5,
    busy_overlap=12,
)
LEEWAY, BOARD_LEEWAY, TIME_SCATTER, SLOWDOWN_SCATTER = 0.5, 0.15, 0.15, 0.02
BOARDS = ("h100", "h200")
CAP = 0.05


def timed(board):
    """One row for each launch: its counts, and what was measured."""
    rows, launches = hopper.timings(board.model), hopper.launches()
    counts = [describe(launches[name].features, board.l2_mib * 2**20).values for name in rows.index]
    return rows.join(pd.DataFrame(counts, rows.index)).assign(
        kind=[launches[name].kind for name in rows.index],
        is_everyday=[launches[name].is_everyday for name in rows.index],
        slowdown=rows.capped_s / rows.top_s - 1,
    )


def fit_costs(tables, without_kind=None):
    """For each board. They differ only as far as their timings show."""
    problems = [
        (DeviceRates.of(board.hardware(), board.core_mhz), {c: rows[c].to_numpy() for c in rows})
        for board, table in tables
        for rows in [table[table.kind != without_kind]]
    ]

    def of_boards(logs):
        common, *own = logs.reshape(-1, len(USUAL))
        return [Costs(*USUAL * np.exp(common + each)) for each in own]

    def misfit(logs):
        parts = [logs[: len(USUAL)] / LEEWAY, logs[len(USUAL) :] / BOARD_LEEWAY]
        for costs, (device, rows) in zip(of_boards(logs), problems, strict=True):
            own, weight = demands(rows, device, costs), np.where(rows["is_everyday"], 1, 0.6)
            top_s = own.time_s(costs)
            slowdown = own.time_s(costs, rows["capped_mhz"] / rows["top_mhz"]) / top_s - 1
            parts.append(weight * np.log(top_s / rows["top_s"]) / TIME_SCATTER)
            parts.append(weight * (slowdown - rows["slowdown"]) / SLOWDOWN_SCATTER)
        return np.concatenate(parts)

    start = np.zeros(len(USUAL) * (1 + len(tables)))
    return of_boards(least_squares(misfit, start, loss="soft_l1").x)


def write_costs(tables):
    lines = ["# Written by benchmarks/static_time.py. launch_time.py says what each means."]
    for (board, _), costs in zip(tables, fit_costs(tables), strict=True):
        lines += ["", f'["{board.name}"]']
        lines += [f"{key} = {value:.4g}" for key, value in costs._asdict().items()]
    (Path(__file__).parent.parent / "models" / COSTS_FILE).write_text("\n".join(lines) + "\n")


def predictions(model, name, row):
    """For each kind of evidence: the slowdown at the row's clock, with its interval."""
    features, default = hopper.launches()[name].features, model.grid.default
    evidence = {
        "source and sizes": model.estimate(features),
        "and its time": model.estimate_launch(features, row.top_s),
    }
    if row.get("dram_active", np.nan) >= 0:
        active = row.dram_active * row.steady_s / row.top_s
        for label, given in (("and its DRAM activity", features), ("those two, no source", None)):
            evidence[label] = model.estimate_launch(given, row.top_s, dram_active=active)
    mhz = default.core_mhz * row.capped_mhz / row.top_mhz
    for label, estimate in evidence.items():
        band = vars(estimate.curve.time)
        yield {key: np.interp(mhz, model.grid.core_mhz, band[key]) - 1 for key in band} | {
            "evidence": label,
            "time_error": abs(np.log(evidence["source and sizes"].time_s / row.top_s)),
            "chosen_mhz": estimate.choose(Target("MIN_ENERGY"), CAP).core_mhz,
            "reason": estimate.reason,
        }


def cross_validate(tables, data, fitted_on):
    results = []
    for kind in sorted({kind for _, rows in tables for kind in rows.kind[rows.is_everyday]}):
        for costs, (board, rows) in zip(fit_costs(fitted_on, kind), tables, strict=True):
            device = SPARSE_DEVICES[board.model]
            model = sparse_model(device, all_kernels(device, data), data, costs, kind)
            constant = rows.slowdown[rows.is_everyday & (rows.kind != kind)].median()
            results += [
                {"board": board.model, "launch": name, "kind": kind, "constant": constant}
                | {"slowdown": row.slowdown, "capped_mhz": row.capped_mhz, **predicted}
                for name, row in rows[rows.is_everyday & (rows.kind == kind)].iterrows()
                for predicted in predictions(model, name, row)
            ]
    return pd.DataFrame(results)


def print_scores(results, by):
    columns = ["launches", "error", "one constant", "width", "held", "time: median error"]
    columns += ["free at the cap's clock", "chosen for those", "too low"]
    lines = []
    for labels, rows in results.groupby(by, sort=False):
        free = rows.slowdown <= CAP
        lines.append(
            [
                *labels,
                str(len(rows)),
                f"{100 * (rows.expected - rows.slowdown).abs().mean():.1f}",
                f"{100 * (rows.constant - rows.slowdown).abs().mean():.1f}",
                f"{100 * (rows.high - rows.low).mean():.1f}",
                f"{rows.slowdown.between(rows.low, rows.high).mean():.0%}",
                f"{np.expm1(rows.time_error.median()):.0%}",
                str(free.sum()),
                f"{rows.chosen_mhz[free].median():.0f}" if free.any() else "-",
                str((~free & (rows.chosen_mhz <= rows.capped_mhz)).sum()),
            ]
        )
    print_table([*by, *columns], lines, right=columns)


def print_repeatability():
    paths = (hopper.MEASURED / f"h100-two-clocks{end}.csv" for end in ("", "-repeat"))
    first, second = (
        (rows.top_mhz / 1500)
        ** (np.log(rows.capped_s / rows.top_s) / np.log(rows.top_mhz / rows.capped_mhz))
        for rows in (pd.read_csv(path, index_col="launch") for path in paths)
    )
    apart = (first - second).abs().dropna()
    print(
        f"\nTwo runs of {len(apart)} launches differ by {100 * apart.mean():.1f} points on average."
    )


def main():
    arguments = parser(__doc__, ptx=False)
    arguments.add_argument("--write", action="store_true", help="put the costs into models/")
    arguments.add_argument("--save", type=Path, help="a table of every prediction")
    options = arguments.parse_args()
    boards = [SPARSE_DEVICES[name].board for name in BOARDS]
    tables = [(board, timed(board)) for board in boards]
    if options.write:
        write_costs(tables)
    results = cross_validate(tables, options.data, tables)
    print(
        "The slowdown at about 1500 MHz, in points, with 90% intervals; then MIN_ENERGY under 5%:"
    )
    print_scores(results, ["board", "evidence"])
    print("\nFrom source and sizes:")
    print_scores(results[results.evidence == "source and sizes"], ["kind"])
    print("\nEach board with the costs of the other alone:")
    swapped = [cross_validate([a], options.data, [b]) for a, b in permutations(tables)]
    print_scores(pd.concat(swapped), ["board", "evidence"])
    print_repeatability()
    if options.save:
        results.to_csv(options.save, index=False)


if __name__ == "__main__":
    main()
