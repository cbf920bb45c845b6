"""The sums of a cluster's job records, as a table and as CSV."""

import csv
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TextIO

from synergy_ml.core.prices import J_PER_KWH, Prices
from synergy_ml.report.display import Block
from synergy_ml.report.sheets import Sheet
from synergy_ml.report.units import energy_unit, number
from synergy_ml.tables.text_table import guard_formula

Row = Mapping[str, Any]
_FIGURES = ("gpu_hours", "energy_j", "incomplete_jobs", "money", "co2_g")


def priced(row: Row, prices: Prices) -> Row:
    cost, added = prices.cost(row["energy_j"]), {}
    if cost and prices.price_per_kwh is not None:
        added["money"] = cost.money
    if cost and prices.co2_g_per_kwh is not None:
        added["co2_g"] = cost.co2_g
    return {**row, **added}


def write_csv(rows: Sequence[Row], columns: Sequence[str], file: TextIO) -> None:
    """In kWh, whatever the size, and with no total. An unknown figure is empty."""

    def cell(name: str, value: Any) -> object:
        if isinstance(value, float):
            return f"{value / (J_PER_KWH if name == 'energy_j' else 1):.9f}".rstrip("0").rstrip(".")
        return guard_formula(value) if isinstance(value, str) else value

    writer = csv.writer(file)
    writer.writerow("energy_kwh" if name == "energy_j" else name for name in columns)
    writer.writerows([cell(name, row[name]) for name in columns] for row in rows)


def sum_blocks(rows: Sequence[Row], total: Row, currency: str) -> Iterator[Block]:
    unit = energy_unit([total["energy_j"]])
    labels = [name for name in rows[0] if name not in _FIGURES]
    figures = {"GPU hours": ("gpu_hours", 1), f"energy {unit.name}": ("energy_j", unit.joules)}
    figures |= {currency or "money": ("money", 1)} if "money" in total else {}
    figures |= {"CO2 kg": ("co2_g", 1000)} if "co2_g" in total else {}

    def cells(row: Row) -> Iterator[str]:
        yield from (str(row.get(name, "")) for name in labels)
        for name, size in figures.values():
            is_least = row["incomplete_jobs"] and row[name] is not None and name != "gpu_hours"
            value = None if row[name] is None else row[name] / size
            yield (">" if is_least else "") + number(value, decimals=1 + (name == "money"))

    table = [list(cells(row)) for row in (*rows, {**total, labels[0]: "total"})]
    yield Sheet([*labels, *figures], table, ["jobs", "nodes", *figures])
    yield "The energy of the jobs' GPUs, measured by their counters from prolog to epilog."
    if count := total["incomplete_jobs"]:
        yield f"In {count} job(s) a node's energy is unknown. > marks the sums that lack it."
