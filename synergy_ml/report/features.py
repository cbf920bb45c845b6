"""Kernels' features, for reading and as JSON."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

from synergy_ml.analysis.ptx.short_names import short_names
from synergy_ml.base.text import printable
from synergy_ml.core.features import (
    FURTHER_FEATURES,
    PAPER_FEATURES,
    AccessPattern,
    Assumption,
    KernelFeatures,
    LoopCount,
)
from synergy_ml.report.terminal import print_table


class DeviceSize(NamedTuple):
    """What the figures that depend on a device are given for."""

    cache_bytes: float
    multiprocessors: int


def as_json(kernel: KernelFeatures, device: DeviceSize) -> dict[str, Any]:
    traffic = kernel.traffic
    return {
        "name": kernel.name,
        "entry": kernel.entry,
        "file": kernel.file,
        "line": kernel.line,
        "headers": kernel.headers,
        "target": kernel.target,
        "basis": "static",
        "grid": kernel.grid,
        "block": kernel.block,
        "fills_device": kernel.fills_device(device.multiprocessors),
        "per_thread": dict(kernel.per_thread),
        "traffic": {
            "requested_bytes": traffic.requested_bytes,
            "sector_bytes": traffic.sector_bytes,
            "footprint_bytes": traffic.footprint_bytes,
            "dram_bytes": traffic.dram_bytes(device.cache_bytes),
            "cache_bytes": device.cache_bytes,
            "arithmetic_intensity": kernel.arithmetic_intensity(device.cache_bytes),
            "warp_stride_bytes": traffic.warp_stride_bytes,
            "patterns": [asdict(pattern) for pattern in traffic.patterns],
        },
        "loops": [asdict(loop) for loop in kernel.loops],
        "assumptions": [asdict(assumption) for assumption in kernel.assumptions],
    }


def print_features(kernels: Sequence[KernelFeatures], device: DeviceSize, explain: bool) -> None:
    short = short_names(kernel.name for kernel in kernels)
    for kernel in kernels:
        target = f", target {kernel.target}" if kernel.target else ""
        print(printable(f"{short[kernel.name]}  ({_place(kernel)}{target})"))
        counts = kernel.per_thread
        rows = [[_number(counts[name]) for name in PAPER_FEATURES]]
        print_table(PAPER_FEATURES, rows, right=PAPER_FEATURES)
        further = (f"{name} {_number(counts[name])}" for name in FURTHER_FEATURES if counts[name])
        lines = [f"Also: {', '.join(further)}", _traffic_line(kernel, device)]
        if kernel.fills_device(device.multiprocessors) is False:
            lines.append(
                f"The launch is too small to fill {device.multiprocessors} multiprocessors."
            )
        lines += map(assumption_line, kernel.assumptions)
        print(printable("\n".join(lines)), end="\n\n")
        if explain:
            _explain(kernel)
    print(
        "Predicted from the code, for the mean thread. "
        f"DRAM bytes are for a cold cache of {device.cache_bytes / 2**20:g} MiB."
    )


def assumption_line(assumption: Assumption) -> str:
    remedy = f" (give {assumption.flag})" if assumption.flag else ""
    return f"Assumed at {_place(assumption)}: {assumption.message}{remedy}"


def _traffic_line(kernel: KernelFeatures, device: DeviceSize) -> str:
    traffic, intensity = kernel.traffic, kernel.arithmetic_intensity(device.cache_bytes)
    if intensity is None:
        return "No global memory traffic."
    return (
        f"Bytes: {_number(traffic.requested_bytes)} requested, "
        f"{_number(traffic.footprint_bytes)} distinct, "
        f"{_number(traffic.dram_bytes(device.cache_bytes))} DRAM; "
        f"{_number(intensity)} FLOP per DRAM byte"
    )


def _explain(kernel: KernelFeatures) -> None:
    if kernel.loops:
        headers = ("loop at", "in", "iterations", "as compiled", "count is")
        print_table(headers, map(_loop_row, kernel.loops), right={"iterations"})
    else:
        print("No loop runs; the compiler may have unrolled one whole.")
    print()
    if kernel.traffic.patterns:
        columns = ("access at", "buffer", "kind", "per thread", "warp stride (B)", "footprint (B)")
        print_table(columns, map(_pattern_row, kernel.traffic.patterns), right=columns[3:])
        print()


def _loop_row(loop: LoopCount) -> list[str]:
    return [
        "  " * (loop.depth - 1) + _place(loop),
        short_names([loop.function])[loop.function],
        _number(loop.trips * loop.unrolled),
        f"{_number(loop.trips)} × {loop.unrolled} unrolled" if loop.unrolled > 1 else "",
        "assumed" if loop.assumed else "derived",
    ]


def _pattern_row(pattern: AccessPattern) -> list[str]:
    stride = pattern.warp_stride_bytes
    return [
        _place(pattern),
        pattern.buffer,
        pattern.direction,
        _number(pattern.per_thread),
        "irregular" if stride is None else _number(stride),
        _number(pattern.footprint_bytes),
    ]


def _place(item: KernelFeatures | Assumption | LoopCount | AccessPattern) -> str:
    return f"{item.file}:{item.line}" if item.line else str(item.file)


def _number(value: float) -> str:
    return f"{value:.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"
