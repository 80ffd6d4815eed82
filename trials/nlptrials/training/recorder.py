"""On the chief, updates a run folder's model, predictions and result after each checkpoint."""

import copy
import functools
from pathlib import Path
from typing import Any

import torch
from determined import pytorch

from nlptrials.files import remove
from nlptrials.runs import layout
from nlptrials.runs.folder import RunFolder
from nlptrials.runs.predictions import save_logits, save_step_logits, write_predictions
from nlptrials.tasks.held_out import HeldOut
from nlptrials.training.background import Background, copy_to_host
from nlptrials.training.determined.controller import write_state
from nlptrials.training.history import History
from nlptrials.training.publishing import LOGITS, publish_model, publish_predictions
from nlptrials.training.summary import summarise
from nlptrials.training.trial import TextTrial

# A GPU's state goes to the host in any case. On a CPU, a copy would raise the run's peak memory.
COPIES_STATE = ("cuda",)


class Recorder(pytorch.PyTorchCallback):
    """It is the last of our callbacks. What it leaves to the background reads only copies."""

    def __init__(self, folder: RunFolder, trial: TextTrial, background: Background) -> None:
        self.folder, self.trial, self.background = folder, trial, background
        # A subclass's callbacks follow this one, and expect a checkpoint's files to be there.
        ours = type(trial).build_callbacks is TextTrial.build_callbacks
        # Merging adapters builds a model, which draws from the generator that dropout uses.
        self._overlaps = ours and not trial.plan.settings.lora_rank
        self._state: dict[str, Any] | None = None
        self._unsaved_best: HeldOut | None = None  # Until a checkpoint follows its step.

    def on_training_start(self) -> None:
        self.history = self.trial.supervisor.history  # A resumed run's is loaded by now.
        # A killed run may have written its last checkpoint, but not yet the files made from it.
        self._publish(self.history, self._compute())
        self._write_reports()

    def on_validation_end(self, metrics: dict[str, Any]) -> None:
        held_out = self.trial.supervisor.scores.held_out
        is_trained = self.history.best_step is not None
        if held_out and is_trained and not self.trial.plan.picks_step:
            save_step_logits(self.folder.path, self.history.steps, held_out.logits)
        elif self.history.best_step == self.history.steps:
            self._unsaved_best = held_out

    def on_checkpoint_save_start(self, checkpoint: dict[str, Any]) -> None:
        if self._overlaps and self.trial.context.device.type in COPIES_STATE:
            self._state = copy_to_host(checkpoint)
            checkpoint.clear()  # Determined writes an empty file, which `_commit` replaces.

    def on_checkpoint_write_end(self, checkpoint_dir: str) -> None:
        held_out = self.trial.supervisor.scores.held_out
        if held_out and self.history.best_step == self.history.steps:
            save_logits(Path(checkpoint_dir, LOGITS), held_out.logits)

    def on_checkpoint_upload_end(self, uuid: str) -> None:
        self._write_reports()
        if self.history.best_step == self.history.steps:
            self._unsaved_best = None
        self._write_unsaved_best()
        state, self._state = self._state, None
        history, held_out = copy.deepcopy(self.history), self.trial.supervisor.scores.held_out
        commit = functools.partial(self._commit, uuid, state, history, self._compute(), held_out)
        if self._overlaps:
            self.background.start(commit)
        else:
            commit()

    def record_end(self) -> None:
        """In place of a last checkpoint."""
        self.trial.supervisor.count_time()
        self._write_unsaved_best()
        self.folder.write_result(summarise(self.trial.plan, self.history, self._compute()))

    def _write_unsaved_best(self) -> None:
        """A best step that cannot win leaves only its predictions."""
        held_out, self._unsaved_best, plan = self._unsaved_best, None, self.trial.plan
        if held_out:
            remove(self.folder.model)  # It is of an earlier step.
            scored = held_out.scored(plan.task, plan.settings)
            write_predictions(self.folder.predictions, scored, plan.truncated(scored.rows))

    def _commit(
        self,
        uuid: str,
        state: dict[str, Any] | None,
        history: History,
        compute: dict[str, Any],
        held_out: HeldOut | None,
    ) -> None:
        if state:
            write_state(self.folder.checkpoints / uuid, state)
            state.clear()
        self.folder.commit_checkpoint(uuid, history.steps)
        self._publish(history, compute, held_out)

    def _publish(
        self, history: History, compute: dict[str, Any], held_out: HeldOut | None = None
    ) -> None:
        plan = self.trial.plan
        if plan.picks_step and history.best_step == history.steps and history.best_checkpoint:
            checkpoint = self.folder.checkpoints / history.best_checkpoint
            if self.trial.supervisor.always_saves_model or (checkpoint / layout.MODEL).exists():
                publish_model(checkpoint, self.folder, plan)
            else:
                remove(self.folder.model)  # It is of an earlier step.
            if plan.validation:
                publish_predictions(checkpoint, self.folder, plan, held_out)
        self.folder.write_result(summarise(plan, history, compute))
        self.folder.prune_checkpoints()

    def _write_reports(self) -> None:
        if write_reports := getattr(self.trial.optimizer, "write_reports", None):
            write_reports(self.folder.path)

    def _compute(self) -> dict[str, Any]:
        return self.trial.updater.record() | {
            "device": self.trial.context.device.type,
            "ranks": self.trial.context.distributed.size,
            "threads": torch.get_num_threads(),
        }
