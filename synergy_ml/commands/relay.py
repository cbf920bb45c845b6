"""Copies a program's output while watching it."""

import os
import select
import termios
import threading
import time
import tty
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

_CHUNK_BYTES = 1 << 20  # more than a pipe holds
_DRAIN_S = 1.0


@contextmanager
def relayed_output(destination: int, observe: Callable[[bytes], None]) -> Iterator[int]:
    """A descriptor whose bytes are observed, and copied unchanged to `destination`."""
    if os.isatty(destination):  # the program should go on seeing a terminal
        source, sink = os.openpty()
        tty.setraw(sink)
        termios.tcsetwinsize(sink, termios.tcgetwinsize(destination))
    else:
        source, sink = os.pipe()
    ended = threading.Event()
    relay = threading.Thread(target=_relay, args=(source, destination, observe, ended), daemon=True)
    relay.start()
    try:
        yield sink
    finally:
        os.close(sink)
        ended.set()
        relay.join()


def _relay(
    source: int, destination: int, observe: Callable[[bytes], None], ended: threading.Event
) -> None:
    def copy_some() -> None:
        if select.select([source], [], [], 0.1)[0]:
            if not (chunk := os.read(source, _CHUNK_BYTES)):
                raise EOFError
            observe(chunk)
            while chunk:
                select.select([], [destination], [])
                chunk = chunk[os.write(destination, chunk) :]

    with suppress(OSError, EOFError):
        while not ended.is_set():
            copy_some()
        copy_some()  # what the program left, however slow the reader is
        deadline_s = time.monotonic() + _DRAIN_S
        while time.monotonic() < deadline_s:  # a background child may never close its copy
            copy_some()
    os.close(source)  # if the reader has left, this passes the broken pipe on
