"""`nlptrials check`"""

from typing import Any

from nlptrials import console
from nlptrials.cli.options import Config, Json, Overrides
from nlptrials.cli.output import print_json, print_table, shortened

LABELS_SHOWN = 30


def command(config: Config, overrides: Overrides = None, json: Json = False) -> None:
    """Validate an experiment and describe its data, without training."""
    from nlptrials.runs.configs import open_config

    experiment = open_config(config, overrides)
    from nlptrials.project.check import check

    found = check(experiment)
    if json:
        print_json(found)
        return
    console.say(*found["notes"])
    _show(found)
    console.warn(*found["warnings"])


def _show(found: dict[str, Any]) -> None:
    rows, lengths = found["rows"], found["lengths"]
    print(f"{found['kind']}: {found['steps']:,} steps, and {found['metric']} picks the model.\n")
    preview = found["preview"]
    print_table(list(preview[0]), [list(map(shortened, row.values())) for row in preview])
    print()
    counts = [["rows", *(f"{count:,}" for count in rows.values())]]
    for label in list(found["labels"])[:LABELS_SHOWN]:
        splits = (found["labels_by_split"].get(split) for split in rows)
        counts.append([f"  {label}", *(f"{split[label]:,}" if split else "" for split in splits)])
    print_table(["", *rows], counts)
    if len(found["labels"]) > LABELS_SHOWN:
        print(f"  and {len(found['labels']) - LABELS_SHOWN:,} more labels, which --json lists")
    if "folds" in found:
        sizes = ", ".join(f"{fold['rows']['validation']:,}" for fold in found["folds"])
        print(f"\nRows that each fold scores: {sizes}. The final model trains on all the rows.")
    print(
        f"\nTokens, in {lengths['sampled_rows']:,} of the rows: median {lengths['median']:,}, "
        f"95th percentile {lengths['p95']:,}, longest {lengths['max']:,}. "
        f"{lengths['truncated']:.1%} are over max_seq_length ({lengths['max_seq_length']})."
    )
    print(
        f"Empty texts: {found['empty_texts']:,}. Duplicates: {found['duplicates']:,}. "
        f"Conflicting labels: {found['conflicts']:,}. Held out, but seen: {found['overlap']:,}."
    )
