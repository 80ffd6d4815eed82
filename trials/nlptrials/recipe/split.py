"""Divides the rows as the recipe has chosen: into folds, or with a validation share."""

import dataclasses

from nlptrials.config.data import DataConfig
from nlptrials.config.experiment import Experiment
from nlptrials.data.benchmarks import find_benchmark
from nlptrials.data.corpus import Dataset
from nlptrials.data.examples import Corpus
from nlptrials.data.plugged import is_plugged
from nlptrials.data.seen import unknown_line
from nlptrials.data.unseen import Earlier
from nlptrials.data.user_files.loading import held_out_share
from nlptrials.errors import UserError
from nlptrials.runs.scores_text import seen_rows_line

DEFAULT_HOLDOUT = 0.1


def divide(
    experiment: Experiment, dataset: Dataset, folds: int, earlier: Earlier
) -> tuple[Experiment, Corpus]:
    """The experiment with its `data` section settled, and its rows."""
    avoided = Earlier() if experiment.data.include_seen else earlier
    settled, corpus = _divide(experiment, dataset, folds, avoided)
    notes, warnings = list(corpus.notes), list(corpus.warnings)
    if corpus.seen_rows:
        notes.append(seen_rows_line(corpus.seen_rows, bool(corpus.folds)))
    if not earlier.seen.complete:
        warnings.append(unknown_line(earlier.named))
    for split, rows in (("held-out", corpus.validation), ("test", corpus.test)):
        if experiment.data.include_seen and rows and earlier.seen.among(rows).any():
            warnings.append(
                f"{earlier.named} has trained on some of the {split} rows, and data.include_seen "
                "scores them. That flatters the model."
            )
    return settled, dataclasses.replace(corpus, notes=notes, warnings=warnings)


def _divide(
    experiment: Experiment, dataset: Dataset, folds: int, earlier: Earlier
) -> tuple[Experiment, Corpus]:
    if folds:
        folded = experiment.with_data({"folds": folds})
        try:
            return folded, dataset.divide(folded.data, earlier)
        except UserError:
            # The rows, groups or times are too few. A number that the user gave has to hold.
            if experiment.data.fold_count:
                raise
    plain = experiment.with_data({"folds": False})
    if _would_validate_on_test_set(plain.data):
        plain = plain.with_data({"holdout": DEFAULT_HOLDOUT})
    corpus = dataset.divide(plain.data, earlier)
    if plain.data.train is not None and plain.data.validation is None and corpus.validation:
        plain = plain.with_data({"validation": held_out_share(len(dataset.rows))})
    return plain, corpus


def _would_validate_on_test_set(data: DataConfig) -> bool:
    if not data.task or is_plugged(data.task) or data.holdout or data.include_seen:
        return False
    return find_benchmark(data.task).dev[""] == "test"
