"""Fits what a finished model takes from its held-out logits: out of fold, or of validation rows."""

import dataclasses
import json
import textwrap
from collections.abc import Mapping
from pathlib import Path

from nlptrials.distillation.teacher import Teacher
from nlptrials.files import RUN_MARK, read_record, write_record, write_text
from nlptrials.models.folder import RECORD, find_model
from nlptrials.tasks.base import Array
from nlptrials.training.plan import Plan
from nlptrials.training.predictions import read_with_logits
from nlptrials.training.result import Result
from nlptrials.training.run_folder import RunFolder

CARD_HEADING = "\n## Out-of-fold scores\n"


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


def finish_model(plan: Plan, out: Path, result: Result) -> None:
    """Runs on the published `out/model`, before the test rows are scored. It can be repeated."""
    if not plan.corpus.folds:
        return  # The model's thresholds were tuned at its own validation.
    task = plan.task.tuned(held_out_logits(plan, out), plan.corpus.validation.gold)
    record = out / "model" / RECORD
    write_record(record, read_record(record) | {"schema": dataclasses.asdict(task.schema)})
    _add_to_card(out / "model" / "README.md", plan.corpus.folds.count, result.metrics)


def _add_to_card(card: Path, folds: int, metrics: Mapping[str, float]) -> None:
    before = card.read_text(encoding="utf-8").partition(CARD_HEADING)[0]
    scores = textwrap.indent(json.dumps(metrics, indent=2), "    ")
    text = f"This model trained on all the rows. {folds} like it each scored rows it had not seen:"
    write_text(card, f"{before}{CARD_HEADING}\n{text}\n\n{scores}\n")
