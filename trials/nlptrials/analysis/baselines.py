"""What a model has to beat: the majority class, and a linear model on TF-IDF features."""

import warnings
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer

from nlptrials import console
from nlptrials.data.examples import Corpus, Examples, Folds
from nlptrials.tasks.base import Array, Task
from nlptrials.tasks.outputs import MANY_OUTPUTS, in_row_order

MOST_ROWS = 100_000  # Of the training set; beyond it, a sample keeps the baseline quick.
MOST_FEATURES = 100_000
MOST_WEIGHTS = 5_000_000  # Features times labels: L-BFGS keeps over twenty copies of them.
MOST_LOGITS = 10_000_000  # Rows times labels, with many labels: the fit holds several copies.


def score_baselines(corpus: Corpus, task: Task) -> dict[str, Any]:
    splits = {"metrics": corpus.validation, "test_metrics": corpus.test}
    scored = {key: rows for key, rows in splits.items() if rows is not None}
    if corpus.folds:
        logits = _out_of_fold(corpus.train, corpus.folds, task)
        if corpus.test is not None:
            tested = _logits(corpus.train, [corpus.test], task)
            logits = {n: np.concatenate([logits[n], tested[n]]) for n in logits if n in tested}
    else:
        logits = _logits(corpus.train, list(scored.values()), task)
    if "tfidf" not in logits and _has_linear_model(task):
        console.say(f"With {task.outputs:,} labels, the TF-IDF baseline is too large to fit.")

    def score(name: str) -> dict[str, Any]:
        parts = np.split(logits[name], [len(corpus.validation)])
        # The linear model gets the same tuned thresholds that a trained model gets.
        judged = task if name == "majority" else task.tuned(parts[0], corpus.validation.gold)
        return {key: judged.metrics(parts[i], scored[key].gold) for i, key in enumerate(scored)}

    return {name: score(name) for name in logits}


def _has_linear_model(task: Task) -> bool:
    return type(task).linear_logits is not Task.linear_logits


def _out_of_fold(rows: Examples, folds: Folds, task: Task) -> dict[str, Array]:
    trained, held_out = zip(*map(folds.split, folds.numbers), strict=True)
    each = [
        _logits(rows.take(train), [rows.take(scored)], task)
        for train, scored in zip(trained, held_out, strict=True)
    ]
    names = min(each, key=len)  # A baseline may be too large for some folds.
    return {name: in_row_order(held_out, [fold[name] for fold in each]) for name in names}


def _logits(train: Examples, scored: list[Examples], task: Task) -> dict[str, Array]:
    """Each baseline's logits, for the scored sets laid end to end."""
    rows, constant = sum(map(len, scored)), task.majority_logits(train, scored)
    if len(train) > MOST_ROWS:
        train = train.take(np.random.default_rng(0).permutation(len(train))[:MOST_ROWS])
    too_large = task.outputs > MANY_OUTPUTS and (len(train) + rows) * task.outputs > MOST_LOGITS
    constant = np.ascontiguousarray(constant, np.float32 if too_large else None)
    if too_large or not _has_linear_model(task):
        return {"majority": constant}
    features = _features(train, scored, MOST_WEIGHTS // task.outputs)
    with warnings.catch_warnings(action="ignore"):  # About convergence, which a baseline can skip.
        linear = task.linear_logits(features[0], train.gold, features[1]) if features else constant
    return {"majority": constant, "tfidf": linear}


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
