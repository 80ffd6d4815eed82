"""`nlptrials compare`"""

import math
from typing import Annotated, Any

from typer import Argument, Exit, Option

from nlptrials import plugins
from nlptrials.cli import options
from nlptrials.cli.output import print_json, print_table, shortened
from nlptrials.console import warn
from nlptrials.errors import UserError
from nlptrials.files import expanded

NOT_WITHIN_MARGIN = 3  # An exit code. Errors have 1 and 2.
LINES_SHOWN = 10

Runs = Annotated[
    list[str],
    Argument(
        metavar="RUN RUN... [KEY=VALUE]...",
        help="Run folders. The first is the reference. With --data, any models, and `data` keys.",
    ),
]
Metric = Annotated[str | None, Option("--metric", metavar="NAME", help="Default: the first run's.")]
Margin = Annotated[
    float | None,
    Option("--margin", metavar="X", help="Exit with 3 if a later run may be worse by over X."),
]
Split = Annotated[
    str | None,
    Option("--split", metavar="NAME", help="test or validation. Default: test, if they share it."),
]


def command(
    runs: Runs,
    metric: Metric = None,
    data: options.Data = None,
    margin: Margin = None,
    split: Split = None,
    by: options.By = None,
    include_seen: options.IncludeSeen = False,
    device: options.Device = "auto",
    trust: options.Trust = False,
    plugin: options.Plugins = None,
    as_json: options.Json = False,
) -> None:
    """Say whether runs or models differ by more than noise."""
    overrides = [word for word in runs if word.startswith("data.") and "=" in word]
    names = [word for word in runs if word not in overrides]
    _check(names, overrides, data, margin, split)
    plugins.load(plugin or ())
    from nlptrials.analysis.compare import compare

    if data is None:
        from nlptrials.analysis.compare.runs import read_runs

        comparison = read_runs([expanded(name) for name in names], split)
    else:
        from nlptrials.analysis.compare.models import score_models
        from nlptrials.loading import load
        from nlptrials.runs.seen import seen_for_scoring

        keys = options.data_keys(overrides)
        models = [(name, load(name, device, trust=trust)) for name in names]
        seen = {} if include_seen else seen_for_scoring(names, data)
        comparison = score_models(models, data, keys, metric, seen)
    found = compare(comparison, metric, margin, by or ())
    if as_json:
        print_json(found)
    else:
        _show(found, data)
    if not all(run.get("no_worse", True) for run in found["runs"]):
        raise Exit(NOT_WITHIN_MARGIN)


def _check(
    names: list[str],
    overrides: list[str],
    data: str | None,
    margin: float | None,
    split: str | None,
) -> None:
    if len(names) < 2:
        raise UserError("compare needs two run folders or more: nlptrials compare RUN RUN...")
    if overrides and data is None:
        raise UserError(f"{overrides[0]} says how to read a file. Add --data FILE, or remove it.")
    if split and data is not None:
        raise UserError("--split and --data each name the rows to compare on. Remove one.")
    if margin is not None and not 0 <= margin < math.inf:
        raise UserError(f"--margin is {margin}. Give the fall that you can accept, such as 0.01.")


def _show(found: dict[str, Any], file: str | None) -> None:
    interval = f"{100 * found['confidence']:.3g}% interval"
    header = ("run", "seeds", found["metric"], "std", "difference", interval, "verdict")
    print_table(header, map(_line, found["runs"]))
    first, *others = found["runs"]
    rows = f"rows of {file}" if file else f"{found['scored_on']} rows"
    rows = "rows, out of fold" if found.get("out_of_fold") else rows
    groups = f", in {found['groups']:,} groups" if found.get("groups", 1) > 1 else ""
    for run in others:
        _show_classes(run)
        if "slice_metric" in found:
            _show_slices(run, found["slice_metric"])
    print()
    for run in others:
        claim = f"{run['run']} is {run['verdict']} than {first['run']} by more than noise"
        if run["verdict"] == "noise":
            claim = f"The difference between {run['run']} and {first['run']} is within noise"
        print(f"{claim}, on {found['rows']:,} {rows}{groups}.")
        if "margin" in found:
            answer = "is not worse" if run["no_worse"] else "may be worse"
            print(f"{run['run']} {answer} than {first['run']} by more than {found['margin']:g}.")
    warn(*found["warnings"])


def _line(run: dict[str, Any]) -> list[Any]:
    scores = [run[key] for key in ("run", "seeds", "mean", "std")]
    if "verdict" not in run:
        return [*scores, None, None, "reference"]
    return [*scores, f"{run['difference']:+.4f}", _range(run), run["verdict"]]


def _show_classes(run: dict[str, Any]) -> None:
    if not (classes := run.get("worse_classes")):
        return
    print(f"\nClasses whose F1 is lower in {run['run']}:")
    print_table(
        ("label", "support", "reference", "f1", "95% interval", "verdict"),
        (
            [
                *(own[key] for key in ("label", "support", "reference_f1", "f1")),
                _range(own),
                own["verdict"],
            ]
            for own in classes[:LINES_SHOWN]
        ),
    )
    _say_the_rest(len(classes))


def _show_slices(run: dict[str, Any], metric: str) -> None:
    slices = run["worse_slices"]
    if not slices:
        print(f"\nNo slice has a worse {metric} in {run['run']}.")
        return
    print(f"\nSlices whose {metric} is worse in {run['run']}:")
    keys = ("column", "value", "rows", "reference", "score")
    print_table(
        ("column", "value", "rows", "reference", metric, "interval", "verdict"),
        (
            [*(shortened(own[key]) for key in keys), _range(own), own["verdict"]]
            for own in slices[:LINES_SHOWN]
        ),
    )
    _say_the_rest(len(slices))


def _say_the_rest(count: int) -> None:
    if count > LINES_SHOWN:
        print(f"and {count - LINES_SHOWN:,} more, which --json lists")


def _range(line: dict[str, Any]) -> str | None:
    return "{:+.4f} to {:+.4f}".format(*line["interval"]) if line["interval"] else None
