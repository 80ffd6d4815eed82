"""What every probe does: it fits the output layer of a frozen model, to any of its rows."""

import abc

import torch

from nlptrials.config.hyperparameters import Hyperparameters
from nlptrials.data.examples import Corpus, Examples, Ints
from nlptrials.io.cache import Cache
from nlptrials.models import memory
from nlptrials.models.base import TextModel
from nlptrials.models.kernels import fastest_kernel
from nlptrials.models.source import Source
from nlptrials.models.start import starting_model
from nlptrials.probe.cross_validation import cross_validate
from nlptrials.probe.head import LinearHead
from nlptrials.tasks.base import Array, Task
from nlptrials.tasks.held_out import HeldOut


class BaseProbe(abc.ABC):
    def __init__(
        self,
        source: Source,
        task: Task,
        settings: Hyperparameters,
        corpus: Corpus,
        cache: Cache,
        device: torch.device,
    ) -> None:
        train = corpus.train
        with memory.explaining_memory(f"loading {source.name}", memory.TO_LOAD):
            model = starting_model(source, task, settings, train.gold).to(device)
        if device.type == "cpu" and model.has_kernel_choice:
            model.kernel = fastest_kernel(cache)
        self.model, self.task, self.train, self.pool = model, task, train, corpus.pool
        weight, bias = (each.detach().cpu().clone() for each in model.output_layer.parameters())
        self.start = LinearHead(weight, bias, model.scale, model.shift)
        self.label_weights = None
        if settings.class_weights:
            self.label_weights = task.label_weights(settings.class_weights, train.gold)
        self._open(source, settings, cache)

    @abc.abstractmethod
    def _open(self, source: Source, settings: Hyperparameters, cache: Cache) -> None:
        """Set up how rows are embedded."""

    @abc.abstractmethod
    def fit(self, rows: Ints | None = None) -> LinearHead:
        """The head for these training rows, or for all."""

    @abc.abstractmethod
    def logits(self, head: LinearHead, examples: Examples) -> Array: ...

    def fold_logits(self, trained: Ints, scored: Ints) -> Array:
        """The logits of some training rows, from a head that is fitted on others."""
        return self.logits(self.fit(trained), self.train.take(scored))

    def held_out(self, corpus: Corpus, head: LinearHead) -> HeldOut:
        """Out of fold, or else `head`'s logits for the validation rows."""
        if corpus.folds:
            return cross_validate(self.fold_logits, corpus.train, corpus.folds)
        return HeldOut(corpus.validation, self.logits(head, corpus.validation))

    def model_with(self, head: LinearHead) -> TextModel:
        self.model.output_layer.load_state_dict({"weight": head.weight, "bias": head.bias})
        return self.model
