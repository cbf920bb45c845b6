"""What each training integration saves on a GPU that follows recorded sweeps. It is simulated.

    python -m benchmarks.training DATA

The real frameworks train a tiny model for two minutes of virtual time under a 5% cap, on batches
of unequal length, with slow first steps and four evaluations. The saving is the whole run's,
against that of the best single clock for the steps. Each kind of board gets three of its loads.
"""

import io
import logging
import tempfile
import warnings
from contextlib import redirect_stdout
from itertools import groupby
from pathlib import Path

import numpy as np

from benchmarks.public_sweeps import parser
from benchmarks.recorded_loads import cases
from synergy_ml.report.terminal import print_table
from tests.integrations.training_runs import FRAMEWORKS, simulate


def chosen_cases(data):
    """Those with the least, the median and the greatest possible saving."""
    for _, own in groupby(cases(data), key=lambda case: case[0]):
        ranked = sorted(own, key=lambda case: case[1].possible_saving(case[2], 0.05))
        yield from (ranked[at][1:] for at in (0, len(ranked) // 2, -1))


def main():
    found, rows = list(chosen_cases(parser(__doc__, ptx=False).parse_args().data)), []
    warnings.simplefilter("ignore")
    logging.disable()
    for name in FRAMEWORKS:
        figures = []
        for seed, (board, load) in enumerate(found):
            with tempfile.TemporaryDirectory() as folder, redirect_stdout(io.StringIO()):
                run, whole, saving, so_far = simulate(name, load, Path(folder), board, seed)
            worst = max(each.time_ratio for each in so_far if each.time_s >= 10)
            low, high = run.tuner.report().tuning.energy_interval
            held = low - 1e-9 <= whole.energy_ratio <= high + 1e-9
            figures.append([saving, board.possible_saving(load, 0.05), worst - 1, held])
        saving, possible, slowdown, held = np.transpose(figures)
        kept = saving.sum() / possible.sum(), (saving / possible)[possible > 0.02].min()
        rows.append([name, *(f"{each:.1%}" for each in (*kept, slowdown.max(), held.mean()))])
    headers = "kept, pooled", "least, where over 2% is possible", "slowest", "energy interval held"
    print_table([f"{len(found)} runs each", *headers], rows)


if __name__ == "__main__":
    main()
