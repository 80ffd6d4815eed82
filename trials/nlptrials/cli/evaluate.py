"""`nlptrials evaluate`"""

import functools

from nlptrials import plugins
from nlptrials.cli.options import (
    Data,
    Device,
    Json,
    Limit,
    Model,
    Overrides,
    Plugins,
    Task,
    Trust,
    data_keys,
)
from nlptrials.cli.output import print_json, print_table
from nlptrials.errors import UserError


def command(
    model: Model,
    overrides: Overrides = None,
    task: Task = None,
    data: Data = None,
    limit: Limit = None,
    device: Device = "auto",
    trust: Trust = False,
    plugin: Plugins = None,
    json: Json = False,
) -> None:
    """Score a model. Overrides are `data` keys: data.label=stars."""
    if (task is None) == (data is None):
        raise UserError("Give either --task TASK (a benchmark) or --data FILE (your own rows).")
    settings = data_keys(overrides)
    plugins.load(plugin or ())
    from nlptrials.inference.evaluation import read_evaluation_set
    from nlptrials.inference.predictor import load

    predictor = functools.cache(lambda: load(model, device, trust=trust))
    evaluation = read_evaluation_set(task, data, settings, limit, predictor)
    rows, metrics = len(evaluation.splits[""]), evaluation.metrics(predictor())
    if json:
        print_json({"rows": rows, "metrics": metrics})
    else:
        print_table(["rows", str(rows)], metrics.items())
