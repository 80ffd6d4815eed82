"""Arguments that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Config = Annotated[Path, Argument(metavar="CONFIG", help="An experiment YAML.")]
Overrides = Annotated[
    list[str] | None,
    Argument(metavar="[KEY=VALUE]...", help="Replace a dotted key: hyperparameters.epochs=2."),
]
Model = Annotated[
    str,
    Argument(metavar="MODEL", help="A run folder, model folder, checkpoint or hub name."),
]
Device = Annotated[str, Option("--device", metavar="D", help="auto, cpu, cuda or cuda:N.")]
Json = Annotated[bool, Option("--json", help="Print one JSON document.")]
