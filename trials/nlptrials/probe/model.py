"""A frozen sentence encoder, and the heads that can be fitted to its training rows."""

import re

import numpy as np

from nlptrials.config.hyperparameters import Hyperparameters
from nlptrials.data.examples import Examples, Ints
from nlptrials.io.cache import Cache
from nlptrials.models.folder import digest_of, find_model
from nlptrials.models.pooled import PooledModel
from nlptrials.models.source import Source
from nlptrials.probe.base import BaseProbe
from nlptrials.probe.embeddings import Embedder
from nlptrials.probe.head import LinearHead, fit_head
from nlptrials.probe.words import WordProbe
from nlptrials.tasks.base import Array, Task


class Probe(BaseProbe):
    """It embeds the training rows as it opens."""

    def _open(self, source: Source, settings: Hyperparameters, cache: Cache) -> None:
        model = self.model
        assert isinstance(model, PooledModel)
        weights = digest_of(find_model(source.name, cache))
        digest = f"{weights} {model.device.type} {model.kernel} {settings.remove_padding}"
        encoder = self.task.encoder.of(source.tokenizer, settings)
        self._embedder = Embedder(model, encoder, cache, digest)
        self.embeddings = self.embed(self.train)
        self._names: tuple[Array, Array] | None = None
        if settings.names_as_rows:
            names = _label_names(self.task)
            self._names = self.embed(names), names.gold

    def embed(self, examples: Examples) -> Array:
        return self._embedder.embed(examples)

    def fit(self, rows: Ints | None = None) -> LinearHead:
        embeddings, targets = self.embeddings, self.train.gold
        if rows is not None:
            embeddings, targets = embeddings[rows], targets[rows]
        if self._names is not None:
            embeddings = np.concatenate([embeddings, self._names[0]])
            targets = np.concatenate([targets, self._names[1]])
        return fit_head(self.task, embeddings, targets, self.start, self.label_weights)

    def logits(self, head: LinearHead, examples: Examples) -> Array:
        return head.logits(self.embed(examples))

    def fold_logits(self, trained: Ints, scored: Ints) -> Array:
        return self.fit(trained).logits(self.embeddings[scored])


def probe_for(task: Task) -> type[BaseProbe]:
    return WordProbe if task.labels_words else Probe


def _label_names(task: Task) -> Examples:
    """One more row for each label, whose text is its name."""
    labels = task.schema.labels
    words = [re.sub(r"_+|(?<=[a-z])(?=[A-Z])", " ", label) for label in labels]
    if task.takes_several_labels:
        return Examples.of(words, targets=np.eye(len(labels), dtype=bool))
    return Examples.of(words, targets=np.arange(len(labels)))
