"""A frozen sentence encoder, and the heads that can be fitted to its training rows."""

import re
from collections.abc import Sequence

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
from nlptrials.probe.names import fit_from_names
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
        self._names: Array | None = None
        self._unlabelled: Array | None = None
        if settings.names_as_rows:
            self._names = self.embed_names(self.task.schema.labels)
        # An earlier run's head knows its labels better than their names do.
        has_trained_head = bool(self.start.weight.any()) and len(self.train) > 0
        if settings.names_as_rows and self.pool and not has_trained_head:
            self._unlabelled = self.embed(self.pool.rows)

    def embed_names(self, labels: Sequence[str]) -> Array:
        """Each label in words, with any description."""
        descriptions = self.pool.descriptions if self.pool else {}
        texts = []
        for label in labels:
            words = re.sub(r"_+|(?<=[a-z])(?=[A-Z])", " ", label)
            texts.append(f"{words}: {descriptions[label]}" if label in descriptions else words)
        return self.embed(Examples.of(texts))

    def embed(self, examples: Examples) -> Array:
        return self._embedder.embed(examples)

    def fit(self, rows: Ints | None = None) -> LinearHead:
        embeddings, targets = self.embeddings, self.train.gold
        if rows is not None:
            embeddings, targets = embeddings[rows], targets[rows]
        if self._names is not None and self._unlabelled is not None:
            return fit_from_names(
                self.task, self._names, self._unlabelled, embeddings, targets, self.label_weights
            )
        if self._names is not None:  # Each is one more row of its label.
            count = len(self._names)
            own = np.eye(count, dtype=bool) if self.task.takes_several_labels else np.arange(count)
            embeddings = np.concatenate([embeddings, self._names])
            targets = np.concatenate([targets, own])
        return fit_head(self.task, embeddings, targets, self.start, self.label_weights)

    def logits(self, head: LinearHead, examples: Examples) -> Array:
        return head.logits(self.embed(examples))

    def fold_logits(self, trained: Ints, scored: Ints) -> Array:
        return self.fit(trained).logits(self.embeddings[scored])


def probe_for(task: Task) -> type[BaseProbe]:
    return WordProbe if task.labels_words else Probe
