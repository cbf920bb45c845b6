"""Which job may borrow which GPUs. The prolog writes a file, and the epilog deletes it.

So no request can make a grant, and one is revoked even while the keeper is down or stuck.
"""

import logging
import os
from dataclasses import asdict, dataclass
from pathlib import Path

from synergy_ml.base.errors import SynergyError
from synergy_ml.base.files import JsonFormat, write_state
from synergy_ml.keeper.peers import Peer

_FORMAT = JsonFormat("grant", 1, "Delete it; the job then runs at the default clocks.")

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Grant:
    job: int
    uid: int
    since_ticks: int  # after boot, as /proc dates a process
    devices: tuple[str, ...] = ()
    refusal: str | None = None  # why there are no devices, for the job's user

    def covers(self, peer: Peer) -> bool:
        """What an earlier job of the same user left running is no part of this one."""
        return peer.uid == self.uid and int(peer.birth or -1) >= self.since_ticks


class Grants:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._seen: dict[tuple[str, int, int], Grant | None] = {}

    def put(self, grant: Grant) -> None:
        self._folder.mkdir(mode=0o700, exist_ok=True)
        write_state(self._path(grant.job), _FORMAT.dumps(asdict(grant)), 0o600, durable=False)

    def remove(self, job: int) -> None:
        self._path(job).unlink(missing_ok=True)

    def current(self) -> list[Grant]:
        """Reads only the files that are new since the last call."""
        try:
            with os.scandir(self._folder) as entries:
                files = [entry for entry in entries if entry.name.endswith(".json")]
        except FileNotFoundError:
            files = []
        seen = {}
        for file in files:
            try:
                key = file.name, file.inode(), file.stat().st_ctime_ns
            except FileNotFoundError:
                continue
            seen[key] = self._seen[key] if key in self._seen else _read(Path(file.path))
        self._seen = seen
        return [grant for grant in seen.values() if grant]

    def _path(self, job: int) -> Path:
        return self._folder / f"{job}.json"


def _read(path: Path) -> Grant | None:
    try:
        document = _FORMAT.read(path)
        numbers = [document.get(key) for key in ("job", "uid", "since_ticks")]
        devices, refusal = document.get("devices"), document.get("refusal")
        if not (
            all(type(number) is int and number >= 0 for number in numbers)
            and path.stem == str(document["job"])
            and isinstance(devices, list)
            and all(isinstance(text, str) for text in [*devices, refusal or ""])
        ):
            raise _FORMAT.damaged(path, "a key is missing or malformed")
    except SynergyError as error:
        _log.error("%s", error)
        return None
    return Grant(document["job"], document["uid"], document["since_ticks"], (*devices,), refusal)
