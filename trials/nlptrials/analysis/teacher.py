"""Puts a teacher beside its student, on the held-out rows."""

from typing import Any

from nlptrials.data.examples import Corpus
from nlptrials.distillation.teacher import Teacher, measure
from nlptrials.inference.predictor import open_predictor
from nlptrials.recipe.plan import Plan
from nlptrials.runs.folder import RunFolder
from nlptrials.runs.layout import run_of
from nlptrials.runs.predictions import read_logits
from nlptrials.runs.result import Result
from nlptrials.tasks.base import Array


def side_by_side(plan: Plan, teacher: Teacher, folder: RunFolder, device: str) -> dict[str, Any]:
    rows, student = plan.corpus.validation, open_predictor(str(folder.model), device, plan.cache)
    teacher.device = device
    ours = read_logits(folder.path, plan.task) if plan.corpus.folds else student.logits(rows)
    theirs = _teacher_logits(plan, teacher)
    rule = plan.task.tuned(theirs, rows.gold)  # Thresholds are tuned for each of the two.
    return {
        "teacher": {"metrics": rule.metrics(theirs, rows.gold), **teacher.figures(rows)},
        "student": {
            "metrics": student.task.metrics(ours, rows.gold),
            **measure(student, folder.model, rows),
        },
        "agreement": student.task.agreement(ours, student.task.adopted(theirs, rule)),
        "transfer_rows": len(plan.training),
    }


def _teacher_logits(plan: Plan, teacher: Teacher) -> Array:
    """A teacher that had folds of the same rows gives its out-of-fold ones."""
    corpus, run = plan.corpus, run_of(teacher.name)
    if corpus.folds and run and _scored_the_same_rows(RunFolder(run).result() or Result(), corpus):
        return read_logits(run, plan.task)
    return teacher.exact_logits(corpus.validation)


def _scored_the_same_rows(result: Result, corpus: Corpus) -> bool:
    theirs, ours = result.digests or {}, corpus.digests()
    if "folds" not in theirs or any(theirs[key] != ours[key] for key in ("train", "labels")):
        return False
    # Forward folds leave the earliest rows unscored. Any other folds score them all.
    all_scored = result.scored_rows("validation") == len(corpus.validation) == len(corpus.train)
    return all_scored or theirs["folds"] == ours["folds"]
