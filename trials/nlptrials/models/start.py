"""Builds the model that training starts from. A trained head is kept if its labels match."""

import math

import torch

from nlptrials import console
from nlptrials.config.hyperparameters import Hyperparameters
from nlptrials.data.examples import Schema
from nlptrials.data.labels import match_labels
from nlptrials.errors import UserError
from nlptrials.models.base import Source, TextModel
from nlptrials.tasks.base import Array, Task

NEW_HEAD_SPREAD = 0.02  # BERT's initialiser.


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
    if (order := _kept_outputs(source, model, task, settings)) is not None:
        last.weight.copy_(last.weight[order] / model.scale)
        if last.bias is not None:
            last.bias.copy_((last.bias[order] - model.shift) / model.scale)
        return model
    if source.schema is not None:
        console.say(f"{source.name} was trained for other labels, so training starts a new head.")
        last.weight.normal_(std=NEW_HEAD_SPREAD)
        if last.bias is not None:
            last.bias.zero_()
    bias = task.starting_bias(targets, settings.class_weights)
    if bias is not None and last.bias is not None:
        last.bias.copy_(torch.from_numpy(bias))
    return model


def _kept_outputs(
    source: Source, model: TextModel, task: Task, settings: Hyperparameters
) -> list[int] | None:
    """The order in which to keep a trained head's outputs. None if the head starts anew."""
    if source.schema is None or (source.reading or {}).get("head") != settings.plugged_head:
        return None
    if task.gives_value and not _within_reach(model):
        return None
    return _same_outputs(source.schema, task)


def _within_reach(model: TextModel) -> bool:
    """Whether a trained regression head gives values of about the size of the new targets."""
    last = model.output_layer
    bias = 0.0 if last.bias is None else float(last.bias[0])
    spread = float(last.weight.std()) / model.scale / NEW_HEAD_SPREAD
    return abs(bias - model.shift) <= 5 * model.scale and 0.1 <= spread <= 50


def _same_outputs(trained: Schema, task: Task) -> list[int] | None:
    """For each of the task's labels, the trained head's output. None unless all of them match."""
    wanted = task.schema
    if len(trained.labels) != len(wanted.labels) or trained.pairs not in (None, wanted.pairs):
        return None
    try:
        return match_labels(trained, wanted) or list(range(task.outputs))
    except UserError:
        return None
