"""`nlptrials export`"""

import functools
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from nlptrials import console, plugins
from nlptrials.cli.options import (
    Data,
    IncludeSeen,
    Json,
    Limit,
    Model,
    Overrides,
    Plugins,
    Task,
    data_keys,
)
from nlptrials.cli.output import print_json, print_table
from nlptrials.errors import UserError


def command(
    model: Model,
    form: Annotated[
        str, Option("--format", metavar="F", help="transformers, torchscript, onnx or pt2.")
    ],
    out: Annotated[Path, Option(metavar="DIR", help="A new folder.")],
    overrides: Overrides = None,
    precision: Annotated[
        str, Option(metavar="P", help="fp32, fp16 or bf16; for onnx, fp32 or int8.")
    ] = "fp32",
    remove_padding: Annotated[
        bool,
        Option("--remove-padding", help="Skip padding inside the model. The inputs stay padded."),
    ] = False,
    task: Task = None,
    data: Data = None,
    limit: Limit = None,
    include_seen: IncludeSeen = False,
    device: Annotated[str, Option(metavar="D", help="Where a torch format will run.")] = "cpu",
    plugin: Plugins = None,
    json: Json = False,
) -> None:
    """Write a verified folder that runs without nlptrials."""
    scored = task is not None or data is not None
    if (task is not None and data is not None) or (not scored and (overrides or limit)):
        raise UserError("To score the export, give one of --task TASK and --data FILE.")
    settings = data_keys(overrides)
    plugins.load(plugin or ())
    from nlptrials.inference.evaluation import read_evaluation_set
    from nlptrials.inference.export import ExportRequest, export
    from nlptrials.io.cache import Cache
    from nlptrials.runs.seen import seen_before

    request = ExportRequest(model, form, out, precision, remove_padding, device)
    request.check()
    source = functools.cache(request.open)
    evaluation = None
    if scored:
        seen = {}
        if not include_seen:  # Validation rows stay: they show as well what an export loses.
            seen[model] = seen_before(model, data, Cache.open(), "--include-seen")
        evaluation = read_evaluation_set(task, data, settings, limit, source, seen)
        truncated = source().tokens(evaluation.splits[""]).truncated
        console.warn(*evaluation.seen.warnings())
        console.warn(*source().encoder.truncation_warnings(int(truncated.sum()), len(truncated)))
    (print_json if json else _show)(export(request, source(), evaluation))


def _show(found: dict[str, Any]) -> None:
    size = f"{found['bytes'] / 1e6:,.1f} MB"
    print(f"Wrote {found['out']}: {found['format']}, {found['precision']}, {size}.")
    equal = found["equal_predictions"]
    share = "" if equal is None else f", and {equal:.1%} of the predictions are equal"
    print(
        f"On {found['compared_rows']} rows, the largest difference in a logit is "
        f"{found['largest_difference']:.2g}{share}.\n"
    )
    before, after = (found.get("metrics", {}).get(side, {}) for side in ("before", "after"))
    speeds = ["rows a second", *(f"{rate:,.0f}" for rate in found["rows_per_second"].values())]
    print_table(
        ["", "model", "export"], [*([name, before[name], after[name]] for name in before), speeds]
    )
    if found["format"] != "transformers":
        print("\nIts README.md has the code to run it. `nlptrials predict` takes it too.")
