"""A frozen sentence encoder, and the heads that can be fitted to its training rows."""

import re

import numpy as np
import torch

from nlptrials.config.hyperparameters import Hyperparameters
from nlptrials.data.examples import Corpus, Examples, Ints
from nlptrials.io.cache import Cache
from nlptrials.models import memory
from nlptrials.models.folder import digest_of, find_model
from nlptrials.models.kernels import fastest_kernel
from nlptrials.models.pooled import PooledModel
from nlptrials.models.source import Source
from nlptrials.models.start import starting_model
from nlptrials.probe.cross_validation import cross_validate
from nlptrials.probe.embeddings import Embedder
from nlptrials.probe.head import LinearHead, fit_head
from nlptrials.tasks.base import Array, Task
from nlptrials.tasks.held_out import HeldOut


class Probe:
    def __init__(
        self,
        source: Source,
        task: Task,
        settings: Hyperparameters,
        train: Examples,
        cache: Cache,
        device: torch.device,
    ) -> None:
        """Loads the encoder, and embeds the training rows."""
        with memory.explaining_memory(f"loading {source.name}", memory.TO_LOAD):
            model = starting_model(source, task, settings, train.gold).to(device)
        assert isinstance(model, PooledModel)
        if device.type == "cpu" and model.has_kernel_choice:
            model.kernel = fastest_kernel(cache)
        self.model, self.task, self.train = model, task, train
        weight, bias = (each.detach().cpu().clone() for each in model.output.parameters())
        self._start = LinearHead(weight, bias, model.scale, model.shift)
        self._label_weights = None
        if settings.class_weights:
            self._label_weights = task.label_weights(settings.class_weights, train.gold)

        weights = digest_of(find_model(source.name, cache))
        digest = f"{weights} {device.type} {model.kernel} {settings.remove_padding}"
        self._embedder = Embedder(model, task.encoder.of(source.tokenizer, settings), cache, digest)
        self.embeddings = self.embed(train)
        self._names: tuple[Array, Array] | None = None
        if settings.names_as_rows:
            names = _label_names(task)
            self._names = self.embed(names), names.gold

    def embed(self, examples: Examples) -> Array:
        return self._embedder.embed(examples)

    def fit(self, rows: Ints | None = None) -> LinearHead:
        """The head for these training rows, or for all."""
        embeddings, targets = self.embeddings, self.train.gold
        if rows is not None:
            embeddings, targets = embeddings[rows], targets[rows]
        if self._names is not None:
            embeddings = np.concatenate([embeddings, self._names[0]])
            targets = np.concatenate([targets, self._names[1]])
        return fit_head(self.task, embeddings, targets, self._start, self._label_weights)

    def fold_logits(self, trained: Ints, scored: Ints) -> Array:
        """The logits of some training rows, from a head that is fitted on others."""
        return self.fit(trained).logits(self.embeddings[scored])

    def held_out(self, corpus: Corpus, head: LinearHead) -> HeldOut:
        """Out of fold, or else `head`'s logits for the validation rows."""
        if corpus.folds:
            return cross_validate(self.fold_logits, corpus.train, corpus.folds)
        return HeldOut(corpus.validation, head.logits(self.embed(corpus.validation)))

    def model_with(self, head: LinearHead) -> PooledModel:
        self.model.output.load_state_dict({"weight": head.weight, "bias": head.bias})
        return self.model


def _label_names(task: Task) -> Examples:
    """One more row for each label, whose text is its name."""
    labels = task.schema.labels
    words = [re.sub(r"_+|(?<=[a-z])(?=[A-Z])", " ", label) for label in labels]
    if task.takes_several_labels:
        return Examples.of(words, targets=np.eye(len(labels), dtype=bool))
    return Examples.of(words, targets=np.arange(len(labels)))
