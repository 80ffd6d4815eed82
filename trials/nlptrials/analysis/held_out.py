"""A finished run's held-out logits: out of fold, or of the validation rows."""

from pathlib import Path

from nlptrials.distillation.teacher import Teacher
from nlptrials.files import RUN_MARK
from nlptrials.models.folder import find_model
from nlptrials.tasks.base import Array
from nlptrials.training.plan import Plan
from nlptrials.training.predictions import read_with_logits
from nlptrials.training.result import Result
from nlptrials.training.run_folder import RunFolder


def held_out_logits(plan: Plan, out: Path) -> Array:
    """For the rows of `plan.corpus.validation`, from models that never trained on them."""
    return plan.task.saved_logits(read_with_logits(out))


def teacher_logits(plan: Plan, teacher: Teacher) -> Array:
    """For the same rows. A teacher that had the same folds gives its out-of-fold ones."""
    model, corpus = find_model(teacher.name, plan.cache), plan.corpus
    if corpus.folds and model.name == "model" and (model.parent / RUN_MARK).exists():
        theirs, ours = (RunFolder(model.parent).result() or Result()).digests, corpus.digests()
        if theirs and all(theirs.get(key) == ours[key] for key in ("train", "labels", "folds")):
            return held_out_logits(plan, model.parent)
    return teacher.exact_logits(corpus.validation)
