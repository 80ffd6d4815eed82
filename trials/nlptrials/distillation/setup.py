"""A trial's teacher, and the rows that it labels."""

import dataclasses

import pyarrow.compute as pc

from nlptrials.config.experiment import Experiment
from nlptrials.config.hyperparameters import LOSSES
from nlptrials.data.examples import Corpus, Examples
from nlptrials.distillation.teacher import Teacher
from nlptrials.distillation.transfer import TransferSet, transfer_set
from nlptrials.errors import UserError
from nlptrials.io.cache import Cache
from nlptrials.tasks.base import Task


@dataclasses.dataclass(frozen=True)
class Distillation:
    teacher: Teacher
    transfer: TransferSet

    @classmethod
    def of(cls, experiment: Experiment, corpus: Corpus, task: Task, cache: Cache) -> "Distillation":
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
