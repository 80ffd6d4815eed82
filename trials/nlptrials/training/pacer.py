"""Decides when a trial reports, checkpoints and answers a signal."""

import time
from collections.abc import Container
from typing import Any

from determined import pytorch

from nlptrials.training.trial import TextTrial

SECONDS_BETWEEN_REPORTS = 2.0  # A report waits for the device, and is where a trial can pause.
FEWEST_REPORTS = 50
SECONDS_BETWEEN_CHECKPOINTS = 600.0


class Pacer(pytorch.PyTorchCallback):
    """Follows the chief's clock. No choice made here changes the weights."""

    def __init__(self, trial: TextTrial) -> None:
        self.trial, self.schedule = trial, trial.plan.schedule
        self.validations: Container[int] = self.schedule.validations
        self.reports: Container[int] = self
        self._caught = 0
        self._next_report = 0
        self._checkpointed = time.monotonic()
        self._checkpoint_overdue = False

    def __contains__(self, step: object) -> bool:
        return isinstance(step, int) and (
            step >= self._next_report or step in self.schedule.checkpoints
        )

    def interrupt(self, number: int) -> None:
        self._caught, self.trial.interrupted = number, True

    def has_ended(self) -> bool:
        return self.trial.supervisor.history.ended_by is not None

    def validation_is_due(self) -> bool:
        return self.trial.supervisor.validation_is_due

    def checkpoint_is_due(self) -> bool:
        history = self.trial.supervisor.history
        wanted = history.steps == history.best_step or history.steps in self.schedule.checkpoints
        return (wanted or self._checkpoint_overdue) and not self.validation_is_due()

    def on_training_workload_end(self, avg_metrics: Any, batch_metrics: Any) -> None:
        history = self.trial.supervisor.history
        in_time = int(SECONDS_BETWEEN_REPORTS * history.steps / history.step_seconds)
        gap = max(min(in_time, self.schedule.steps // FEWEST_REPORTS), 1)
        overdue = time.monotonic() - self._checkpointed > SECONDS_BETWEEN_CHECKPOINTS
        ranks = self.trial.context.distributed.allgather((gap, overdue, self._caught))
        gap, self._checkpoint_overdue, _ = ranks[0]
        self._next_report = history.steps + gap
        if any(caught for _, _, caught in ranks):
            self.trial.context.set_stop_requested(True)

    def on_checkpoint_upload_end(self, uuid: str) -> None:
        self._checkpointed, self._checkpoint_overdue = time.monotonic(), False

    def agree_on_signal(self) -> int:
        """The signal that any rank caught, or 0."""
        return int(max(self.trial.context.distributed.allgather(self._caught)))
