"""How far a model's scores and its confidence can be trusted, on one set of labelled rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nlptrials import console
from nlptrials.analysis.intervals import Units, interval, intervals
from nlptrials.analysis.slices import score_slices
from nlptrials.data.examples import Examples
from nlptrials.inference.evaluation import EvaluationSet
from nlptrials.inference.predictor import Predictor
from nlptrials.tasks.base import Array, Task, joined_metrics
from nlptrials.tasks.confidence import Graded, rows_needed
from nlptrials.tasks.confident import ConfidentTask
from nlptrials.tasks.held_out import Scored

Figures = dict[str, Any]


def evaluate(predictor: Predictor, evaluation: EvaluationSet, by: Sequence[str] = ()) -> Figures:
    """What `nlptrials evaluate` prints. All but the metrics are of the main split."""
    schema, outside = evaluation.schema, evaluation.out_of_scope
    task, rows = predictor.matched(evaluation.splits[""], schema)
    if by:
        task.slicer(rows).find(by, "--by")  # Refused before the model runs.
    tokens = predictor.tokens(rows)
    logits, truncated = predictor.logits_of(tokens), int(tokens.truncated.sum())
    console.warn(*predictor.encoder.truncation_warnings(truncated, len(rows)))
    others = {name: predictor.score(own, schema) for name, own in evaluation.splits.items() if name}
    unfit = Scored(task, predictor.logits(outside), outside) if outside else None
    confidence = confidence_figures(task, logits, rows, unfit)
    return {
        "rows": len(rows),
        "metrics": joined_metrics({"": task.metrics(logits, rows.gold), **others}),
        "intervals": intervals(task, logits, rows.gold, Units.of(rows)),
        **({"confidence": confidence} if confidence else {}),
        **({"slices": score_slices(Scored(task, logits, rows), by)} if by else {}),
    }


def confidence_figures(
    task: Task, logits: Array, rows: Examples, out_of_scope: Scored | None = None
) -> Figures | None:
    """result.json's `confidence`. `out_of_scope` are the rows that no label fits."""
    if not (isinstance(task, ConfidentTask) and task.confidence_keys):
        return None
    graded, probabilities = task.graded(logits, rows.gold), task.probabilities(logits, rows.gold)
    reliability = probabilities.reliability()
    figures: Figures = {
        "temperature": task.decision.temperature,
        **({"shift": task.decision.shift} if task.decision.shift else {}),
        "mean": float(graded.confidence.mean()),
        "calibration_error": probabilities.calibration_error(),
    }
    accepted, in_scope = task.accepts(logits, rows), np.ones(len(rows), bool)
    if task.decision.abstains:
        in_scope = task.in_scope(logits, rows)
        figures["target_precision"] = task.decision.target_precision
        figures["min_confidence"] = task.decision.min_confidence
        figures["min_logit"] = task.decision.min_logit
        figures |= _accepted(accepted, graded, rows)
    if out_of_scope is not None:
        figures["out_of_scope"] = _out_of_scope(task, graded, logits, accepted, out_of_scope)
    return figures | {"reliability": reliability, "curve": graded.precision_curve(in_scope)}


def _accepted(accepted: Array, graded: Graded, rows: Examples) -> Figures:
    right = graded.right[accepted]
    units = Units.of(rows.where(accepted))
    return {
        "coverage": float(accepted.mean()),
        "precision": float(right.mean()) if len(right) else None,
        "precision_interval": (
            interval(lambda drawn: right[drawn].mean(), units, (0, 1))
            if units.shows_spread
            else None
        ),
    }


def _out_of_scope(
    task: ConfidentTask, graded: Graded, logits: Array, accepted: Array, outside: Scored
) -> Figures:
    """`graded`, `logits` and `accepted` are of the other rows."""
    from sklearn.metrics import roc_auc_score

    confidences = np.concatenate([graded.confidence, task.row_confidences(outside.logits)])
    largest = np.concatenate([logits.max(1), outside.logits.max(1)])
    has_label = np.arange(len(largest)) < len(logits)
    figures = {
        "rows": len(outside.rows),
        "auroc": float(roc_auc_score(has_label, confidences)),
        "logit_auroc": float(roc_auc_score(has_label, largest)),
    }
    if not task.decision.abstains:
        return figures
    let_in = task.accepts(outside.logits, outside.rows)
    total = accepted.sum() + let_in.sum()
    return figures | {
        "accepted": float(let_in.mean()),
        "precision": float(graded.right[accepted].sum() / total) if total else None,
    }


def trust_warnings(figures: Figures | None, split: str) -> list[str]:
    if not figures or not (target := figures.get("target_precision")):
        return []
    if figures["min_confidence"] is None:
        return [
            f"target_precision {target:g} cannot be met, so no row is accepted: no threshold "
            f"clears it on the held-out rows, which takes at least {rows_needed(target):,} "
            "different texts that are all right. Lower it, label more rows, or hold more out with "
            "data.folds."
        ]
    if (ends := figures["precision_interval"]) and ends[1] < target:
        return [
            f"target_precision {target:g} is not met on the {split} rows: the precision of those "
            f"accepted is {figures['precision']:.4f}. They may differ from the training rows."
        ]
    return []
