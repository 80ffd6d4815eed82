"""The rows that an audit checks, and where each of them is in the train file."""

import dataclasses

import numpy as np
from numpy.typing import NDArray

from nlptrials import console
from nlptrials.config.data import DataConfig
from nlptrials.data.benchmarks import load_benchmark
from nlptrials.data.examples import Corpus, Examples, Ints, sampled_rows
from nlptrials.data.user_files.loading import in_test_share, read_train
from nlptrials.data.user_files.splits import units_of
from nlptrials.errors import UserError
from nlptrials.io.cache import Cache
from nlptrials.io.tables.sources import STDIN
from nlptrials.project.audit.train_file import digest_of_train
from nlptrials.tasks import task_class


@dataclasses.dataclass(frozen=True)
class AuditRows:
    corpus: Corpus  # Its `train` holds all the rows. Each array has an entry for each of them.
    units: Ints  # Duplicates, and the rows of one group, share a number.
    in_test: NDArray[np.bool_]  # Those of a `data.test` share, which nothing is fitted on.
    unsampled: Examples  # Before `data.max_train_rows`. The recipe goes by these.
    digest: str | None = None  # Of the train file as it was read. A benchmark has none.
    unlabelled: Examples | None = None  # That file's other rows.

    @property
    def numbers(self) -> Ints:
        """In the train file, from 0."""
        assert self.corpus.train.numbers is not None
        return self.corpus.train.numbers

    @property
    def fitted(self) -> Ints:
        return np.flatnonzero(~self.in_test)

    def take(self, rows: Ints) -> "AuditRows":
        train = self.corpus.train.take(rows)
        corpus = dataclasses.replace(self.corpus, train=train, validation=train)
        return dataclasses.replace(
            self, corpus=corpus, units=self.units[rows], in_test=self.in_test[rows]
        )


def read_rows(data: DataConfig, cache: Cache) -> AuditRows:
    rows = _of_benchmark(data, cache) if data.task else _of_file(data, cache)
    count, fitted = len(rows.numbers), rows.fitted
    if data.max_train_rows and data.max_train_rows < len(fitted):
        console.say(
            f"Only {data.max_train_rows:,} of {count:,} rows are checked (data.max_train_rows)."
        )
        return rows.take(fitted[sampled_rows(len(fitted), data.max_train_rows, data.split_seed)])
    return rows


def _of_benchmark(data: DataConfig, cache: Cache) -> AuditRows:
    whole = load_benchmark(data.model_copy(update={"holdout": None, "folds": None}), cache)
    _check_kind(whole.schema.kind)
    train = whole.train
    corpus = Corpus(whole.schema, whole.metric, train, train)
    units = units_of(train.text_hashes(), None)
    return AuditRows(corpus, units, np.zeros(len(train), bool), train)


def _of_file(data: DataConfig, cache: Cache) -> AuditRows:
    if data.train == STDIN:
        raise UserError("audit reads data.train more than once. Save it, and name the file.")
    digest = digest_of_train(data, cache)
    file = read_train(data, cache)
    _check_kind(file.schema.kind)
    console.say(*file.notes)
    console.warn(*file.warnings)
    train = file.examples
    corpus = Corpus(file.schema, file.metric, train, train, pool=file.pool)
    units = file.units(train.text_hashes())
    in_test = in_test_share(file, data) if len(train) else np.zeros(0, np.bool_)
    return AuditRows(corpus, units, in_test, train, digest, file.unlabelled)


def _check_kind(kind: str) -> None:
    if not task_class(kind).head.reads_whole_texts:
        raise UserError(
            f"audit checks labels of whole texts, and {kind} labels parts of them. A run's "
            "report.html lists its most confident mistakes."
        )
