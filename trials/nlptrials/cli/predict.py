"""`nlptrials predict`"""

import contextlib
import functools
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from nlptrials import console
from nlptrials.cli.options import Device, Json, Model, Plugins, Precision, Trust, data_keys
from nlptrials.cli.output import print_json
from nlptrials.errors import UserError
from nlptrials.files import expanded
from nlptrials.io.outputs import Kept


def command(
    model: Model,
    arguments: Annotated[
        list[str] | None,
        Argument(
            metavar="[FILE | -] [data.KEY=VALUE]...",
            help="A table or plain lines, and how to read it: data.text=body.",
        ),
    ] = None,
    text: Annotated[list[str] | None, Option("--text", metavar="TEXT", help="One text.")] = None,
    pair: Annotated[
        str | None, Option(metavar="TEXT", help="The second text of a pair, or the context.")
    ] = None,
    task: Annotated[
        str | None, Option("--task", metavar="TASK", help="Write a GLUE submission.")
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="A .csv, .tsv, .xlsx, .jsonl or .json file.")
    ] = None,
    logits: Annotated[bool, Option("--logits", help="Add the model's raw outputs.")] = False,
    explain: Annotated[
        bool, Option("--explain", help="Add each word's weight, and the nearest training rows.")
    ] = False,
    device: Device = "auto",
    precision: Precision = None,
    trust: Trust = False,
    plugin: Plugins = None,
    json: Json = False,
) -> None:
    """Predict, with one result for each row, in order."""
    overrides = [a for a in arguments or () if a.startswith("data.") and "=" in a]
    files = [a for a in arguments or () if a not in overrides]
    if len(files) + (text is not None) + (task is not None) != 1:
        raise UserError(
            "Give one of FILE, - (standard input), --text TEXT and --task TASK. "
            "Overrides start with `data.`, as in data.text=body."
        )
    if text and len(text) > 1:
        raise UserError(
            "--text takes one text. Put a subject and its body in the same --text, the second "
            "text of a pair in --pair, and several texts in a file."
        )
    if text is None and pair is not None:
        raise UserError("--pair is the second text of a pair. Give the first with --text.")
    if text is not None and overrides:
        raise UserError("`data` keys say how to read a file, and --text is none. Remove them.")
    if task is not None and (logits or explain or (json and not out)):
        raise UserError(
            "A submission is a TSV file of labels. Leave out --logits, --explain and --json."
        )
    from nlptrials.inference import streaming
    from nlptrials.inference.protected import protected_files
    from nlptrials.inference.results import Destination
    from nlptrials.loading import load

    settings = data_keys(overrides)
    opened = functools.partial(
        load, model, device, precision=precision, trust=trust, plugins=plugin or ()
    )
    keep = [*_inputs(files), *protected_files(model)] if out else []
    if task is not None:
        written = streaming.write_submission(opened, task, settings, out, keep)
    else:
        destination = Destination.of(out, keep, json, logits, explain)
        for file in files:
            streaming.check_exists(file)
        predictor = opened()
        if files:
            rows = streaming.predict_file(predictor, files[0], settings, destination)
        else:
            texts = [given for given in (*(text or ()), pair) if given is not None]
            rows = streaming.predict_texts(predictor, texts, destination)
        written = {str(destination.output.path): rows} if destination.output else {}
    for file, count in written.items():
        console.say(f"Wrote {count:,} rows to {file}")
    if out and json:
        print_json({"files": written})


def _inputs(files: list[str]) -> Iterator[Kept]:
    for file in files:
        with contextlib.suppress(OSError):  # Standard input may be no file.
            yield Kept(sys.stdin.fileno() if file == "-" else expanded(file), "the input itself")
