import numpy as np
import pytest

from synergy_ml import InputError
from synergy_ml.scheduling.tasks.policies import schedule
from tests.scheduling.made_up import every_schedule, figures, random_tasks

OBJECTIVES = ("makespan", "energy", "edp")


def identical(times_s, devices=2):
    return [
        {"task": f"t{task}", "device": f"d{device}", "time_s": time_s, "energy_j": 100 * time_s}
        for task, time_s in enumerate(times_s)
        for device in range(devices)
    ]


def rows_of(*ways):
    return [dict(zip(("task", "device", "time_s", "energy_j"), way, strict=True)) for way in ways]


def lanes(found):
    placed = {}
    for each in found.assignments:
        placed.setdefault(each.device, []).append(each.task)
    return placed


@pytest.mark.parametrize("seed", range(9))
def test_best_is_the_optimum_and_its_bound_holds(seed):
    rows, idle_w = random_tasks(
        seed, 5, 3, 2, identical=seed % 3 == 0, missing=0.3 * (seed % 3 == 1)
    )
    every = every_schedule(rows, idle_w)
    deadline_s = [None, 1, 1.15][seed // 3]
    deadline_s = deadline_s and deadline_s * min(each["makespan"] for each in every)
    on_time = [each for each in every if each["makespan"] <= (deadline_s or np.inf) * (1 + 1e-12)]
    by_way = {(row["task"], row["device"], row["core_mhz"]): row for row in rows}
    for objective in OBJECTIVES:
        found = schedule(rows, objective=objective, idle_power_w=idle_w, deadline_s=deadline_s)
        optimum = min(each[objective] for each in on_time)
        assert found.value == pytest.approx(optimum, rel=1e-4)
        assert 0.99 * optimum < found.lower_bound <= optimum * (1 + 1e-6)
        assert sorted(each.task for each in found.assignments) == [f"t{n}" for n in range(5)]
        chosen = [by_way[each.task, each.device, each.core_mhz] for each in found.assignments]
        assert figures(chosen, idle_w) == pytest.approx(
            {"makespan": found.makespan_s, "energy": found.energy_j, "edp": found.edp_js}
        )


@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.parametrize("clocks", [1, 4])
def test_best_is_never_worse_than_a_paper_even_with_no_time_to_solve(objective, clocks):
    rows, idle_w = random_tasks(clocks, 20, 3, clocks, identical=True)
    found = schedule(
        rows, objective=objective, idle_power_w=idle_w, compare=True, time_limit_s=0.02
    )
    rivals = [each for each in found.comparison.values() if not isinstance(each, str)]
    assert len(rivals) >= 4
    assert all(found.value <= each.value * (1 + 1e-12) for each in rivals)


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_the_heuristic_alone_comes_near_the_bound(objective):
    rows, idle_w = random_tasks(0, 300, 5, 3)
    assert schedule(rows, objective=objective, idle_power_w=idle_w, time_limit_s=1e-6).gap < 0.01


def test_a_case_that_misleads_the_solvers_presolve():
    rows, idle_w = random_tasks(43, 8, 3, 1, missing=0.3)
    optimum_s = min(each["makespan"] for each in every_schedule(rows, idle_w))
    assert schedule(rows, objective="makespan").makespan_s == pytest.approx(optimum_s)


@pytest.mark.parametrize("scale", [1e-7, 1e6])
def test_units_do_not_matter(scale):
    rows, idle_w = random_tasks(4, 6, 2, 2)
    scaled = [r | {"time_s": r["time_s"] * scale, "energy_j": r["energy_j"] * scale} for r in rows]
    plain, other = (schedule(each, objective="edp", idle_power_w=idle_w) for each in (rows, scaled))
    assert other.edp_js == pytest.approx(plain.edp_js * scale**2, rel=1e-4)


def test_a_device_is_left_idle_until_the_host_makes_waiting_dear():
    rows = rows_of(*[(t, d, 1, j) for t in "ab" for d, j in (("gpu", 100), ("cpu", 180))])
    thrifty = schedule(rows, idle_power_w={"cpu": 10, "gpu": 20})
    assert (lanes(thrifty), thrifty.energy_j) == ({"gpu": ["a", "b"]}, 220)
    hurried = schedule(rows, idle_power_w={"cpu": 10, "gpu": 20, "host": 100})
    assert (hurried.makespan_s, hurried.energy_j) == (1, 380)


def test_for_makespan_slack_is_spent_on_a_lower_clock():
    rows = rows_of(("long", "x", 10, 900), ("short", "y", 2, 400), ("short", "y", 3, 250))
    rows[2]["core_mhz"] = 900
    assert schedule(rows, objective="makespan").energy_j == 1150


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_tasks_that_take_nothing(objective):
    found = schedule(identical([0, 0, 0]), objective=objective, compare=True)
    assert (found.makespan_s, found.energy_j, found.gap) == (0, 0, 0)


def test_ph_ignores_queues_and_rotates_ties():
    assert lanes(schedule(identical([5, 1, 5, 1]), policy="ph")) == {
        "d0": ["t0", "t2"],
        "d1": ["t1", "t3"],
    }
    unequal = rows_of(*[(t, d, s, 1) for t in "abc" for d, s in (("slow", 1.1), ("fast", 1))])
    assert lanes(schedule(unequal, policy="ph")) == {"fast": ["a", "b", "c"]}


def test_eet_takes_the_earliest_end_in_input_order():
    assert lanes(schedule(identical([5, 1, 5, 1]), policy="eet")) == {
        "d0": ["t0", "t3"],
        "d1": ["t1", "t2"],
    }


def test_hges_places_long_tasks_first_and_the_rest_as_they_came():
    # Mean 4 and deviation 3.56, so 10 and 8 are long.
    found = schedule(identical([1, 8, 2, 10, 2, 1]), policy="hges")
    assert lanes(found) == {"d0": ["t3", "t4"], "d1": ["t1", "t0", "t2", "t5"]}


def test_hges_weighs_energy_only_among_the_k_least_loaded():
    rows = rows_of(*[(t, d, 1, j) for t in "abcd" for d, j in (("hungry", 350), ("lean", 100))])
    # Loads start at 1 s: lean wins with 100, 200 and 300, and loses with 400.
    assert lanes(schedule(rows, policy="hges")) == {"hungry": ["d"], "lean": ["a", "b", "c"]}
    assert [len(own) for own in lanes(schedule(rows, policy="hges", k=1)).values()] == [2, 2]


@pytest.mark.parametrize(("q", "first_load_s"), [(0.1, 1), (0.4, 4), (0.9, 9)])
def test_zero_one_gives_the_first_device_the_least_that_q_allows(q, first_load_s):
    found = schedule(identical([1, 3, 5, 10]), policy="zero-one", q=q)
    assert sum(each.time_s for each in found.assignments if each.device == "d0") == first_load_s


def test_zero_one_keeps_its_constraints_when_the_solver_has_no_time():
    times_s = np.random.default_rng(0).uniform(1, 3, 300)
    found = schedule(identical(times_s, 3), policy="zero-one", time_limit_s=1e-9)
    loads_s = [sum(a.time_s for a in found.assignments if a.device == f"d{n}") for n in range(3)]
    assert 0.9 <= min(loads_s) / (times_s.sum() / 3) <= loads_s[0] / (times_s.sum() / 3) < 0.92
    assert "not solved to the end" in found.notes[-1]


def test_zero_one_has_no_solution_at_q_1_and_a_comparison_says_so():
    with pytest.raises(InputError, match=r"no solution: with Q = 1.*Lower --q"):
        schedule(identical([1, 3, 5, 10]), policy="zero-one", q=1)
    assert "no solution" in schedule(identical([1, 9]), compare=True).comparison["zero-one"]


def test_the_papers_policies_stay_at_the_default_clock():
    rows, _ = random_tasks(0, 8, 2, 3, identical=True)
    for policy in ("hges", "zero-one", "ph", "eet"):
        assert {each.core_mhz for each in schedule(rows, policy=policy).assignments} == {1400}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"deadline_s": 1.5}, "impossible: the task 't0', 't1', 't2' takes longer"),
        ({"deadline_s": 2.5}, "impossible: no schedule ends before 3 s"),
        ({"deadline_s": 3.9}, "impossible: no schedule ends before 4 s"),
        ({"deadline_s": 3.9, "policy": "ph"}, "ph takes 4 s, and so misses"),
        ({"deadline_s": float("nan")}, "The deadline is nan"),
        ({"policy": "fifo"}, "Use one of: best, hges"),
        ({"idle_power_w": {"d0": -1}}, "idle power of 'd0'"),
        ({"k": 0}, "K is 0"),
    ],
)
def test_what_cannot_be_done_is_named(options, message):
    with pytest.raises(InputError, match=message):
        schedule(identical([2, 2, 2]), **options)
