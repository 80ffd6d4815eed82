"""A frozen tagger, and the heads that can be fitted to the states of its training words."""

import numpy as np

from nlptrials.config.hyperparameters import Hyperparameters
from nlptrials.data.examples import Examples, Ints, Schema
from nlptrials.inference.predictor import Predictor
from nlptrials.inference.torch_runner import TorchRunner
from nlptrials.io.cache import Cache
from nlptrials.models.source import Source
from nlptrials.probe.base import BaseProbe
from nlptrials.probe.head import LinearHead, fit_head
from nlptrials.tasks import task_for
from nlptrials.tasks.base import Array
from nlptrials.tasks.token_classification.task import TokenClassification

MOST_WORDS = 50_000  # Their states are held in memory, so a larger file gives a sample.
PENALTY = 0.025  # scikit-learn's C = 20.


class WordProbe(BaseProbe):
    def _open(self, source: Source, settings: Hyperparameters, cache: Cache) -> None:
        runner = TorchRunner(self.model)
        self._predictor = Predictor(runner, source.tokenizer, self.task.schema, settings)
        self._words: dict[int, Array] = {}  # By training row. [words, 2 + width]: places, state.

    def fit(self, rows: Ints | None = None) -> LinearHead:
        assert isinstance(self.task, TokenClassification)
        rows = self._sample(np.arange(len(self.train)) if rows is None else rows)
        self._embed(np.setdiff1d(rows, list(self._words)))
        words = [self._words[row] for row in rows]
        places = (each[:, :2].astype(np.int64) for each in words)
        tags = np.concatenate(list(map(self.task.tags_at, self.train.gold[rows], places)))
        states = np.concatenate(words)[tags >= 0, 2:]
        classes = task_for(Schema("classification", self.task.schema.labels))
        return fit_head(classes, states, tags[tags >= 0], self.start, self.label_weights, PENALTY)

    def logits(self, head: LinearHead, examples: Examples) -> Array:
        self.model_with(head)
        return self._predictor.logits(examples)

    def _sample(self, rows: Ints) -> Ints:
        """In one order for all folds, so that they share most of their rows."""
        order = np.random.default_rng(0).permutation(len(self.train))
        order = order[np.isin(order, rows)]
        counts = np.array([len(gold.words) for gold in self.train.gold[order]])
        return np.sort(order[counts.cumsum() - counts < MOST_WORDS])

    def _embed(self, rows: Ints) -> None:
        if not len(rows):
            return
        # The model then gives what its output layer reads, in place of the logits.
        with self.model.output_layer.register_forward_hook(lambda _, inputs, __: inputs[0]):
            words = self._predictor.logits(self.train.take(rows))
        self._words.update(zip(rows.tolist(), words, strict=True))
