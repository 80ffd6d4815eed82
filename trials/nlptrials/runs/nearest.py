"""Finds the rows that a run trained on which are most like a new text."""

import dataclasses
import functools
from pathlib import Path
from typing import Any

import numpy as np

from nlptrials import console
from nlptrials.data.batching import scoring_batches
from nlptrials.data.examples import Examples, Ints, named
from nlptrials.errors import UserError
from nlptrials.inference.predictor import Predictor
from nlptrials.io.cache import Cache
from nlptrials.io.scripts import split_words
from nlptrials.tasks.base import Array, Prediction
from nlptrials.tasks.outputs import in_row_order

NEAREST = 3
SHORTLIST = 100  # Found by their words. Only they are embedded, however many rows there are.
COMPARED_CHARACTERS = 2000  # Of each text.
STEM = 5  # Letters, so that "charged" finds "charges".


@dataclasses.dataclass(frozen=True)
class _Index:
    rows: Examples
    gold: list[Any]
    vectorizer: Any
    vectors: Any  # [terms, rows], sparse


class NearestRows:
    """It reads the training rows when it is first called."""

    def __init__(self, run: Path, cache: Cache) -> None:
        self.run, self.cache = run, cache
        self._embedded: dict[int, Array] = {}

    def __call__(self, predictor: Predictor, examples: Examples) -> list[Prediction]:
        if self._index is None:
            return [{} for _ in range(len(examples))]
        rows = (examples.take(np.array([row])) for row in range(len(examples)))
        return [{"nearest": self._nearest(predictor, self._index, row)} for row in rows]

    @functools.cached_property
    def _index(self) -> _Index | None:
        # Slow to import, and `load` needs none of them.
        from sklearn.feature_extraction.text import HashingVectorizer, TfidfTransformer
        from sklearn.pipeline import make_pipeline

        from nlptrials.runs.seen import trained_rows

        try:
            rows, gold = trained_rows(self.run, self.cache)
        except UserError as error:
            console.warn(f"The nearest training rows are left out. {error}")
            return None
        if not len(rows):
            return None
        counts = HashingVectorizer(analyzer=_terms, alternate_sign=False, norm=None)
        vectorizer = make_pipeline(counts, TfidfTransformer(sublinear_tf=True))
        texts = (row for columns in rows.chunks() for row in zip(*columns, strict=True))
        return _Index(rows, gold, vectorizer, vectorizer.fit_transform(texts).T.tocsr())

    def _nearest(self, predictor: Predictor, index: _Index, row: Examples) -> list[Prediction]:
        by_words = (index.vectorizer.transform(row.tuples()) @ index.vectors).toarray()[0]
        shortlist = np.argsort(-by_words, kind="stable")[:SHORTLIST]
        similarities = by_words[shortlist]
        # A pair's embedding may say only how alike its own two texts are.
        if hasattr(predictor.model, "embeddings") and len(row.texts) == 1:
            own = _unit_embeddings(predictor, row)[0]
            by_model = self._embeddings(predictor, index.rows, shortlist) @ own
            similarities = (similarities + by_model) / 2
        best = np.argsort(-similarities, kind="stable")[:NEAREST]
        return [
            _described(index, int(shortlist[at])) | {"similarity": float(similarities[at])}
            for at in best
            if similarities[at] > 0
        ]

    def _embeddings(self, predictor: Predictor, rows: Examples, wanted: Ints) -> Array:
        new = [row for row in wanted.tolist() if row not in self._embedded]
        if new:
            vectors = _unit_embeddings(predictor, rows.take(np.array(new)))
            self._embedded.update(zip(new, vectors, strict=True))
        return np.stack([self._embedded[row] for row in wanted.tolist()])


def _described(index: _Index, at: int) -> Prediction:
    number = at if index.rows.numbers is None else int(index.rows.numbers[at])
    texts = [column[at].as_py() for column in index.rows.texts]
    return {"row": number, **named(texts), "gold": index.gold[at]}


def _terms(row: tuple[str, ...]) -> list[str]:
    words = (word for text in row for word in split_words(text[:COMPARED_CHARACTERS].casefold()))
    return [word.strip(".,;:!?()\"'")[:STEM] or word for word in words]


def _unit_embeddings(predictor: Predictor, rows: Examples) -> Array:
    import torch

    from nlptrials.models.devices import autocast, scoring_budget

    runner: Any = predictor.runner
    model, tokens = runner.model, predictor.tokens(rows)
    batches = scoring_batches(tokens.sizes, scoring_budget(model.device))
    with torch.inference_mode(), autocast(model.device, runner.precision):
        vectors = in_row_order(batches, [model.embeddings(tokens.batch(each)) for each in batches])
    return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-12))
