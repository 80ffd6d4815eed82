"""A test kit for a family, a head or a trial. It needs no network, and no test framework."""

import contextlib
import csv
import random
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch

from nlptrials import console
from nlptrials.config.experiment import Experiment, load_experiment
from nlptrials.data.tokens import Tokens
from nlptrials.engines.local import train
from nlptrials.loading import load
from nlptrials.models.base import read_weights
from nlptrials.models.start import starting_model
from nlptrials.recipe.plan import prepare
from nlptrials.runs.predictions import read_predictions
from nlptrials.training.step import Updater

__all__ = ["check_family"]

_KEYWORDS = {"billing": "refund", "delivery": "parcel"}
_FILLER = ("the", "my", "was", "and", "for", "is", "it", "to", "not", "you", "on", "have")
_STEPS, _CRASH = 60, 45


def check_family(hyperparameters: Mapping[str, Any]) -> None:
    """Raise AssertionError unless the model that these hyperparameters describe is sound.

    It must give every parameter a gradient, learn to spot a word, save and load, predict the same
    alone and in a batch, and resume to the very same weights.

    Args:
        hyperparameters: As in an experiment. They name the family, head or trial class, and the
            plug-in file that holds it.

    Example:
        >>> check_family({"plugins": ["examples/text_cnn.py"], "model_type": "cnn"})
    """
    with tempfile.TemporaryDirectory() as scratch, console.muted():
        folder = Path(scratch)
        experiment = _experiment(folder / "rows.csv", hyperparameters)
        _check_gradients(experiment)
        result = train(prepare(experiment), folder / "whole", device="cpu", extras=False)
        accuracy = result.metrics["accuracy"] if result else 0.0
        _require(
            accuracy >= 0.9,
            f"does not learn: one word decides the label, and accuracy is {accuracy:.2f}",
        )
        _check_predictions(folder / "whole")
        _check_resuming(experiment, folder / "whole", folder / "resumed")


def _require(holds: bool, fault: str) -> None:
    if not holds:
        raise AssertionError(f"The model {fault}.")


def _experiment(file: Path, hyperparameters: Mapping[str, Any]) -> Experiment:
    chance, rows = random.Random(0), [("text", "label")]
    for label, keyword in list(_KEYWORDS.items()) * 150:
        words = [keyword, *chance.choices(_FILLER, k=chance.randint(0, 12))]
        rows.append((" ".join(chance.sample(words, len(words))), label))
    with file.open("w", encoding="utf-8", newline="") as opened:
        csv.writer(opened).writerows(rows)
    settings = {"global_batch_size": 16, "precision": "fp32", **hyperparameters}
    settings |= {"num_training_steps": _STEPS, "validation_interval": _STEPS // 2}
    data = {"train": str(file), "text": "text", "label": "label", "validation": 0.2}
    return load_experiment({"data": data, "hyperparameters": settings})


def _check_gradients(experiment: Experiment) -> None:
    plan = prepare(experiment)
    model = starting_model(plan.source, plan.task, plan.settings, plan.corpus.train.gold)
    batch = Tokens(plan.encoder.encode(plan.corpus.train)).batch(np.arange(16))
    model.train()(batch).sum().backward()
    idle = [name for name, w in model.named_parameters() if w.requires_grad and w.grad is None]
    _require(not idle, f"gives no gradient to {', '.join(idle)}")


def _check_predictions(run: Path) -> None:
    saved, model = read_predictions(run), load(run, "cpu")
    texts = [row["text"] for row in saved]
    together = [row["logits"] for row in model.predict(texts, logits=True)]
    _require(
        np.allclose(together, [row["logits"] for row in saved], atol=1e-4),
        "predicts differently once saved and loaded. Keep its state in parameters and buffers, "
        "and turn dropout off when `training` is false",
    )
    alone = [model.predict(text, logits=True)[0]["logits"] for text in texts]
    _require(
        np.allclose(together, alone, atol=1e-4),
        "predicts differently alone and in a batch. Mask the padding",
    )


def _check_resuming(experiment: Experiment, whole: Path, resumed: Path) -> None:
    begin_step = Updater.begin_step

    def crashing(updater: Updater, done: int) -> float:
        if done == _CRASH:
            raise InterruptedError
        return begin_step(updater, done)

    with mock.patch.object(Updater, "begin_step", crashing), contextlib.suppress(InterruptedError):
        train(prepare(experiment), resumed, device="cpu", extras=False)
    train(prepare(experiment), resumed, device="cpu", extras=False)
    first, second = (
        [read_weights(file) for file in sorted(run.glob("checkpoints/*/model/*.safetensors"))]
        for run in (whole, resumed)
    )
    same = all(torch.equal(a[k], b[k]) for a, b in zip(first, second, strict=True) for k in a)
    _require(
        same, "ends with other weights when it is resumed. Draw random numbers from torch alone"
    )
