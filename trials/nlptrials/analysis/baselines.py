"""What a model has to beat: the majority class, and a linear model on TF-IDF features."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer

from nlptrials import console
from nlptrials.config.hyperparameters import Hyperparameters
from nlptrials.data.examples import Corpus, Examples, Ints
from nlptrials.probe.cross_validation import cross_validate
from nlptrials.tasks.base import Array, Task
from nlptrials.tasks.held_out import HeldOut, Scored
from nlptrials.tasks.outputs import MANY_OUTPUTS

MOST_ROWS = 100_000  # Of the training set; beyond it, a sample keeps the baseline quick.
MOST_FEATURES = 100_000
MOST_WEIGHTS = 5_000_000  # Features times labels: L-BFGS keeps over twenty copies of them.
MOST_LOGITS = 10_000_000  # Rows times labels, with many labels: the fit holds several copies.

# Fits on the first rows, and gives the logits of the other sets, laid end to end.
Baseline = Callable[[Examples, list[Examples]], Array]


def score_baselines(corpus: Corpus, task: Task, settings: Hyperparameters) -> dict[str, Any]:
    """The linear model gets a temperature and thresholds, as the trained model does."""
    if not (corpus.train and corpus.validation):
        return {}
    majority = functools.partial(_majority_logits, task)
    held_out, tested = _predict(majority, corpus)
    scores = {"majority": _scores(Scored(task, held_out.logits, held_out.rows), corpus, tested)}
    if type(task).linear_logits is Task.linear_logits:
        return scores
    rows = min(len(corpus.train), MOST_ROWS) + len(corpus.validation) + len(corpus.test or ())
    if _too_large(task, rows):
        console.say(f"With {task.outputs:,} labels, the TF-IDF baseline is too large to fit.")
        return scores
    held_out, tested = _predict(functools.partial(_tfidf_logits, task), corpus)
    return scores | {"tfidf": _scores(held_out.scored(task, settings), corpus, tested)}


def _too_large(task: Task, rows: int) -> bool:
    return task.outputs > MANY_OUTPUTS and rows * task.outputs > MOST_LOGITS


def _predict(baseline: Baseline, corpus: Corpus) -> tuple[HeldOut, Array | None]:
    """Its held-out logits, and those of any test rows."""
    train, test = corpus.train, corpus.test
    if corpus.folds:

        def fit(trained: Ints, scored: Ints) -> Array:
            return baseline(train.take(trained), [train.take(scored)])

        tested = None if test is None else baseline(train, [test])
        return cross_validate(fit, train, corpus.folds), tested
    if test is None:
        return HeldOut(corpus.validation, baseline(train, [corpus.validation])), None
    logits, tested = np.split(baseline(train, [corpus.validation, test]), [len(corpus.validation)])
    return HeldOut(corpus.validation, logits), tested


def _scores(held_out: Scored, corpus: Corpus, tested: Array | None) -> dict[str, Any]:
    scores = {"metrics": held_out.metrics()}
    if corpus.test is not None and tested is not None:
        scores["test_metrics"] = Scored.of(held_out.task, tested, corpus.test).metrics()
    return scores


def _majority_logits(task: Task, train: Examples, scored: list[Examples]) -> Array:
    logits = task.majority_logits(train, scored)
    too_large = _too_large(task, len(train) + len(logits))
    return np.ascontiguousarray(logits, np.float32 if too_large else None)


def _tfidf_logits(task: Task, train: Examples, scored: list[Examples]) -> Array:
    sample = train
    if len(train) > MOST_ROWS:
        sample = train.take(np.random.default_rng(0).permutation(len(train))[:MOST_ROWS])
    features = _features(sample, scored, MOST_WEIGHTS // task.outputs)
    if features is None:
        return _majority_logits(task, train, scored)
    with warnings.catch_warnings(action="ignore"):  # About convergence, which a baseline can skip.
        return task.linear_logits(features[0], sample.gold, features[1])


def _features(train: Examples, scored: list[Examples], most: int) -> tuple[Any, Any] | None:
    """Words and word pairs. Two texts become what they share, and how they differ."""
    vectorizer = TfidfVectorizer(
        token_pattern=r"[\u3040-\u30ff\u4e00-\u9fff]|[^\W\u3040-\u30ff\u4e00-\u9fff]+",
        ngram_range=(1, 2),
        sublinear_tf=True,
        max_features=min(MOST_FEATURES, most),
    )
    try:
        vectorizer.fit(pa.concat_arrays(train.texts).to_pylist())
    except ValueError:  # The texts hold no words.
        return None

    def vectors(examples: Examples) -> Any:
        one, *others = (vectorizer.transform(column.to_pylist()) for column in examples.texts)
        if not others:
            return one
        shared = one.multiply(others[0])
        return sparse.hstack([shared, abs(one - others[0]), sparse.csr_matrix(shared.sum(1))])

    return vectors(train).tocsr(), sparse.vstack([vectors(rows) for rows in scored]).tocsr()
