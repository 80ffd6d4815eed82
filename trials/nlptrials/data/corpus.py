"""Loads what the `data` section names."""

import dataclasses

import numpy as np

from nlptrials.config.data import DataConfig
from nlptrials.data.benchmarks import load_benchmark
from nlptrials.data.examples import Corpus, Examples
from nlptrials.data.plugged import as_files
from nlptrials.data.unlabeled import load_unlabeled
from nlptrials.data.user_files import load_files
from nlptrials.io.cache import Cache


def load_corpus(data: DataConfig, cache: Cache) -> Corpus:
    data = as_files(data)
    corpus = load_benchmark(data, cache) if data.task else load_files(data, cache)
    if data.unlabeled:
        unlabeled, notes = load_unlabeled(data, corpus, cache)
        corpus = dataclasses.replace(corpus, unlabeled=unlabeled, notes=[*corpus.notes, *notes])

    def sample(examples: Examples, limit: int | None) -> Examples:
        # Not the first rows: files are often sorted by label or by source.
        if limit is None or limit >= len(examples):
            return examples
        order = np.random.default_rng(data.split_seed).permutation(len(examples))
        return examples.take(np.sort(order[:limit]))

    return dataclasses.replace(
        corpus,
        train=sample(corpus.train, data.max_train_rows),
        validation=sample(corpus.validation, data.max_validation_rows),
        also_validation={
            name: sample(examples, data.max_validation_rows)
            for name, examples in corpus.also_validation.items()
        },
    )
