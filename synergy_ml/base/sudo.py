"""The user who called `sudo`. Root is needed for the GPU; the program and its files are theirs."""

import os
import pwd
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from synergy_ml.base.trust import weak_point


class Caller(NamedTuple):
    uid: int
    gid: int
    groups: list[int]
    environment: dict[str, str]  # what `sudo` has replaced by root's


def sudo_caller() -> Caller | None:
    """None unless this process is root on another user's behalf."""
    uid, gid = (os.environ.get(name, "") for name in ("SUDO_UID", "SUDO_GID"))
    if os.geteuid() or not uid.isdecimal() or not int(uid):
        return None
    groups, environment = [int(gid)] if gid.isdecimal() else [], {}
    with suppress(KeyError):  # a container's user may have no entry
        entry = pwd.getpwuid(int(uid))
        groups += os.getgrouplist(entry.pw_name, entry.pw_gid)
        environment = {"HOME": entry.pw_dir, "USER": entry.pw_name, "LOGNAME": entry.pw_name}
    return Caller(int(uid), groups[0] if groups else int(uid), groups, environment)


@contextmanager
def callers_rights(path: Path) -> Iterator[None]:
    """This thread uses files as the caller does, unless root alone controls the way to `path`.

    So a link that the program has left there cannot lead root to a file of the system's.
    """
    caller = sudo_caller()
    if not (caller and weak_point(path) and (path.is_symlink() or weak_point(path.parent))):
        yield
        return
    import ctypes

    libc = ctypes.CDLL(None)
    os.setgroups(caller.groups)  # root needs none of its own
    earlier_gid, earlier_uid = libc.setfsgid(caller.gid), libc.setfsuid(caller.uid)
    try:
        yield
    finally:
        libc.setfsuid(earlier_uid)
        libc.setfsgid(earlier_gid)


def give_to_caller(made: int | Path) -> None:
    """An open file, or a temporary folder, that root has just made. Read in that folder only with
    `callers_rights`."""
    if (caller := sudo_caller()) and os.stat(made).st_uid == 0:  # noqa: PTH116 (or a descriptor)
        with suppress(PermissionError):  # some file systems have no owners
            os.chown(made, caller.uid, caller.gid)


def open_to_caller(socket_path: Path) -> None:
    """A socket in a folder of its own. The folder stays root's, and others stay out."""
    if caller := sudo_caller():
        socket_path.chmod(0o600)
        os.chown(socket_path, caller.uid, caller.gid)
        socket_path.parent.chmod(0o711)
