"""Results kept by a digest of all that they depend on. A cache that fails only costs time."""

import contextlib
import hashlib
import json
from functools import cache
from pathlib import Path
from typing import Any

from synergy_ml.base.errors import SynergyError
from synergy_ml.base.files import make_folder, write_atomically
from synergy_ml.base.folders import cache_dir, package_data


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


@cache
def _own_version() -> str:
    """Changes with the analysis itself, so that an upgrade never meets an old entry."""
    package = Path(__file__).parent
    files = [
        *package.rglob("*.py"),
        package.parent / "core/features.py",
        *package_data("features").iterdir(),
    ]
    return _digest(b"".join(path.read_bytes() for path in sorted(files) if path.is_file()))


def key(*parts: object) -> str:
    return _digest(ascii((_own_version(), *parts)).encode())


def file_digest(path: Path) -> str | None:
    try:
        return _digest(path.read_bytes()) if path.is_file() else None
    except OSError:
        return None


def _entry(name: str) -> Path:
    return cache_dir() / "analysis" / name


def load(name: str) -> Any:
    try:
        checksum, _, content = _entry(name).read_bytes().partition(b"\n")
    except (OSError, RuntimeError):  # RuntimeError: the user has no home folder
        return None
    return json.loads(content) if _digest(content).encode() == checksum else None


def store(name: str, document: object) -> None:
    """Dataclasses in the document come back as dictionaries."""
    content = json.dumps(document, default=vars).encode()
    with contextlib.suppress(OSError, RuntimeError, SynergyError):
        make_folder(_entry(name).parent, 0o700)
        write_atomically(_entry(name), _digest(content).encode() + b"\n" + content, durable=False)
