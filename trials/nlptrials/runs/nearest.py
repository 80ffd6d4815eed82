"""Finds the rows that a run trained on which are most like a new text."""

import dataclasses
import functools
from pathlib import Path
from typing import Any

import numpy as np

from nlptrials import console
from nlptrials.data.examples import Examples, Ints, named
from nlptrials.errors import UserError
from nlptrials.files import expanded
from nlptrials.inference.predictor import Predictor
from nlptrials.io.cache import Cache
from nlptrials.io.scripts import split_words
from nlptrials.io.tables.sources import STDIN, is_remote
from nlptrials.tasks import task_for
from nlptrials.tasks.base import Array, Prediction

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

        try:
            rows, gold = self._trained_rows()
        except UserError as error:
            console.warn(f"The nearest training rows are left out. {error}")
            return None
        if not len(rows):
            return None
        counts = HashingVectorizer(analyzer=_terms, alternate_sign=False, norm=None)
        vectorizer = make_pipeline(counts, TfidfTransformer(sublinear_tf=True))
        return _Index(rows, gold, vectorizer, vectorizer.fit_transform(rows.each()).T.tocsr())

    def _trained_rows(self) -> tuple[Examples, list[Any]]:
        """The rows that the model trained on, as its data has them now, and their labels."""
        from nlptrials.data.corpus import read_dataset
        from nlptrials.inference.protected import has_changed
        from nlptrials.runs.folder import RunFolder
        from nlptrials.runs.seen import seen_by

        data = RunFolder(self.run).data()
        if data.train and (data.train == STDIN or is_remote(data.train)):
            raise UserError("The run's data was not a file on this machine.")
        with console.muted():
            dataset = read_dataset(data, self.cache)
        rows = dataset.rows
        if rows.numbers is None:
            rows = dataclasses.replace(rows, numbers=np.arange(len(rows)))
        rows = rows.where(seen_by(str(self.run), self.cache).among(rows))
        if data.train and has_changed(str(self.run), expanded(data.train)):
            console.warn(
                f"{data.train} has changed since training. Its rows are shown as they are."
            )
        return rows, task_for(dataset.schema).gold(rows.gold)

    def _nearest(self, predictor: Predictor, index: _Index, row: Examples) -> list[Prediction]:
        by_words = (index.vectorizer.transform(row.tuples()) @ index.vectors).toarray()[0]
        if not by_words.any() and (len(by_words) > SHORTLIST or row.blank()[0]):
            return []  # The shortlist would be the first rows, whatever they say.
        shortlist = np.argsort(-by_words, kind="stable")[:SHORTLIST]
        similarities = by_words[shortlist]
        # A pair's embedding may say only how alike its own two texts are.
        if predictor.model.pools and len(row.texts) == 1:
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
    assert index.rows.numbers is not None
    texts = [column[at].as_py() for column in index.rows.texts]
    return {"row": int(index.rows.numbers[at]), **named(texts), "gold": index.gold[at]}


def _terms(row: tuple[str, ...]) -> list[str]:
    words = (word for text in row for word in split_words(text[:COMPARED_CHARACTERS].casefold()))
    return [word.strip(".,;:!?()\"'")[:STEM] or word for word in words]


def _unit_embeddings(predictor: Predictor, rows: Examples) -> Array:
    from nlptrials.inference.torch_runner import TorchRunner

    assert isinstance(predictor.runner, TorchRunner)
    with console.without_progress():
        vectors = predictor.runner.embeddings(predictor.tokens(rows))
    return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-12))
