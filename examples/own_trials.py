"""Two trial classes, as plug-ins. docs/extending.md explains them."""

from typing import Any, ClassVar

import numpy as np
from determined import pytorch
from torch import nn

import nlptrials


class SmoothedTrial(nlptrials.TextTrial):
    name = "smoothed"
    description = "a step of its own, with label smoothing, that also reports its confidence"
    defaults: ClassVar[dict[str, Any]] = {"smoothing": 0.1}

    def __init__(self, context: pytorch.PyTorchTrialContext) -> None:
        super().__init__(context)
        smoothing = context.get_hparam("smoothing")
        self.loss = nn.CrossEntropyLoss(reduction="sum", label_smoothing=smoothing)

    def train_batch(self, batch: Any, epoch_idx: int, batch_idx: int) -> dict[str, Any]:
        total = 0.0
        for part in batch.micro_batches:
            loss = self.loss(self.logits(part), self.targets(part)) * part.weight
            self.context.backward(loss)
            total += loss.detach()
        norm = nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)
        self.context.step_optimizer(self.optimizer)
        return {"loss": total, "gradient_norm": norm}

    def evaluate_batch(self, batch: Any, batch_idx: int = 0) -> dict[str, Any]:
        metrics = super().evaluate_batch(batch, batch_idx)
        return metrics | {"confidence": metrics["logits"].softmax(1).amax(1).mean()}


class ShortFirstTrial(nlptrials.TextTrial):
    name = "short_first"
    description = "the first epoch goes from the shortest row to the longest"

    def build_training_data_loader(self, order: Any = None) -> pytorch.DataLoader:
        def rows_of(epoch: int) -> Any:
            if epoch == 0:
                return np.argsort(self.tokens.sizes, kind="stable")
            random = np.random.default_rng([self.context.get_trial_seed(), epoch])
            return random.permutation(len(self.tokens))

        return super().build_training_data_loader(order=rows_of)


PLUGINS = [SmoothedTrial, ShortFirstTrial]
