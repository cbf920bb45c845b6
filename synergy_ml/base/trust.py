"""Whether a path is root's alone, so that code which runs as root may use it."""

import os
import stat
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from synergy_ml.base.errors import SynergyError

_MOST_LINKS = 40
REMEDY = "Root uses only what root alone can change, the folders above it included."


def weak_point(path: Path) -> Path | None:
    """The first place on the way to `path` that another user could change, through links too.

    Where the path does not exist, the question is who could create it.
    """
    here, ahead, links = Path("/"), list(path.absolute().parts[1:]), 0
    while ahead:
        step = Path(os.path.normpath(here / ahead.pop(0)))
        try:
            status = step.lstat()
        except (FileNotFoundError, NotADirectoryError):
            break
        if status.st_uid != 0 or links > _MOST_LINKS:
            return step
        if stat.S_ISLNK(status.st_mode):
            links += 1
            here, ahead = Path("/"), [*(here / step.readlink()).parts[1:], *ahead]
        # In a sticky folder such as /tmp, no one else can replace what is root's.
        elif _others_write(status) and not status.st_mode & stat.S_ISVTX:
            return step
        else:
            here = step
    return here if _others_write(here.stat()) else None


def weak_points_below(folder: Path) -> Iterator[Path]:
    for parent, folders, files in os.walk(folder):
        for path in (Path(parent, name) for name in (*folders, *files)):
            status = path.lstat()
            if stat.S_ISLNK(status.st_mode):
                yield from filter(None, [weak_point(path)])
            elif status.st_uid != 0 or _others_write(status):
                yield path


def code_places() -> list[Path]:
    """Where this process gets its code from."""
    libraries = os.environ.get("LD_LIBRARY_PATH")
    places = [sys.executable, *sys.path, *(libraries.split(os.pathsep) if libraries else ())]
    return [*map(Path, places), Path(__file__).parents[1]]


def require_roots_alone(paths: Iterable[Path]) -> None:
    if weak := next(filter(None, map(weak_point, paths)), None):
        raise SynergyError(f"{weak} can be changed by a user other than root. {REMEDY}")


def _others_write(status: os.stat_result) -> bool:
    return bool(status.st_mode & (stat.S_IWOTH | (stat.S_IWGRP if status.st_gid else 0)))
