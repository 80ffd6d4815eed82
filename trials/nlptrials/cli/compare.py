"""`nlptrials compare`"""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from nlptrials import plugins
from nlptrials.cli.options import Json, Plugins
from nlptrials.cli.output import print_json, print_table
from nlptrials.console import warn


def command(
    runs: Annotated[
        list[Path], Argument(metavar="RUN RUN...", help="Run folders. The first is the reference.")
    ],
    metric: Annotated[
        str | None, Option("--metric", metavar="NAME", help="Default: the first run's.")
    ] = None,
    plugin: Plugins = None,
    as_json: Json = False,
) -> None:
    """Say whether runs differ by more than noise."""
    plugins.load(plugin or ())
    from nlptrials.analysis.compare import compare

    found = compare(runs, metric)
    if as_json:
        print_json(found)
        return
    interval = f"{100 * found['confidence']:.3g}% interval"
    header = ("run", "seeds", found["metric"], "std", "difference", interval, "verdict")
    print_table(header, map(_line, found["runs"]))
    first, *others = found["runs"]
    rows = "rows, out of fold" if found.get("out_of_fold") else "validation rows"
    print()
    for run in others:
        claim = f"{run['run']} is {run['verdict']} than {first['run']} by more than noise"
        if run["verdict"] == "noise":
            claim = f"The difference between {run['run']} and {first['run']} is within noise"
        print(f"{claim}, on {found['rows']:,} {rows}.")
    warn(*found["warnings"])


def _line(run: dict[str, Any]) -> list[Any]:
    scores = [run[key] for key in ("run", "seeds", "mean", "std")]
    if "verdict" not in run:
        return [*scores, None, None, "reference"]
    low, high = run["interval"]
    return [*scores, f"{run['difference']:+.4f}", f"{low:+.4f} to {high:+.4f}", run["verdict"]]
