"""Puts a teacher beside its student, on the held-out rows."""

from typing import Any

from nlptrials.distillation.teacher import Teacher, measure
from nlptrials.inference.predictor import open_predictor
from nlptrials.recipe.plan import Plan
from nlptrials.runs.folder import RunFolder
from nlptrials.runs.predictions import read_logits


def side_by_side(plan: Plan, teacher: Teacher, folder: RunFolder, device: str) -> dict[str, Any]:
    rows, student = plan.corpus.validation, open_predictor(str(folder.model), device, plan.cache)
    teacher.device = device
    ours = read_logits(folder.path, plan.task) if plan.corpus.folds else student.logits(rows)
    theirs = teacher.exact_logits(rows)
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
