"""Things that a user should know, gathered from any thread and said once."""

import sys
import warnings
from collections import deque
from pathlib import Path
from types import FrameType
from typing import Literal, NamedTuple

from synergy_ml.base.errors import SynergyWarning

Code = Literal[
    "no-device", "refused", "not-held", "model", "analysis", "plan", "clock", "sensor", "failed",
    "progress", "advice",
]  # fmt: skip

_PACKAGE = str(Path(__file__).parents[1])
_MOST_NOTICES = 100


class Notice(NamedTuple):
    code: Code
    message: str


class Notices:
    def __init__(self, *, quiet: tuple[Code, ...] = ()) -> None:
        """Notices with a `quiet` code only go into the report, as when `run` has said them."""
        self.quiet = quiet
        self._all: dict[Notice, None] = {}
        self.unsaid: deque[str] = deque()

    @property
    def all(self) -> tuple[Notice, ...]:
        return tuple(self._all)

    def note(self, code: Code, message: str) -> None:
        """For the report only."""
        if len(self._all) < _MOST_NOTICES:
            self._all[Notice(code, message)] = None

    def warn(self, code: Code, message: str) -> None:
        is_new = (code, message) not in self._all and len(self._all) < _MOST_NOTICES
        self.note(code, message)
        if is_new and code not in self.quiet:
            self.unsaid.append(message)

    def say(self) -> None:
        """In the user's own thread, and pointing at their own line."""
        frame: FrameType | None = sys._getframe()
        level = 1
        while frame and frame.f_code.co_filename.startswith(_PACKAGE):
            frame, level = frame.f_back, level + 1
        while True:
            try:
                message = self.unsaid.popleft()
            except IndexError:
                return
            warnings.warn(message, SynergyWarning, stacklevel=level)
