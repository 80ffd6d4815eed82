"""What a teacher adds to a trial: the rows to train on, and their loss."""

import dataclasses

import numpy as np
import pyarrow.compute as pc
from torch import Tensor

from nlptrials.config.experiment import Experiment
from nlptrials.config.hyperparameters import Hyperparameters
from nlptrials.data.cache import Cache
from nlptrials.data.examples import Corpus, Examples
from nlptrials.data.tokens import Ints
from nlptrials.data.transfer import TransferSet, transfer_set
from nlptrials.errors import UserError
from nlptrials.inference.teacher import Teacher
from nlptrials.models.devices import to_device
from nlptrials.tasks.base import Array, Task

TEACHING_DEFAULTS = {"loss": "mse", "temperature": 2.0, "alpha": 0.0, "augment": 0.0}


@dataclasses.dataclass(frozen=True)
class Teaching:
    teacher: Teacher
    transfer: TransferSet

    @classmethod
    def of(cls, experiment: Experiment, corpus: Corpus, task: Task, cache: Cache) -> "Teaching":
        settings = experiment.hyperparameters
        assert settings.teacher
        if settings.loss not in (None, *task.teacher_losses):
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

    def losses(self, logits: Tensor, rows: Ints) -> Tensor:
        settings, device = self.settings, logits.device
        targets = to_device(self.gold[np.minimum(rows, len(self.gold) - 1)], device)
        gold = self.task.losses(logits, targets, self.label_weights)
        if self.taught is None:
            return gold
        alpha, teacher = settings.alpha or 0.0, to_device(self.taught[rows], device)
        soft = self.task.teacher_loss(
            logits, teacher, str(settings.loss), settings.temperature or 1
        )
        gold_share = to_device(np.float32(alpha) * (rows < len(self.gold)), device)
        return gold_share * gold + (1 - alpha) * soft
