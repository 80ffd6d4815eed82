"""`nlptrials evaluate`"""

import functools

from nlptrials import console, plugins
from nlptrials.cli import options
from nlptrials.cli.output import print_json, print_slices, print_table
from nlptrials.errors import UserError
from nlptrials.runs.scores_text import confidence_lines, interval_text, shown_metrics


def command(
    model: options.Model,
    overrides: options.Overrides = None,
    task: options.Task = None,
    data: options.Data = None,
    by: options.By = None,
    limit: options.Limit = None,
    include_seen: options.IncludeSeen = False,
    device: options.Device = "auto",
    precision: options.Precision = None,
    trust: options.Trust = False,
    plugin: options.Plugins = None,
    json: options.Json = False,
) -> None:
    """Score a model. Overrides are `data` keys: data.label=stars."""
    if (task is None) == (data is None):
        raise UserError("Give either --task TASK (a benchmark) or --data FILE (your own rows).")
    settings = options.data_keys(overrides)
    plugins.load(plugin or ())
    from nlptrials.analysis.trust import evaluate
    from nlptrials.inference.evaluation import read_evaluation_set
    from nlptrials.loading import load
    from nlptrials.runs.seen import seen_for_scoring

    predictor = functools.cache(lambda: load(model, device, precision=precision, trust=trust))
    seen = {} if include_seen else seen_for_scoring([model], data)
    evaluation = read_evaluation_set(task, data, settings, limit, predictor, seen)
    found = evaluate(predictor(), evaluation, by or ()) | evaluation.seen.to_json()
    console.warn(*evaluation.seen.warnings())
    if json:
        print_json(found)
        return
    scores = found["metrics"]
    lines = [
        (name, scores[name], interval_text(found["intervals"].get(name)))
        for name in shown_metrics(scores, next(iter(scores)))
    ]
    print_table(["rows", str(found["rows"]), "95% interval"], lines)
    if said := confidence_lines(found.get("confidence"), "scored"):
        print("", *said, sep="\n")
    print_slices(found.get("slices", {}), predictor().task.slice_metric)
