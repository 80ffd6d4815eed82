"""The probe that `audit` and `label` predict with, whatever model the experiment trains."""

import dataclasses
from typing import Any

from nlptrials import console
from nlptrials.config.experiment import Experiment, Harness
from nlptrials.config.hyperparameters import Hyperparameters
from nlptrials.config.searcher import Searcher
from nlptrials.data.corpus import Dataset
from nlptrials.io.cache import Cache
from nlptrials.recipe.facts import DataFacts
from nlptrials.recipe.plan import Plan, prepare
from nlptrials.recipe.start import Start

# The settings that a probe reads: with any encoder, and with the experiment's own.
OF_ANY_PROBE = {"plugins", "truncation", "max_windows", "names_as_rows", "class_weights"}
OF_THE_ENCODER = {
    *("model_name_or_path", "tokenizer_name", "prefix", "pooling"),
    *("max_seq_length", "remove_padding"),
}


def probe_plan(experiment: Experiment, dataset: Dataset) -> Plan:
    """With the experiment's model if that is an untrained sentence encoder, or the recipe's."""
    asked = experiment.hyperparameters
    if asked.model_name_or_path is None and asked.model_type is None:
        return _plan(experiment, dataset, OF_ANY_PROBE | (OF_THE_ENCODER - {"tokenizer_name"}))
    data = DataFacts.of(dataset, experiment)
    model = Start.of(asked, data).facts(asked, data, Cache.open(experiment.data.cache))
    why = "The experiment's model is no sentence encoder"
    pools = model.sentence_encoder or asked.probe or asked.pools
    if pools and asked.model_name_or_path and not model.family.new:
        plan = _plan(experiment, dataset, OF_ANY_PROBE | OF_THE_ENCODER)
        if plan.source.schema is None:
            return plan
        why = f"{asked.model_name_or_path} was trained for labels, perhaps on these rows"
    plan = _plan(experiment, dataset, OF_ANY_PROBE)
    console.say(
        f"{why}, so the probe uses {plan.source.name}. To choose one, set "
        "hyperparameters.model_name_or_path and hyperparameters.probe=true."
    )
    return plan


def _plan(experiment: Experiment, dataset: Dataset, kept: set[str]) -> Plan:
    """The recipe fills in the rest, as it does for `run`."""
    asked = experiment.hyperparameters
    settings: dict[str, Any] = {key: value for key, value in asked.given().items() if key in kept}
    settings |= {**(asked.model_extra or {}), "probe": True, "epochs": 0, "pairs": "apart"}
    if settings.get("pooling") == "first":
        del settings["pooling"]
    alone = dataclasses.replace(
        experiment.with_data({"unlabeled": None, "folds": False}),
        hyperparameters=Hyperparameters.parse("hyperparameters", settings),
        space={},
        searcher=Searcher(),
        harness=Harness(),
    )
    plan = prepare(alone, dataset=dataset)
    metric = experiment.searcher.metric
    return dataclasses.replace(plan, metric=metric) if metric in plan.task.metric_names else plan
