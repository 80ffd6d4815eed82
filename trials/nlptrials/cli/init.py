"""`nlptrials init`"""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from nlptrials import console
from nlptrials.cli.options import Json, Overrides
from nlptrials.cli.output import print_json
from nlptrials.errors import UserError
from nlptrials.io.outputs import Output


def command(
    source: Annotated[
        str, Argument(metavar="TASK|FILE", help="A benchmark, or a file, folder or URL.")
    ],
    overrides: Overrides = None,
    text: Annotated[
        list[str] | None,
        Option(
            metavar="COL", help="A name, or a position from 0. Repeat it to join, or for a pair."
        ),
    ] = None,
    join: Annotated[
        bool | None,
        Option("--join/--pair", help="Read two --text columns as one text, or as a pair."),
    ] = None,
    label: Annotated[
        list[str] | None, Option(metavar="COL", help="Repeat it for a 0/1 column for each label.")
    ] = None,
    label_names: Annotated[
        str | None,
        Option(metavar="FILE", help="A label on each line. The data then needs no label column."),
    ] = None,
    search: Annotated[
        bool, Option("--search", help="Write a search around the default recipe.")
    ] = False,
    out: Annotated[Path | None, Option(metavar="FILE", help="Write the YAML here.")] = None,
    json: Json = False,
) -> None:
    """Print an experiment YAML for a benchmark or your own file."""
    output = Output.new_file(out) if out else None
    out = output.path if output else None
    from nlptrials.config.document import override
    from nlptrials.project.init import init

    texts, labels = _columns(text), _columns(label)
    columns: dict[str, Any] = {}
    if texts or join is not None:
        columns["data.text"] = _text_key(texts, join)
    if labels:
        columns["data.label"] = labels if len(labels) > 1 else labels[0]
    if label_names:
        columns["data.label_names"] = label_names
    given = override(override({}, columns), overrides or ())
    document, yaml = init(source, given, out, bool(label_names), search)
    if output:
        with output.writing() as draft:
            draft.write_text(yaml, encoding="utf-8")
        console.say(f"Wrote {out}")
    if json:
        print_json(document)
    elif not out:
        print(yaml, end="")


def _columns(given: list[str] | None) -> list[int | str]:
    return [int(name) if name.isdecimal() and len(name) < 4 else name for name in given or ()]


def _text_key(texts: list[int | str], join: bool | None) -> Any:
    """A subject and its body are one text, and any other two columns a pair."""
    from nlptrials.data.user_files.columns import two_readings
    from nlptrials.io.tables import names
    from nlptrials.io.tables.cells import fold_name

    if join is False and len(texts) != 2:
        raise UserError("--pair takes two columns. Give --text twice.")
    if join and len(texts) < 2:
        raise UserError("--join takes two columns or more. Give --text for each.")
    if len(texts) == 1:
        return texts[0]
    if join is None and len(texts) == 2:
        folded = {fold_name(str(name)) for name in texts}
        join = bool(folded & names.OF_HEADINGS) and folded.isdisjoint(names.QUESTION)
        console.say(two_readings(texts, is_pair=not join))
    return texts if join is False else [texts]
