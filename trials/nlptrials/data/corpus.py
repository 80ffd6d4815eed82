"""Loads what the `data` section names."""

import dataclasses

from nlptrials.config.data import DataConfig
from nlptrials.data.benchmarks import load_benchmark
from nlptrials.data.examples import Corpus, Examples, sampled_rows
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
