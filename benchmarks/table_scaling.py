"""What ten times the usual table costs each reader, and how files past a limit are refused.

    python -m benchmarks.table_scaling

Each reading is a process of its own. Its CPU time and its growth in peak memory are taken after the
imports, which would flatter the ratios. The tables are random.
"""

import json
import random
import subprocess
import sys
import tempfile
from pathlib import Path

MEMORY_CAP_MIB = 1024  # of address space, imports included
CHILD = """
import importlib, json, re, resource, sys, time
from pathlib import Path
import pandas
from synergy_ml import InputError
module, name, path, cap = sys.argv[1:]
read = getattr(importlib.import_module(f"synergy_ml.{module}"), name)
if int(cap):
    resource.setrlimit(resource.RLIMIT_AS, (int(cap) << 20,) * 2)
peak_mib = lambda: int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1024
before, error = (time.process_time(), peak_mib()), ""
try:
    read(Path(path))
except InputError as refusal:
    error = str(refusal).partition(": ")[2].partition(". ")[0]
print(json.dumps([time.process_time() - before[0], peak_mib() - before[1], error]))
"""


def figure():
    return f"{random.uniform(1, 1.2):.6f}"


def sweep(count, first_name="first"):
    rows = (f"k{at // 100},{300 + at % 100 * 15},877,{figure()},{figure()}" for at in range(count))
    return ["kernel,core_mhz,mem_mhz,time_s,energy_j", f"{first_name},300,877,1,1", *rows]


def tasks(count):
    rows = (f"t{at // 40},gpu{at % 4},{figure()},{figure()},{at % 40 + 900}" for at in range(count))
    return ["task,device,time_s,energy_j,core_mhz", *rows]


def designs(count):
    rows = (f"{at // 100},{at % 100},{figure()},{figure()}" for at in range(count))
    return ["blocks,threads,time_s,power_w", *rows]


def log(count):
    def row(at):
        hour, minute, second = at // 28_800, at // 480 % 60, at // 8 % 60
        return f"2025/03/04 {hour:02}:{minute:02}:{second:02}.{at % 8:03}, {at % 8}, {figure()} W"

    return ["timestamp, index, power.draw [W]", *map(row, range(count))]


SWEEPS = "tables.sweep_reader", "read_sweeps"
TABLES = {
    "sweep table": (SWEEPS, sweep, 20_000),
    "with a name of 4,000 characters": (SWEEPS, lambda count: sweep(count, "n" * 4000), 20_000),
    "task table": (("scheduling.tasks.table", "read_tasks"), tasks, 40_000),
    "design table": (("scheduling.designs.table", "read_designs"), designs, 10_000),
    "power log": (("devices.power_log", "PowerLog"), log, 28_800),
}
LIMITS_MIB = {
    "table": (SWEEPS, 512),
    "plan": (("core.plans", "read_plan"), 64),
    "rank's result": (("cluster.rank_results", "read_rank_result"), 64),
    "model": (("modeling.catalog", "load_model"), 256),
}


def cost(reader, path, cap_mib=0):
    command = [sys.executable, "-c", CHILD, *reader, path, str(cap_mib)]
    return json.loads(subprocess.check_output(command))


def print_scaling(path):
    for name, (reader, lines, usual) in TABLES.items():
        costs = []
        for count in (usual, 10 * usual):
            path.write_text("\n".join(lines(count)) + "\n")
            costs.append(min(cost(reader, path) for _ in range(3)))
        (time_s, mib, error), (large_s, large_mib, large_error) = costs
        assert not error + large_error, error + large_error
        print(
            f"{name}, {usual} rows: {time_s:.2f} s, {mib:.0f} MiB; ten times as many: "
            f"{large_s / time_s:.1f} times the time, {large_mib / mib:.1f} times the memory"
        )


def print_refusals(path):
    def refusal(name, reader):
        time_s, mib, error = cost(reader, path, MEMORY_CAP_MIB)
        print(f"{name}: {error}; {time_s:.2f} s, {mib:.0f} MiB")

    for name, (reader, limit_mib) in LIMITS_MIB.items():
        with path.open("wb") as file:
            file.truncate((limit_mib << 20) + 1)
        refusal(name, reader)
    path.write_text(sweep(0)[0] + "," * 1000 + "\n" + "k,300,877,1,1\n" * 50_000)
    refusal("wide table", SWEEPS)


if __name__ == "__main__":
    random.seed(0)
    with tempfile.TemporaryDirectory() as folder:
        print_scaling(Path(folder) / "table.csv")
        print_refusals(Path(folder) / "table.csv")
