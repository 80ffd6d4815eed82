"""What a teacher adds to a trial: the rows to train on, and their loss."""

import dataclasses
from functools import cached_property
from types import SimpleNamespace

import numpy as np
import pyarrow.compute as pc
from torch import Tensor

from nlptrials import plugins
from nlptrials.config.experiment import Experiment
from nlptrials.config.hyperparameters import LOSSES, Hyperparameters
from nlptrials.data.cache import Cache
from nlptrials.data.examples import Corpus, Examples
from nlptrials.data.tokens import Batch
from nlptrials.data.transfer import TransferSet, transfer_set
from nlptrials.errors import UserError
from nlptrials.inference.teacher import Teacher
from nlptrials.models.devices import to_device
from nlptrials.tasks.base import Array, Task
from nlptrials.tasks.loss import Loss

TEACHING_DEFAULTS = {"loss": "mse", "temperature": 2.0, "alpha": 0.0, "augment": 0.0}


@dataclasses.dataclass(frozen=True)
class Teaching:
    teacher: Teacher
    transfer: TransferSet

    @classmethod
    def of(cls, experiment: Experiment, corpus: Corpus, task: Task, cache: Cache) -> "Teaching":
        settings = experiment.hyperparameters
        assert settings.teacher
        if not task.teacher_losses:
            raise UserError(f"{task.name} cannot be distilled. Remove hyperparameters.teacher.")
        if settings.loss in LOSSES and settings.loss not in task.teacher_losses:
            raise UserError(
                f"hyperparameters.loss: {settings.loss} does not apply to {corpus.schema.kind}. "
                f"Choose from: {', '.join(task.teacher_losses)}."
            )
        teacher = Teacher(settings.teacher, corpus.schema, cache)
        # Not the trial's seed: the trials of a search share one labelled set.
        seed, mask = experiment.data.split_seed, teacher.source.mask_token
        return cls(teacher, transfer_set(corpus, settings.augment or 0.0, mask, seed, cache))

    def rows_for(self, mask_token: str) -> Examples:
        """The transfer set, with the teacher's mask token spelt as the student spells its own."""
        theirs = self.teacher.source.mask_token
        columns = self.transfer.joined().texts
        return Examples(tuple(pc.replace_substring(c, theirs, mask_token) for c in columns))


@dataclasses.dataclass(frozen=True)
class Objective:
    """Each training row's loss. Rows past the end of `gold` have the teacher's logits alone."""

    task: Task
    settings: Hyperparameters
    gold: Array
    label_weights: Tensor | None = None
    taught: Array | None = None  # [rows, outputs]

    @cached_property
    def _plugged_loss(self) -> Loss | None:
        if self.settings.loss in (None, *LOSSES):
            return None
        kind = plugins.find("loss", str(self.settings.loss))
        own = plugins.settings_of(kind, self.settings.model_dump(exclude_none=True))
        loss: Loss = kind(SimpleNamespace(**own))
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
        if self.taught is None:
            return gold
        alpha, teacher = settings.alpha or 0.0, to_device(self.taught[rows], device)
        name = "mse" if self._plugged_loss else str(settings.loss)
        soft = self.task.teacher_loss(logits, teacher, name, settings.temperature or 1)
        gold_share = to_device(np.float32(alpha) * (rows < len(self.gold)), device)
        return gold_share * gold + (1 - alpha) * soft
