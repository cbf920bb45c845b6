"""Talks to the node's service, else to the user's keeper, which it starts if there is none."""

import json
import os
import socket
import subprocess
import sys
import threading
import time
import weakref
import zlib
from contextlib import closing, suppress
from pathlib import Path

from synergy_ml.base.launcher import local_job, own_rank
from synergy_ml.keeper import protocol
from synergy_ml.keeper.errors import PERMISSION_REMEDY, DeviceError
from synergy_ml.keeper.peers import Peer, root_uid
from synergy_ml.keeper.protocol import Message
from synergy_ml.keeper.state import StateFolder

_PATIENCE_S = 30.0
_RESTART_S = 10.0
_ATTEMPTS = 3


class KeeperClient:
    """The clocks that it sets last until `close`, or until this process ends in any way."""

    def __init__(self, folder: StateFolder | None = None) -> None:
        self._folder = folder or StateFolder.in_use()
        self._team = str(zlib.crc32(os.fsencode(local_job()))) if own_rank() else None
        self._connection: socket.socket | None = None
        self._lock = threading.RLock()
        self._may_hold_clocks = False
        _clients.add(self)

    def set(
        self, vendor: str, device_id: str, core_mhz: int, mem_mhz: int | None, *, waits: bool = True
    ) -> tuple[float, float]:
        """What is left of the dwell, if that was not waited out; and when it was last asked."""
        request = {"vendor": vendor, "device": device_id, "core_mhz": core_mhz, "mem_mhz": mem_mhz}
        while True:
            reply, asked_s = self._ask({"op": "set", "team": self._team, **request})
            if not (reply["wait_s"] and waits):
                return reply["wait_s"], asked_s
            time.sleep(reply["wait_s"])

    def reset(self, device_id: str) -> float:
        """Unlocks it, and keeps others from taking it. Returns when that was asked."""
        return self._ask({"op": "reset", "device": device_id})[1]

    def check(self, device_id: str) -> None:
        """Raises the refusal that this process would get for the device. Writes nothing."""
        self._ask({"op": "may", "device": device_id})

    def mend(self) -> Message:
        return self._ask({"op": "mend"})[0]

    def close(self) -> dict[str, str]:
        """Returns once the clocks are back, with the cause for each device where they are not."""
        with self._lock:
            if not self._may_hold_clocks:
                self._disconnect()
                return {}
            try:
                self._ask({"op": "release"})
                # What a release could not restore, or a dead keeper left, is still journalled.
                restored = self.mend()["restored"]
            finally:
                self._may_hold_clocks = False
                self._disconnect()
        return {device: cause for device, cause in restored.items() if cause}

    def _ask(self, request: Message) -> tuple[Message, float]:
        """Every request can be repeated, so a keeper that has died is simply replaced."""
        with self._lock:
            for _ in range(_ATTEMPTS):
                connection = self._connection = self._connection or connect(self._folder)
                self._may_hold_clocks |= request["op"] == "set"
                started_s = time.monotonic()
                try:
                    reply = _exchange(connection, request)
                except BaseException as error:
                    self._disconnect()  # a late reply would be taken for the next one
                    if isinstance(error, TimeoutError):
                        raise DeviceError("the clock keeper does not answer") from None
                    if not isinstance(error, OSError):
                        raise
                else:
                    protocol.raise_if_refused(reply)
                    return reply, started_s
        log = "its service's log" if self._folder.is_service else self._folder.log
        raise DeviceError(f"the clock keeper keeps dying; see {log}")

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    def _disown(self) -> None:
        """In a forked child, which must neither hold its parent's clocks nor release them."""
        self._lock = threading.RLock()
        self._may_hold_clocks = False
        self._disconnect()


def permission_refusal(device_id: str, *, privileged: bool) -> str | None:
    """Why this process could not set a GPU's clocks. Where a service runs, that decides."""
    folder = StateFolder.in_use()
    if not folder.is_service:
        return None if privileged else PERMISSION_REMEDY
    try:
        with closing(KeeperClient(folder)) as client:
            client.check(device_id)
    except DeviceError as error:
        return f"{str(error)[:1].upper()}{str(error)[1:]}."
    return None


_clients: weakref.WeakSet[KeeperClient] = weakref.WeakSet()


def _disown_all() -> None:
    for client in _clients:
        client._disown()


os.register_at_fork(after_in_child=_disown_all)


def _exchange(connection: socket.socket, request: Message) -> Message:
    connection.sendall(protocol.encode(request), socket.MSG_NOSIGNAL)
    line = b""
    while not line.endswith(b"\n"):
        if not (received := connection.recv(65536)):
            raise ConnectionResetError
        line += received
    reply: Message = json.loads(line)
    return reply


def connect_if_running(folder: StateFolder) -> socket.socket | None:
    connection = socket.socket(socket.AF_UNIX)
    connection.settimeout(_PATIENCE_S)
    with suppress(OSError), folder.socket_address() as address:
        connection.connect(address)
        return connection
    connection.close()
    return None


def _connect_to_service(folder: StateFolder) -> socket.socket:
    deadline_s = time.monotonic() + _RESTART_S
    while (connection := connect_if_running(folder)) is None:
        if time.monotonic() > deadline_s:
            raise DeviceError(
                f"the keeper's service at {folder.path} is down; tell the administrator"
            )
        time.sleep(0.05)
    if Peer.of(connection).uid not in (0, root_uid()):
        connection.close()
        raise DeviceError(f"the keeper at {folder.path} is not root's; check SYNERGY_SERVICE_DIR")
    return connection


def connect(folder: StateFolder) -> socket.socket:
    """Waits for a service, and starts a private keeper."""
    if folder.is_service:
        return _connect_to_service(folder)
    folder.prepare()
    deadline_s = time.monotonic() + _PATIENCE_S
    while (connection := connect_if_running(folder)) is None:
        if time.monotonic() > deadline_s:
            raise DeviceError(f"the clock keeper did not start; see {folder.log}")
        try:
            _start_keeper(folder)
        except (OSError, subprocess.TimeoutExpired) as error:
            raise DeviceError(f"the clock keeper did not start: {error}") from None
    return connection


def _start_keeper(folder: StateFolder) -> None:
    """Returns when it listens, or has found that another keeper has the folder."""
    package_parent = str(Path(__file__).resolve().parents[2])
    search_path = os.pathsep.join(filter(None, [package_parent, os.environ.get("PYTHONPATH")]))
    flags = os.O_RDWR | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW
    with os.fdopen(os.open(folder.log, flags, 0o600), "rb") as log:
        earlier_bytes = log.seek(0, os.SEEK_END)
        status = subprocess.call(
            [sys.executable, "-P", "-m", "synergy_ml.keeper", folder.path],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            env={**os.environ, "PYTHONPATH": search_path},
            start_new_session=True,
            timeout=_PATIENCE_S,
        )
        if status:
            log.seek(earlier_bytes)
            lines = log.read().decode(errors="replace").splitlines() or [f"status {status}"]
            raise DeviceError(f"the clock keeper did not start: {lines[-1]}")
