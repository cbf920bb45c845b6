"""The policy `best`: a device and a clock for each task, chosen together.

The relaxation in which tasks may be split gives a lower bound. Its solution is rounded, improved by
moving and exchanging tasks, and handed to the mixed-integer solver.
"""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from synergy_ml.base.errors import InputError
from synergy_ml.scheduling.idle_power import IdlePower
from synergy_ml.scheduling.options import listing
from synergy_ml.scheduling.tasks.problem import ROUNDING, Problem
from synergy_ml.scheduling.tasks.search import Search
from synergy_ml.scheduling.tasks.table import Indices, TaskTable, first_of_each

OBJECTIVES = ("makespan", "energy", "edp")

_FIRST_STAGE = 0.7  # its share of the time limit


def best_rows(
    table: TaskTable,
    idle: IdlePower,
    objective: str,
    deadline_s: float | None,
    time_limit_s: float,
    rivals: Iterable[Indices],
) -> tuple[Indices, float]:
    """A row for each task, no worse than any rival's, and a lower bound on the objective."""
    problem = Problem.of(table, idle)
    deadline = np.inf if deadline_s is None else deadline_s / problem.unit_s * (1 + ROUNDING)
    starts = [np.sort(rows) for rows in rivals]
    left_s = time_limit_s

    fastest = _started(Search(problem, "makespan"), starts)
    if objective == "makespan" or (fastest.value > deadline >= fastest.bound):
        enough = 0.0 if objective == "makespan" else deadline
        unused_s = fastest.solve_exactly(_FIRST_STAGE * left_s, enough=enough)
        left_s = (1 - _FIRST_STAGE) * left_s + unused_s
    if deadline_s is not None and fastest.value > deadline:
        raise _too_late(
            table, deadline_s, fastest.value * problem.unit_s, fastest.bound * problem.unit_s
        )

    # For makespan, the second stage saves what energy it can without ending any later.
    if objective == "makespan":
        deadline = fastest.value
    second = "energy" if objective == "makespan" else objective
    search = Search(replace(problem, deadline=deadline), second, fastest.bound)
    _started(search, [fastest.rows, *starts]).solve_exactly(left_s)
    if objective == "makespan":
        return search.rows, fastest.bound * problem.unit_s
    return search.rows, search.bound * problem.unit_j * (problem.unit_s if second == "edp" else 1)


def check_deadline(table: TaskTable, deadline_s: float) -> None:
    fastest_s = np.minimum.reduceat(table.time_s, first_of_each(table.task))
    if len(late := np.flatnonzero(fastest_s > deadline_s * (1 + ROUNDING))):
        raise InputError(
            f"{table.label}: the deadline of {deadline_s:g} s is impossible: the task "
            f"{listing(table.tasks[at] for at in late)} takes longer on every device, up to "
            f"{fastest_s.max():g} s at best. Give a later deadline."
        )


def _started(search: Search, starts: list[Indices]) -> Search:
    for rows in starts:
        search.offer(rows)
    search.approximate()
    return search


def _too_late(table: TaskTable, deadline_s: float, found_s: float, bound_s: float) -> InputError:
    if bound_s > deadline_s:
        verdict = f"is impossible: no schedule ends before {bound_s:.6g} s. Give a later deadline"
    else:
        verdict = "was not met. Give a later deadline, or a longer --time-limit"
    return InputError(
        f"{table.label}: the deadline of {deadline_s:g} s {verdict}; the fastest schedule found "
        f"takes {found_s:.6g} s."
    )
