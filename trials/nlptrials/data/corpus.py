"""Loads what the `data` section names. It is read once, and can then be divided in any way."""

import dataclasses
from collections.abc import Callable

import numpy as np

from nlptrials.config.data import DataConfig
from nlptrials.data.benchmarks.load import divide_benchmark, read_benchmark
from nlptrials.data.benchmarks.sources import edition_of
from nlptrials.data.examples import Corpus, Examples, Pool, Schema, sampled_rows
from nlptrials.data.plugged import as_files, is_plugged
from nlptrials.data.seen import Seen
from nlptrials.data.unlabeled import load_unlabeled
from nlptrials.data.unseen import Earlier, without_seen
from nlptrials.data.user_files.labelled_file import LabelledFile
from nlptrials.data.user_files.loading import read_train, split_corpus
from nlptrials.io.cache import Cache


@dataclasses.dataclass(frozen=True)
class Dataset:
    """The train file's rows, or a benchmark's training rows, before any are held out."""

    schema: Schema
    metric: str
    rows: Examples
    divide: Callable[[DataConfig, Earlier], Corpus]
    pool: Pool | None = None
    scorable_rows: int | None = None  # Of a file that is being labelled. Otherwise all are.

    @classmethod
    def undivided(cls, corpus: Corpus, rows: Examples) -> "Dataset":
        """One that gives this corpus, however it is asked to divide."""
        scorable = len(corpus.train) if corpus.pool else None
        return cls(corpus.schema, corpus.metric, rows, lambda *_: corpus, corpus.pool, scorable)


def load_corpus(data: DataConfig, cache: Cache) -> Corpus:
    return read_dataset(data, cache).divide(data, Earlier())


def trained_texts(corpus: Corpus, data: DataConfig) -> Seen:
    """A benchmark's dev set repeats a few. It is scored whole, as published scores are."""
    hashes = corpus.train.text_hashes()
    if corpus.unlabeled is not None:
        hashes = np.concatenate([hashes, corpus.unlabeled.text_hashes()])
    if data.task and not is_plugged(data.task):
        held_out = [rows for name, rows in corpus.splits().items() if name != "train"]
        for rows in (*held_out, *corpus.also_validation.values(), *corpus.also_test.values()):
            hashes = np.setdiff1d(hashes, rows.text_hashes())
    if data.task:
        return Seen(hashes)
    return Seen(hashes, tuned_on=np.setdiff1d(corpus.validation.text_hashes(), hashes))


def read_dataset(data: DataConfig, cache: Cache) -> Dataset:
    data = as_files(data)
    if data.train is not None:
        return dataset_of(read_train(data, cache), cache)
    edition = edition_of(data, cache)
    whole = read_benchmark(edition)

    def divide(data: DataConfig, earlier: Earlier) -> Corpus:
        return _completed(divide_benchmark(edition, whole, data, earlier), data, cache, earlier)

    return Dataset(whole.schema, whole.metric, whole.train, divide)


def dataset_of(file: LabelledFile, cache: Cache) -> Dataset:
    def divide(data: DataConfig, earlier: Earlier) -> Corpus:
        data = as_files(data)
        return _completed(split_corpus(file, data, cache, earlier), data, cache, earlier)

    scorable = None if file.pool is None and file.scorable is None else file.scorable_rows
    return Dataset(file.schema, file.metric, file.examples, divide, file.pool, scorable)


def _completed(corpus: Corpus, data: DataConfig, cache: Cache, earlier: Earlier) -> Corpus:
    """With the unlabelled rows, and of the others only those that may be used."""
    corpus = without_seen(corpus, earlier)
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
