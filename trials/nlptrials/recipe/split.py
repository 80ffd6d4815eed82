"""Divides the rows as the recipe has chosen: into folds, or with a validation share."""

from nlptrials.config.experiment import Experiment
from nlptrials.data.corpus import Dataset
from nlptrials.data.examples import Corpus
from nlptrials.data.user_files.loading import held_out_share
from nlptrials.errors import UserError


def divide(experiment: Experiment, dataset: Dataset, folds: int) -> tuple[Experiment, Corpus]:
    """The experiment with its `data` section settled, and its rows."""
    if folds:
        folded = experiment.with_data({"folds": folds})
        try:
            return folded, dataset.divide(folded.data)
        except UserError:
            # The rows, groups or times are too few. A number that the user gave has to hold.
            if experiment.data.fold_count:
                raise
    plain = experiment.with_data({"folds": False})
    corpus = dataset.divide(plain.data)
    if plain.data.train is not None and plain.data.validation is None:
        plain = plain.with_data({"validation": held_out_share(len(dataset.rows))})
    return plain, corpus
