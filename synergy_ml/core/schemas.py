"""Stored JSON files, checked against a schema so that damage is named by its place.

A schema is a `msgspec.Struct` or a dataclass. What its types cannot say, its `__post_init__`
checks with `require`. Keys that it does not name are ignored.
"""

from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta

from synergy_ml.base.files import JsonFormat

T = TypeVar("T")

# Bounded, so that they are never NaN and no sum of them overflows.
Number = Annotated[float, Meta(ge=-1e30, le=1e30)]
Amount = Annotated[float, Meta(ge=0, le=1e30)]
Positive = Annotated[float, Meta(ge=1e-30, le=1e30)]
Count = Annotated[int, Meta(ge=0, le=10**18)]


def require(condition: object, problem: str) -> None:
    if not condition:
        raise ValueError(problem)


def read_document(path: Path, kind: JsonFormat, schema: type[T]) -> T:
    return checked(kind.read(path), schema, path, kind)


def checked(document: Any, schema: type[T], path: Path, kind: JsonFormat) -> T:
    """A document of that kind, or a part of one, which was read from `path`."""
    try:
        return msgspec.convert(document, schema)
    except ValueError as error:
        raise kind.damaged(path, str(error).replace("`", "")[:200]) from None


def write_document(path: Path, kind: JsonFormat, body: object, indent: int | None = None) -> None:
    kind.write(path, msgspec.to_builtins(body, enc_hook=lambda array: array.tolist()), indent)
