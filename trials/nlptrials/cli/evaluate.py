"""`nlptrials evaluate`"""

import functools

from nlptrials import plugins
from nlptrials.cli import options
from nlptrials.cli.output import print_json, print_table
from nlptrials.errors import UserError


def command(
    model: options.Model,
    overrides: options.Overrides = None,
    task: options.Task = None,
    data: options.Data = None,
    limit: options.Limit = None,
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
    from nlptrials.inference.evaluation import read_evaluation_set
    from nlptrials.inference.predictor import load

    predictor = functools.cache(lambda: load(model, device, precision=precision, trust=trust))
    evaluation = read_evaluation_set(task, data, settings, limit, predictor)
    rows, metrics = len(evaluation.splits[""]), evaluation.metrics(predictor())
    if json:
        print_json({"rows": rows, "metrics": metrics})
    else:
        print_table(["rows", str(rows)], metrics.items())
