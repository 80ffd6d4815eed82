"""A worker reads and divides the data once, for all its trials."""

import dataclasses
from typing import Any

from nlptrials.config.data import DataConfig
from nlptrials.config.experiment import Experiment
from nlptrials.data.corpus import Dataset, read_dataset
from nlptrials.data.examples import Corpus
from nlptrials.data.unseen import Earlier
from nlptrials.io.cache import Cache
from nlptrials.recipe.checks import load_plugins
from nlptrials.recipe.plan import Plan, prepare


class Rows:
    """Another process is sent none of them, and reads its own."""

    def __init__(self) -> None:
        self._dataset: Dataset | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Rows, ()

    def dataset(self, experiment: Experiment) -> Dataset:
        if self._dataset is None:
            load_plugins(experiment)
            read = read_dataset(experiment.data, Cache.open(experiment.data.cache))
            self._dataset = _divided_once(read)
        return self._dataset

    def prepare(self, experiment: Experiment, one_model: bool = False) -> Plan:
        return prepare(experiment, dataset=self.dataset(experiment), one_model=one_model)


def _divided_once(dataset: Dataset) -> Dataset:
    """Dividing reads the validation and test files too."""
    divided: dict[tuple[str, bool, bool], Corpus] = {}

    def divide(data: DataConfig, earlier: Earlier) -> Corpus:
        # Every trial avoids the rows that any of the search's models has seen.
        key = data.model_dump_json(), earlier.has_start, earlier.has_teacher
        if key not in divided:
            divided[key] = dataset.divide(data, earlier)
        return divided[key]

    return dataclasses.replace(dataset, divide=divide)
