"""What `schedule` and `explore` share."""

from pathlib import Path
from typing import Annotated, Any, Protocol

import typer

from synergy_ml.cli._output import print_json, print_text

IdlePowerOption = Annotated[
    list[str] | None,
    typer.Option(metavar="DEVICE=W", help="Of a device, or of `host`. May be repeated."),
]


class PlacedFinding(Protocol):
    def to_dict(self) -> dict[str, Any]: ...

    def plot(self, path: Path) -> None: ...


def show(found: PlacedFinding, *, as_json: bool, plot: Path | None) -> None:
    """The figures come first, so that a plot that fails does not lose them."""
    if as_json:
        print_json(found.to_dict())
    else:
        print_text(str(found))
    if plot:
        found.plot(plot)
