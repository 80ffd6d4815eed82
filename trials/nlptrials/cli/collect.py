"""`nlptrials collect`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from nlptrials.cli.options import Device, Json, Overrides, Plugins
from nlptrials.cli.output import print_json
from nlptrials.cli.run import summarise


def command(
    experiment: Annotated[int, Argument(metavar="EXPERIMENT_ID", help="As `det` printed it.")],
    out: Annotated[Path, Option(metavar="DIR", help="A new run folder.")],
    overrides: Overrides = None,
    master: Annotated[
        str | None, Option("--master", "-m", metavar="URL", help="Default: $DET_MASTER.")
    ] = None,
    device: Device = "auto",
    plugins: Plugins = None,
    json: Json = False,
) -> None:
    """Turn a Determined experiment, finished or not, into a run folder."""
    from nlptrials.search.collect import collect

    result = collect(experiment, out, master, overrides or (), plugins or (), device)
    if json:
        print_json(result.to_json() | {"out": str(out)})
    else:
        summarise(result, str(out))
