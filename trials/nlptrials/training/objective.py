"""The loss that a step minimises: the task's or a plug-in's, mixed with a teacher's."""

import dataclasses
from functools import cached_property

import numpy as np
from torch import Tensor

from nlptrials import plugins
from nlptrials.config.hyperparameters import Hyperparameters
from nlptrials.data.tokens import Batch
from nlptrials.errors import UserError
from nlptrials.models.devices import to_device
from nlptrials.tasks.base import Array, Task
from nlptrials.tasks.loss import Loss


@dataclasses.dataclass(frozen=True)
class Objective:
    """Each training row's loss. Rows past the end of `gold` have the teacher's logits alone."""

    task: Task
    settings: Hyperparameters
    gold: Array
    label_weights: Tensor | None = None
    teacher_logits: Array | None = None  # [rows, outputs]

    @cached_property
    def _plugged_loss(self) -> Loss | None:
        if self.settings.plugged_loss is None:
            return None
        kind = plugins.find("loss", self.settings.plugged_loss)
        loss: Loss = kind(self.settings.declared_by(kind))
        return loss

    def _gold_losses(self, logits: Tensor, batch: Batch) -> Tensor:
        gold = self.gold[np.minimum(batch.rows, len(self.gold) - 1)]
        targets = to_device(self.task.batch_targets(gold, batch), logits.device)
        if self._plugged_loss is None:
            return self.task.losses(logits, targets, self.label_weights)
        losses = self._plugged_loss(logits, targets)
        if losses.shape != logits.shape[:1]:  # A mean would be weighted wrongly over ranks.
            raise UserError(
                f"The loss {self.settings.loss} gave the shape {tuple(losses.shape)} for "
                f"{len(logits)} rows. Return one for each row, as with reduction='none'."
            )
        return losses

    def losses(self, logits: Tensor, batch: Batch) -> Tensor:
        settings, device, rows = self.settings, logits.device, batch.rows
        gold = self._gold_losses(logits, batch)
        if self.teacher_logits is None:
            return gold
        alpha, teacher = settings.alpha or 0.0, to_device(self.teacher_logits[rows], device)
        name = "mse" if self._plugged_loss else str(settings.loss)
        soft = self.task.teacher_loss(logits, teacher, name, settings.temperature or 1)
        gold_share = to_device(np.float32(alpha) * (rows < len(self.gold)), device)
        return gold_share * gold + (1 - alpha) * soft
