"""Builds the model that training starts from. A trained head keeps the labels that remain."""

import math
import re

import torch
from torch import nn

from nlptrials import console
from nlptrials.config.data import read_as
from nlptrials.config.hyperparameters import Hyperparameters
from nlptrials.data.examples import Schema
from nlptrials.data.labels import find_label, match_labels
from nlptrials.errors import UserError
from nlptrials.models.base import TextModel
from nlptrials.models.source import Source
from nlptrials.tasks import task_for
from nlptrials.tasks.base import Array, Task

NEW_HEAD_SPREAD = 0.02  # BERT's initialiser.
NUMBERED = re.compile(r"(LABEL_)?\d+")


@torch.no_grad()
def starting_model(
    source: Source, task: Task, settings: Hyperparameters, targets: Array
) -> TextModel:
    torch.manual_seed(settings.seed)
    model = source.build(task, settings)
    model.scale, model.shift = task.output_scale(targets)
    last = model.output_layer
    if last.bias is None:  # GPT-2's head has none to fold a shift into.
        model.scale, model.shift = math.hypot(model.scale, model.shift), 0.0
    kept = _kept_outputs(source, model, task, settings)
    if len(kept) < task.outputs:
        _start_head(source, last, task, settings, targets)
    if kept:
        _keep_rows(source, model, task, settings, kept)
    # A published model under a probe is only an encoder, and nobody expects to keep its head.
    is_encoder = source.reading is None and settings.probe and not task.labels_words
    if source.schema is not None and not (kept or is_encoder):
        other = "other labels" if _same_features(source, settings) else "another head or pooling"
        console.say(f"{source.name} was trained with {other}, so training starts a new head.")
    return model


def _start_head(
    source: Source, last: nn.Linear, task: Task, settings: Hyperparameters, targets: Array
) -> None:
    if source.schema is not None or settings.probe:
        # A probe stays near the weights that it starts from, so they must hold no noise.
        last.weight.normal_(std=0.0 if settings.pools or settings.probe else NEW_HEAD_SPREAD)
        if last.bias is not None:
            last.bias.zero_()
    bias = task.starting_bias(targets, settings.class_weights or None)
    if bias is not None and last.bias is not None:
        last.bias.copy_(torch.from_numpy(bias))


def _keep_rows(
    source: Source, model: TextModel, task: Task, settings: Hyperparameters, kept: dict[int, int]
) -> None:
    assert source.schema is not None
    last = trained = model.output_layer
    before = len(source.schema.labels)
    if not len(kept) == task.outputs == (before or task.outputs):
        # Only a network with the trained head's size loads that head.
        trained = source.build(task_for(source.schema), settings).output_layer
        console.say(
            f"{len(kept):,} of the {task.outputs:,} labels keep what {source.name} learnt of them."
        )
    ours, theirs = list(kept), list(kept.values())
    last.weight[ours] = trained.weight[theirs] / model.scale
    if last.bias is not None:
        last.bias[ours] = (trained.bias[theirs] - model.shift) / model.scale


def _kept_outputs(
    source: Source, model: TextModel, task: Task, settings: Hyperparameters
) -> dict[int, int]:
    """For each of the task's outputs that a trained head has too, its place in that head."""
    trained = source.schema
    if trained is None or not _same_features(source, settings):
        return {}
    if trained.pairs not in (None, task.schema.pairs):
        return {}
    if task.gives_value and not _within_reach(model):
        return {}
    kept = _same_outputs(trained, task) or _shared_labels(trained, task.schema)
    # Every tagger has an O, and another library's would pull a probe to it for each new type.
    is_foreign_tagger = task.labels_words and source.reading is None
    return {} if settings.probe and is_foreign_tagger and len(kept) < task.outputs else kept


def _same_features(source: Source, settings: Hyperparameters) -> bool:
    """Whether the trained output layer read what the new one will."""
    reading = source.reading or {}
    if settings.plugged_head or "head" in reading:
        return reading.get("head") == settings.plugged_head
    same_pooling = (source.trained_pooling or "first") == (settings.pooling or "first")
    return same_pooling and source.trained_comparison == settings.comparison


def _within_reach(model: TextModel) -> bool:
    """Whether a trained regression head gives values of about the size of the new targets."""
    last = model.output_layer
    bias = 0.0 if last.bias is None else float(last.bias[0])
    spread = float(last.weight.std()) / model.scale / NEW_HEAD_SPREAD
    return abs(bias - model.shift) <= 5 * model.scale and 0.1 <= spread <= 50


def _same_outputs(trained: Schema, task: Task) -> dict[int, int]:
    """Empty unless the two have the same labels, or both have none."""
    if len(trained.labels) != len(task.schema.labels):
        return {}
    try:
        return dict(enumerate(match_labels(trained, task.schema) or range(task.outputs)))
    except UserError:
        return {}


def _shared_labels(trained: Schema, wanted: Schema) -> dict[int, int]:
    """The labels that kept their names, when others were added or removed.

    Numbers are no names: two data sets may both count from 0, and one new label shifts the rest.
    """
    if read_as(trained.kind) != read_as(wanted.kind):
        return {}
    places = {index: find_label(trained, name) for index, name in enumerate(wanted.labels)}
    return {
        index: place
        for index, place in places.items()
        if place is not None and not NUMBERED.fullmatch(wanted.labels[index])
    }
