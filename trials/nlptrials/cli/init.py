"""`nlptrials init`"""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from nlptrials import console
from nlptrials.cli.options import Json, Overrides
from nlptrials.cli.output import print_json
from nlptrials.io.outputs import Output


def command(
    source: Annotated[
        str, Argument(metavar="TASK|FILE", help="A benchmark, or a file, folder or URL.")
    ],
    overrides: Overrides = None,
    text: Annotated[
        list[str] | None,
        Option(
            metavar="COL", help="A name, or a position from 0. Two are a pair; more are joined."
        ),
    ] = None,
    label: Annotated[
        list[str] | None, Option(metavar="COL", help="Repeat it for a 0/1 column for each label.")
    ] = None,
    out: Annotated[Path | None, Option(metavar="FILE", help="Write the YAML here.")] = None,
    json: Json = False,
) -> None:
    """Print an experiment YAML for a benchmark or your own file."""
    output = Output.new_file(out) if out else None
    out = output.path if output else None
    from nlptrials.config.document import override
    from nlptrials.project.init import init

    columns: dict[str, Any] = {}
    for key, given in (("data.text", text), ("data.label", label)):
        found = [int(name) if name.isdecimal() and len(name) < 4 else name for name in given or ()]
        if found:
            joined = key == "data.text" and len(found) > 2
            columns[key] = [found] if joined else found if len(found) > 1 else found[0]
    document, yaml = init(source, override(override({}, columns), overrides or ()), out)
    if output:
        with output.writing() as draft:
            draft.write_text(yaml, encoding="utf-8")
        console.say(f"Wrote {out}")
    if json:
        print_json(document)
    elif not out:
        print(yaml, end="")
