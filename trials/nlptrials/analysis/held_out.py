"""A finished run's held-out logits: out of fold, or of the validation rows."""

from pathlib import Path

from nlptrials.data.examples import Corpus
from nlptrials.distillation.teacher import Teacher
from nlptrials.files import run_of
from nlptrials.tasks.base import Array
from nlptrials.training.plan import Plan
from nlptrials.training.predictions import read_with_logits
from nlptrials.training.result import Result
from nlptrials.training.run_folder import RunFolder


def held_out_logits(plan: Plan, out: Path) -> Array:
    """For the rows of `plan.corpus.validation`, from models that never trained on them."""
    return plan.task.saved_logits(read_with_logits(out))


def teacher_logits(plan: Plan, teacher: Teacher) -> Array:
    """For the same rows. A teacher that had folds gives its out-of-fold ones."""
    corpus, run = plan.corpus, run_of(teacher.name)
    if corpus.folds and run and _scored_the_same_rows(RunFolder(run).result() or Result(), corpus):
        return held_out_logits(plan, run)
    return teacher.exact_logits(corpus.validation)


def _scored_the_same_rows(result: Result, corpus: Corpus) -> bool:
    theirs, ours = result.digests or {}, corpus.digests()
    if "folds" not in theirs or any(theirs[key] != ours[key] for key in ("train", "labels")):
        return False
    # Forward folds leave the earliest rows unscored. Any other folds score them all.
    all_scored = (result.rows or {})["validation"] == len(corpus.validation) == len(corpus.train)
    return all_scored or theirs["folds"] == ours["folds"]
