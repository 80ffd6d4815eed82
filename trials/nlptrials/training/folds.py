"""What one trial of a cross-validation trains: a fold, or the final model."""

import dataclasses
from pathlib import Path

from nlptrials import console
from nlptrials.config.experiment import Experiment
from nlptrials.data.examples import FINAL, Corpus, Schema
from nlptrials.files import replacing
from nlptrials.tasks.base import Array
from nlptrials.training.plan import Plan, prepare
from nlptrials.training.predictions import load_logits, save_logits

FOLDS_NEED_RUN = (
    "data.folds trains a model for each fold and then one more, and a Determined trial is one "
    "model. Use `nlptrials run`, or set data.folds to null, to hold out data.validation."
)
CHECKED_ROWS = 8  # The final model runs on these at its end, to show that its outputs are finite.


@dataclasses.dataclass(frozen=True)
class Part:
    fold: int  # From 1, or FINAL.
    stop_step: int | None = None  # Where the final model stops: at the folds' best step.
    max_rows: int | None = None  # On each side, for a test run.
    schema: Schema | None = None  # The final model's, with what was fitted out of fold.


def prepare_part(experiment: Experiment, part: Part | None) -> Plan:
    """Every part follows the schedule of all the rows, so that a step means the same in each."""
    if part is None:
        return prepare(experiment)
    with console.muted():  # The run has printed its warnings.
        whole = prepare(experiment)
        # Patience would stop each fold by its own rows.
        patient = experiment.trial({"patience": None})
        plan = prepare(patient, corpus=_rows_of(whole.corpus, part))
    steps = whole.schedule.steps if part.stop_step is None else part.stop_step
    return dataclasses.replace(plan, schedule=dataclasses.replace(whole.schedule, steps=steps))


def _rows_of(corpus: Corpus, part: Part) -> Corpus:
    assert corpus.folds
    if part.fold == FINAL:
        schema, checked = part.schema or corpus.schema, corpus.train.head(CHECKED_ROWS)
        return dataclasses.replace(corpus, schema=schema, validation=checked, fold=FINAL)
    train, held_out = (
        corpus.train.take(rows[: part.max_rows]) for rows in corpus.folds.split(part.fold)
    )
    return dataclasses.replace(corpus, train=train, validation=held_out, folds=None, fold=part.fold)


def save_fold_logits(folder: Path, step: int, logits: Array) -> None:
    (folder / "logits").mkdir(parents=True, exist_ok=True)
    with replacing(folder / "logits" / f"{step}.safetensors") as draft:
        save_logits(draft, logits)


def saved_steps(folder: Path) -> set[int]:
    return {int(file.stem) for file in folder.glob("logits/*.safetensors")}


def load_fold_logits(folder: Path, step: int) -> Array:
    return load_logits(folder / "logits" / f"{step}.safetensors")
