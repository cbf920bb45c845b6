"""Reading users' files with clear errors, and writing files whole or not at all."""

import json
import math
import os
import stat
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from synergy_ml.base.errors import InputError, SynergyError

StrPath = str | os.PathLike[str]


def read_bytes(path: Path, limit_bytes: int | None = None) -> bytes:
    """A file past the limit is refused unread, and a stream as soon as it passes it."""
    most = math.inf if limit_bytes is None else limit_bytes
    blocks = []
    try:
        with path.open("rb") as file:
            stated, read = os.fstat(file.fileno()).st_size, 0
            while max(stated, read) <= most and (block := file.read(max(stated - read, 1 << 20))):
                blocks.append(block)
                read += len(block)
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}). Check the path.") from None
    if max(stated, read) > most:
        raise InputError(
            f"{path}: larger than the limit of {most / 2**20:g} MiB. Check the path, or split it."
        )
    return b"".join(blocks)


def check_output(path: Path, inputs: Iterable[Path] = ()) -> None:
    """Refuse, before any long work, an output that cannot be written or would replace an input."""
    if path.is_dir():
        raise InputError(f"{path}: is a folder. Name a file to write.")
    if path.exists() and any(other.exists() and path.samefile(other) for other in inputs):
        raise InputError(f"{path}: is also an input. Name another file to write.")
    if _is_stream(path):
        return
    folder = path.resolve().parent
    if not folder.is_dir():
        raise InputError(f"{path}: its folder does not exist. Create it, or name another file.")
    if not os.access(folder, os.W_OK):
        raise InputError(f"{path}: its folder is not writable. Name a file elsewhere.")


def write_atomically(
    path: Path, content: str | bytes, mode: int = 0o666, *, durable: bool = True
) -> None:
    """Readers see the old file or the new one, never a part. A new file gets `mode` less umask.

    Without `durable`, the write is quicker but may not survive a power cut.
    """
    data = content.encode(errors="surrogateescape") if isinstance(content, str) else content
    try:
        if _is_stream(path):
            path.write_bytes(data)
        else:
            _replace(path.resolve(), data, mode, durable)
    except OSError as error:
        raise SynergyError(f"{path}: cannot be written ({error.strerror}).") from None


def _is_stream(path: Path) -> bool:
    """Renaming over /dev/null or a pipe would destroy it."""
    return path.is_char_device() or path.is_fifo()


def _replace(path: Path, data: bytes, mode: int, durable: bool) -> None:
    draft = path.with_name(f".{os.urandom(8).hex()}.tmp")
    try:
        with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            if path.exists():
                draft.chmod(stat.S_IMODE(path.stat().st_mode) & mode)
            file.write(data)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@dataclass(frozen=True)
class JsonFormat:
    """A kind of JSON file that names its format and version, and holds data only."""

    kind: str
    version: int
    remedy: str  # what to do about a damaged file, as a sentence
    limit_mib: int = 64

    @property
    def _label(self) -> str:
        return f"synergy-ml {self.kind}"

    def dumps(self, body: Mapping[str, Any], indent: int | None = None) -> str:
        document = {"format": self._label, "version": self.version, **body}
        separators = None if indent else (",", ":")
        return json.dumps(document, indent=indent, separators=separators, allow_nan=False) + "\n"

    def write(self, path: Path, body: Mapping[str, Any], indent: int | None = None) -> None:
        write_atomically(path, self.dumps(body, indent))

    def read(self, path: Path) -> dict[str, Any]:
        """The document, of this version or an older one. `core.schemas` checks its other keys."""
        content = read_bytes(path, self.limit_mib << 20)
        try:
            document = json.loads(content)
        except json.JSONDecodeError as error:
            raise self.damaged(path, f"line {error.lineno}, column {error.colno}") from None
        except (ValueError, RecursionError):
            raise self.damaged(path, "it is not JSON text") from None
        if not isinstance(document, dict) or document.get("format") != self._label:
            raise InputError(f"{path}: not a {self._label} file. {self.remedy}")
        version = document.get("version")
        if type(version) is not int or version < 1:
            raise self.damaged(path, "key 'version'")
        if version > self.version:
            raise InputError(
                f"{path}: {self.kind} format version {version} is newer than this release reads "
                f"({self.version}). Upgrade synergy-ml."
            )
        return document

    def damaged(self, path: Path, place: str) -> InputError:
        return InputError(f"{path}: damaged {self.kind} file ({place}). {self.remedy}")
