"""Finds, on the device, writes outside the rows that a piece of a split launch owns.

Each output has a twin buffer, which follows it only in the rows of the piece that has just run.
Any other difference between the two is a write that gathering would lose. Which rows a kernel
writes may depend on its data, so every run is checked.
"""

from typing import Any

import numpy as np

from synergy_ml.launch.opencl import cl

_ITEM_BYTES = 256
_GROUP_ITEMS = 64

DIFFERS = f"""
__kernel void differs(
    __global const uchar *a, __global const uchar *b, ulong first, ulong end, __global int *found
) {{
    ulong at = first + {_ITEM_BYTES} * get_global_id(0), stop = min(at + {_ITEM_BYTES}, end);
    uchar16 bits = 0;
    for (; at + 16 <= stop; at += 16) bits |= vload16(0, a + at) ^ vload16(0, b + at);
    for (; at < stop; at++) bits.x |= a[at] ^ b[at];
    if (any(bits != (uchar16)0)) *found = 1;
}}
"""


class WriteCheck:
    """Of one output's buffer. Offsets and sizes are in bytes."""

    def __init__(self, queue: Any, differs: Any, buffer: Any) -> None:
        self._queue, self._differs, self._buffer = queue, differs, buffer
        self._twin = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, buffer.size)
        self._found = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, 4)

    def begin(self) -> None:
        cl.enqueue_copy(self._queue, self._found, np.zeros(1, np.int32))
        self.accept(0, self._buffer.size)

    def compare(self, offset: int, size: int) -> None:
        groups = -(-size // (_ITEM_BYTES * _GROUP_ITEMS))
        args = self._buffer, self._twin, np.uint64(offset), np.uint64(offset + size), self._found
        self._differs(self._queue, (groups * _GROUP_ITEMS,), (_GROUP_ITEMS,), *args)

    def accept(self, offset: int, size: int) -> None:
        where = {"src_offset": offset, "dst_offset": offset, "byte_count": size}
        cl.enqueue_copy(self._queue, self._twin, self._buffer, **where)

    def found_any(self) -> bool:
        self.compare(0, self._buffer.size)
        cl.enqueue_copy(self._queue, found := np.empty(1, np.int32), self._found)
        return bool(found[0])
