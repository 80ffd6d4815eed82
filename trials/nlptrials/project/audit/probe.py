"""The probe that an audit predicts with, whatever model the experiment trains."""

import dataclasses
from typing import Any

import numpy as np

from nlptrials import console
from nlptrials.config.encoders import is_encoder, prefix_of
from nlptrials.config.experiment import Experiment, Harness
from nlptrials.config.hyperparameters import Hyperparameters
from nlptrials.config.searcher import Searcher
from nlptrials.data.examples import Corpus, Examples
from nlptrials.project.language import is_english
from nlptrials.project.lengths import sample_texts
from nlptrials.project.recipe import choose_encoder
from nlptrials.tasks.base import Array
from nlptrials.training.plan import Plan, prepare
from nlptrials.training.probe import Probe

READING = {"max_seq_length", "truncation", "max_windows"}
OWN_ENCODER = {"model_name_or_path", "tokenizer_name", "prefix", "remove_padding"}
LONGEST = 512  # Tokens that each of the default encoders reads.


class AuditProbe(Probe):
    def embed(self, examples: Examples) -> Array:
        """A sentence encoder reads one text, so a pair is the distance between its two."""
        if len(examples.texts) == 1:
            return super().embed(examples)
        first, second = (self.embed(Examples((column,))) for column in examples.texts)
        distances: Array = np.abs(first - second)
        return distances


def probe_plan(experiment: Experiment, corpus: Corpus) -> Plan:
    """With the experiment's model if that is an untrained sentence encoder, or else `init`'s."""
    asked = experiment.hyperparameters
    name, why = asked.model_name_or_path, "The experiment's model is no sentence encoder"
    pools = asked.probe or asked.pools_mean or (name and is_encoder(name))
    if name and pools and not asked.model_type:
        own = asked.model_dump(include=READING | OWN_ENCODER, exclude_unset=True, exclude_none=True)
        plan = _plan(experiment, corpus, own)
        if plan.settings.probe and plan.source.schema is None:
            return plan
        if plan.source.schema is not None:
            why = f"{name} was trained for labels, perhaps on these rows"
    english = is_english([" ".join(row) for row in sample_texts([corpus.train])])
    encoder = choose_encoder(corpus.schema, english)[0]
    console.say(
        f"{why}, so the audit uses {encoder}. To choose one, set "
        "hyperparameters.model_name_or_path and hyperparameters.probe=true."
    )
    settings = asked.model_dump(include=READING) | {"model_name_or_path": encoder}
    settings["max_seq_length"] = min(asked.max_seq_length, LONGEST)
    return _plan(experiment, corpus, settings)


def _plan(experiment: Experiment, corpus: Corpus, settings: dict[str, Any]) -> Plan:
    asked = experiment.hyperparameters
    settings = {"prefix": prefix_of(settings["model_name_or_path"]), **settings, "probe": True}
    settings |= {"plugins": asked.plugins, **(asked.model_extra or {})}
    if corpus.train.gold.ndim == 2:  # Each of several labels is rare beside its absence.
        settings["class_weights"] = "balanced"
    given = {key: value for key, value in settings.items() if value is not None}
    alone = dataclasses.replace(
        experiment,
        data=experiment.data.model_copy(update={"unlabeled": None}),
        hyperparameters=Hyperparameters.parse("hyperparameters", given),
        space={},
        searcher=Searcher(),
        harness=Harness(),
    )
    plan = prepare(alone, corpus=corpus)
    metric = experiment.searcher.metric
    return dataclasses.replace(plan, metric=metric) if metric in plan.task.metric_names else plan
