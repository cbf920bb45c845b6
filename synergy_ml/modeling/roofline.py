"""DRAM time against core time, from a mix of instructions alone.

It serves tables whose features lack what `launch_time` needs: older ones, and other extractors'.
"""

from collections.abc import Mapping

from synergy_ml.modeling.boards import Architecture
from synergy_ml.modeling.launch_time import DeviceRates, tensor_cycles
from synergy_ml.modeling.physics import REACHABLE_BANDWIDTH

# Threads' instructions, or bytes, that a multiprocessor handles in a cycle (NVIDIA, since Volta).
_ISSUE = 128
_INTEGER = 64
_SPECIAL = 16
_LOAD_STORE = 32
_SHARED_BYTES = 128
_L1_BYTES = 64
_TEXTURE = 4
_BARRIER = 16
_DIVISION_INSTRUCTIONS = 10
_USUAL_UTILISATION = 0.5  # of the busiest unit, in a real kernel that is not waiting for DRAM
_THREADS_TO_SATURATE_DRAM = 512  # on each multiprocessor
_BALANCES = (0.01, 100.0)


def balance(counts: Mapping[str, float], device: DeviceRates) -> float:
    """DRAM time over core time at the default clocks. Above 1, a kernel is memory-bound."""
    count = device.multiprocessors
    dram_bytes = device.dram_bytes_per_s / count / device.core_hz
    # Tables from elsewhere lack the traffic estimate: every access then moves one word.
    moved = counts.get("dram_bytes", counts.get("gl_bytes", 4 * counts.get("gl_access", 0.0)))
    memory_cycles = moved / (REACHABLE_BANDWIDTH * dram_bytes)
    if threads := counts.get("threads"):
        busy = min(counts.get("blocks") or threads, count)
        memory_cycles *= min(1.0, threads / busy / _THREADS_TO_SATURATE_DRAM) * busy / count
    ratio = memory_cycles / (_core_cycles(counts, device.architecture) or 1.0)
    return min(max(ratio, _BALANCES[0]), _BALANCES[1])


def _core_cycles(counts: Mapping[str, float], rates: Architecture) -> float:
    """Of one multiprocessor, for one thread."""

    def total(*names: str) -> float:
        return sum([counts[name] for name in names if name in counts])

    floats, integers = total("float_add", "float_mul"), total("int_add", "int_mul", "int_bw")
    accesses = total("gl_access", "loc_access", "private_access", "shuffle")
    divisions = total("float_div", "int_div")
    instructions = total("instructions") or floats / 2 + integers + accesses + total("sf")
    busiest = max(
        (instructions + _DIVISION_INSTRUCTIONS * divisions) / _ISSUE,
        (floats - total("fp64") - total("fp16") / 2) / rates.fp32_flop,
        total("fp64") / rates.fp64_flop,
        integers / _INTEGER,
        (total("sf") + divisions) / _SPECIAL,
        accesses / _LOAD_STORE,
        total("loc_bytes") / _SHARED_BYTES + total("sector_bytes") / _L1_BYTES,
        float(tensor_cycles(counts, rates)),
    )
    cycles = max(busiest / _USUAL_UTILISATION, total("texture") / _TEXTURE)
    return cycles + total("barrier") / _BARRIER
