"""Loads what the `data` section names. It is read once, and can then be divided in any way."""

import dataclasses
from collections.abc import Callable

from nlptrials.config.data import DataConfig
from nlptrials.data.benchmarks.load import divide_benchmark, read_benchmark
from nlptrials.data.benchmarks.sources import edition_of
from nlptrials.data.examples import Corpus, Examples, Schema, sampled_rows
from nlptrials.data.plugged import as_files
from nlptrials.data.unlabeled import load_unlabeled
from nlptrials.data.user_files.kinds import reader_of
from nlptrials.data.user_files.labelled_file import LabelledFile
from nlptrials.data.user_files.loading import read_train, split_corpus
from nlptrials.io.cache import Cache


@dataclasses.dataclass(frozen=True)
class Dataset:
    """The train file's rows, or a benchmark's training rows, before any are held out."""

    schema: Schema
    metric: str
    rows: Examples
    divide: Callable[[DataConfig], Corpus]


def load_corpus(data: DataConfig, cache: Cache) -> Corpus:
    return read_dataset(data, cache).divide(data)


def read_dataset(data: DataConfig, cache: Cache) -> Dataset:
    data = as_files(data)
    if data.train is not None:
        return dataset_of(read_train(data, cache), cache)
    edition = edition_of(data, cache)
    whole = read_benchmark(edition)

    def divide(data: DataConfig) -> Corpus:
        return _completed(divide_benchmark(edition, whole, data), data, cache)

    return Dataset(whole.schema, whole.metric, whole.train, divide)


def dataset_of(file: LabelledFile, cache: Cache) -> Dataset:
    def divide(data: DataConfig) -> Corpus:
        data = as_files(data)
        return _completed(split_corpus(file, data, cache), data, cache)

    metric = reader_of(file.schema.kind).metric(file.examples.gold)
    return Dataset(file.schema, metric, file.examples, divide)


def _completed(corpus: Corpus, data: DataConfig, cache: Cache) -> Corpus:
    """With the unlabelled rows, and no more of the others than the limits allow."""
    if data.unlabeled:
        unlabeled, notes = load_unlabeled(data, corpus, cache)
        corpus = dataclasses.replace(corpus, unlabeled=unlabeled, notes=[*corpus.notes, *notes])
    if corpus.folds:  # The rows were sampled before they were divided.
        return corpus

    def sample(examples: Examples, limit: int | None) -> Examples:
        if limit is None or limit >= len(examples):
            return examples
        return examples.take(sampled_rows(len(examples), limit, data.split_seed))

    return dataclasses.replace(
        corpus,
        train=sample(corpus.train, data.max_train_rows),
        validation=sample(corpus.validation, data.max_validation_rows),
        also_validation={
            name: sample(examples, data.max_validation_rows)
            for name, examples in corpus.also_validation.items()
        },
    )
