"""Turns what a training has done into its result."""

import dataclasses
import importlib.metadata
import platform
from typing import Any

import numpy as np

from nlptrials.data.examples import Folds
from nlptrials.recipe.plan import Plan
from nlptrials.runs.result import Result
from nlptrials.tasks.held_out import Scored
from nlptrials.training.history import History
from nlptrials.version import __version__

CURVE_POINTS = 200


def summarise(plan: Plan, history: History, compute: dict[str, Any] | None = None) -> Result:
    libraries = ("torch", "transformers", "tokenizers", "determined")
    result = Result(
        name=plan.experiment.document.get("name"),
        ended_by=history.ended_by,
        steps=history.steps,
        best_step=history.best_step,
        metric=plan.metric,
        metrics=history.metrics_at(history.best_step),
        history=history.validations,
        train_seconds=history.seconds,
        rows_per_second=history.rows / history.step_seconds if history.steps else None,
        train_loss=_curve(plan, history.losses),
        warnings=list(plan.corpus.warnings),
        versions={"nlptrials": __version__, "python": platform.python_version()}
        | {name: importlib.metadata.version(name) for name in libraries},
        compute=compute,
    )
    return with_plan(result, plan)


def with_plan(result: Result, plan: Plan) -> Result:
    """Add which rows and settings were used."""
    return dataclasses.replace(
        result,
        rows=plan.corpus.rows(),
        seen_rows=dict(plan.corpus.seen_rows) or None,
        seen_unknown=None if plan.inherited.complete else True,
        seen_scored=plan.scores_seen_rows or None,
        model_labelled=list(plan.corpus.model_labelled) or None,
        hyperparameters=plan.settings.model_dump(exclude_none=True),
        schema=plan.corpus.schema.to_json(),
        digests=plan.corpus.digests(),
    )


def _curve(plan: Plan, losses: list[float]) -> list[dict[str, float]]:
    """Each point is the mean over the steps since the one before."""
    width = max(-(-len(losses) // CURVE_POINTS), 1)
    return [
        {
            "step": (end := min(start + width, len(losses))),
            "loss": float(np.mean(losses[start:end])),
            "learning_rate": plan.schedule.learning_rate(end - 1),
        }
        for start in range(0, len(losses), width)
    ]


def with_fold_scores(result: Result, scored: Scored, folds: Folds) -> Result:
    """Add each fold's own scores, and the decision that was fitted to them all."""
    fold = folds.of_scored_rows
    each = [
        sizes | {"metrics": scored.take(np.flatnonzero(fold == number)).metrics()}
        for number, sizes in zip(folds.numbers, folds.sizes(), strict=True)
    ]
    return dataclasses.replace(result, schema=scored.task.schema.to_json(), folds=each)
