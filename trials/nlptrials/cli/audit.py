"""`nlptrials audit`"""

import dataclasses
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from nlptrials import console
from nlptrials.cli.options import Config, Device, Json, Overrides
from nlptrials.cli.output import print_json, print_table, run_command, shortened
from nlptrials.errors import UserError

SHOWN = 10
MORE_LABELS = {
    "yes": "More labels should pay",
    "no": "More labels are unlikely to pay",
    "unclear": "These rows cannot tell whether more labels would pay",
}

Out = Annotated[
    Path | None,
    Option("--out", metavar="FILE", help="A new .csv, .tsv or .xlsx to correct and train on."),
]
ToLabel = Annotated[
    int, Option("--to-label", metavar="N", min=1, help="How many unlabelled rows to pick.")
]


def command(
    config: Config,
    overrides: Overrides = None,
    out: Out = None,
    to_label: ToLabel = 50,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Find likely wrong labels, confused classes, and what to label next."""
    from nlptrials.data.plugged import as_files
    from nlptrials.inference.results import SPREADSHEETS
    from nlptrials.io.cache import Cache
    from nlptrials.io.outputs import Output
    from nlptrials.project.audit import ONLY_A_SUSPECT, audit
    from nlptrials.project.audit.rows import read_rows
    from nlptrials.project.audit.sheet import write_sheet
    from nlptrials.runs.configs import open_config

    experiment = open_config(config, overrides)
    if out and out.suffix.lower() not in SPREADSHEETS:
        raise UserError(f"--out is {out}. Name a .csv, .tsv or .xlsx file; --json prints JSON.")
    output = Output.new_file(out) if out else None  # An earlier one may hold corrections.
    data, cache = as_files(experiment.data), Cache.open(experiment.data.cache)
    rows = read_rows(data, cache)
    found = audit(dataclasses.replace(experiment, data=data), rows, device, to_label)
    keys = write_sheet(output, found, rows, data, cache) if output else None
    if as_json:
        print_json(found)
    else:
        _show(found, ONLY_A_SUSPECT)
        console.warn(*(line for line in found["warnings"] if line != ONLY_A_SUSPECT))
    if keys:
        again = run_command(config, overrides, keys)
        console.say(f"Correct the labels in {out}, and then train on it: {again}")


def _show(found: dict[str, Any], caution: str) -> None:
    suspects, more = found["suspects"], found["more_labels"]
    print(
        f"{len(suspects):,} suspects in {found['rows']:,} rows, by a probe on {found['encoder']}."
    )
    print(caution)
    _table(
        "The likeliest wrong labels",
        suspects,
        "row",
        "label",
        "suggested",
        "score",
        "split",
        "text",
        "pair",
    )
    _table("Too rare to judge", found["too_rare"], "row", "label", "suggested", "text", "pair")
    _table("Confused classes", found["confusions"], "label", "predicted", "rows", "share")
    _table(
        f"Out-of-fold {found['metric']}, by training rows", found["learning_curve"], "rows", "score"
    )
    low, high = more["interval"]
    print(
        f"{MORE_LABELS[more['pays']]}: the last doubling gained {more['gain']:+.4f} "
        f"(95% interval {low:+.4f} to {high:+.4f})."
    )
    _table("To label next", found.get("to_label", []), "suggested", "text", "pair")
    if found.get("to_label") == []:
        print("\nEvery unlabelled row is a near-duplicate of a labelled one.")


def _table(title: str, lines: list[dict[str, Any]], *keys: str) -> None:
    if not lines:
        return
    header = [key for key in keys if any(key in line for line in lines[:SHOWN])]
    print(f"\n{title}:")
    print_table(header, ([shortened(line.get(key)) for key in header] for line in lines[:SHOWN]))
    if len(lines) > SHOWN:
        print(f"and {len(lines) - SHOWN:,} more, which --json lists")
