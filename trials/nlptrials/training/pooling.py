"""Decides which of a sentence encoder's settings apply to a run."""

import dataclasses
from typing import Any

from nlptrials import console, plugins
from nlptrials.config.experiment import Experiment
from nlptrials.config.hyperparameters import Hyperparameters
from nlptrials.data.examples import Schema
from nlptrials.errors import UserError
from nlptrials.models.source import Source
from nlptrials.training.schedule import enough_epochs

POOLING_KEYS = ("pooling", "probe", "names_as_rows")


def settle_pooling(
    experiment: Experiment, given: Hyperparameters, source: Source, schema: Schema, rows: int
) -> Experiment:
    """`experiment` has its defaults filled in, and `given` is what the user wrote."""
    settings = experiment.hyperparameters
    changes: dict[str, Any] = {}
    if reason := _no_pooling(settings, source):
        # `init` writes these, so an override that leaves no use for them is no mistake.
        ours = [key for key in POOLING_KEYS if key not in plugins.declared()]
        changes = {key: None for key in ours if getattr(settings, key)}
        if changes:
            console.say(f"{reason}, so these are left out: {', '.join(changes)}.")
    elif settings.probe:
        _check_probe(settings)
        changes = {"pooling": "mean"}
        if settings.epochs is not None and not given.asks_for_training:
            changes["epochs"] = 0.0
        if settings.names_as_rows and (schema.pairs or not schema.labels):
            console.say("names_as_rows needs single texts and named labels, so it is left out.")
            changes["names_as_rows"] = None
    elif settings.names_as_rows:
        console.warn("There is no hyperparameters.probe, so names_as_rows does nothing.")
    loses_probe = settings.probe is False or "probe" in changes
    if loses_probe and settings.epochs and given.epochs is None:
        # An experiment for a probe alone names no length, and has few rows.
        enough = enough_epochs(rows, settings.global_batch_size)
        changes["epochs"] = max(settings.epochs, float(enough))
    settings = settings.model_copy(update=changes)
    if settings.epochs == 0 and not settings.probe:
        raise UserError("hyperparameters.epochs is 0, and there is no probe to train. Raise it.")
    return dataclasses.replace(experiment, hyperparameters=settings)


def _no_pooling(settings: Hyperparameters, source: Source) -> str | None:
    if not source.can_pool:
        return f"The model ({source.model_type}) is no transformer"
    if settings.plugged_head:
        return f"The head {settings.head} does the pooling"
    return "backend: lazy reads the first token" if settings.backend == "lazy" else None


def _check_probe(settings: Hyperparameters) -> None:
    if settings.pooling == "first":
        raise UserError(
            "hyperparameters.probe fits a head on the mean of the tokens. Set pooling: mean, or "
            "probe: false."
        )
