"""Arguments that several commands share."""

import importlib.util
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from nlptrials.errors import UserError

Config = Annotated[Path, Argument(metavar="CONFIG", help="An experiment YAML.")]
Overrides = Annotated[
    list[str] | None,
    Argument(metavar="[KEY=VALUE]...", help="Replace a dotted key: hyperparameters.epochs=2."),
]
Model = Annotated[
    str,
    Argument(metavar="MODEL", help="A run folder, model folder, checkpoint, export or hub name."),
]
Device = Annotated[str, Option("--device", metavar="D", help="auto, cpu, cuda or cuda:N.")]
Precision = Annotated[
    str | None,
    Option("--precision", metavar="P", help="fp32 (the default), bf16, fp16 or auto."),
]
Task = Annotated[
    str | None, Option("--task", metavar="TASK", help="Score on a benchmark's dev set.")
]
Data = Annotated[str | None, Option("--data", metavar="FILE", help="Score on a labelled file.")]
Limit = Annotated[
    int | None, Option("--limit", metavar="N", min=1, help="Score the first N rows only.")
]
By = Annotated[
    list[str] | None,
    Option("--by", metavar="COLUMN", help="Also score each value of a column, or `length`."),
]
Trust = Annotated[
    bool, Option("--trust", help="Open a TorchScript or pt2 export, which is a program.")
]
IncludeSeen = Annotated[
    bool, Option("--include-seen", help="Also score the rows that a model has trained on.")
]
Plugins = Annotated[
    list[str] | None,
    Option("--plugin", metavar="FILE", help="A plug-in's .py file or module. Repeat it for more."),
]
Json = Annotated[bool, Option("--json", help="Print one JSON document.")]


def need_extra(doing: str, libraries: tuple[str, ...], extra: str) -> None:
    if missing := [name for name in libraries if importlib.util.find_spec(name) is None]:
        raise UserError(f"{doing} needs {', '.join(missing)}: pip install 'nlptrials[{extra}]'.")


def data_keys(overrides: list[str] | None) -> dict[str, Any]:
    from nlptrials.config.document import override

    settings = override({"data": {}}, overrides or ())
    if list(settings) != ["data"] or not isinstance(settings["data"], dict):
        raise UserError("This command takes only overrides of `data` keys: data.label=stars.")
    return settings["data"]
