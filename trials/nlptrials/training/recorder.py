"""On the chief, updates a run folder's model, predictions and result after each checkpoint."""

import copy
import dataclasses
import functools
import importlib.metadata
import platform
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import torch
from determined import pytorch

from nlptrials import console
from nlptrials.data.examples import FINAL
from nlptrials.errors import UserError
from nlptrials.files import link_or_copy, replacing
from nlptrials.tasks.base import Array
from nlptrials.training.background import Background, copy_to_host
from nlptrials.training.determined.controller import write_state
from nlptrials.training.folds import save_fold_logits
from nlptrials.training.history import History
from nlptrials.training.plan import Plan
from nlptrials.training.predictions import load_logits, save_logits, write_predictions
from nlptrials.training.result import Result
from nlptrials.training.run_folder import RunFolder
from nlptrials.training.scores_text import add_to_card
from nlptrials.training.trial import TextTrial
from nlptrials.version import __version__

CURVE_POINTS = 200
LOGITS = "validation_logits.safetensors"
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

    def on_training_start(self) -> None:
        self.history = self.trial.supervisor.history  # A resumed run's is loaded by now.
        # A killed run may have written its last checkpoint, but not yet the files made from it.
        self._publish(self.history, self._compute())
        self._write_reports()

    def on_validation_end(self, metrics: dict[str, Any]) -> None:
        is_fold = self.trial.plan.corpus.fold not in (None, FINAL)
        if is_fold and self.history.best_step is not None:  # An untrained model does not count.
            logits = self.trial.supervisor.scores.logits
            save_fold_logits(self.folder.path, self.history.steps, logits)

    def on_checkpoint_save_start(self, checkpoint: dict[str, Any]) -> None:
        if self._overlaps and self.trial.context.device.type in COPIES_STATE:
            self._state = copy_to_host(checkpoint)
            checkpoint.clear()  # Determined writes an empty file, which `_commit` replaces.

    def on_checkpoint_write_end(self, checkpoint_dir: str) -> None:
        if self.history.best_step == self.history.steps:
            save_logits(Path(checkpoint_dir, LOGITS), self.trial.supervisor.scores.logits)

    def on_checkpoint_upload_end(self, uuid: str) -> None:
        self._write_reports()
        state, self._state = self._state, None
        history, logits = copy.deepcopy(self.history), self.trial.supervisor.scores.logits
        commit = functools.partial(self._commit, uuid, state, history, self._compute(), logits)
        if self._overlaps:
            self.background.start(commit)
        else:
            commit()

    def _commit(
        self,
        uuid: str,
        state: dict[str, Any] | None,
        history: History,
        compute: dict[str, Any],
        logits: Array,
    ) -> None:
        if state:
            write_state(self.folder.checkpoints / uuid, state)
            state.clear()
        self.folder.commit_checkpoint(uuid, history.steps)
        self._publish(history, compute, logits)

    def _publish(
        self, history: History, compute: dict[str, Any], logits: Array | None = None
    ) -> None:
        plan, out = self.trial.plan, self.folder.path
        if history.best_step == history.steps and history.best_checkpoint:
            checkpoint = self.folder.checkpoints / history.best_checkpoint
            if plan.corpus.fold in (None, FINAL):
                publish_model(checkpoint, out, plan)
            if plan.corpus.fold is None:
                _publish_predictions(checkpoint, out, plan, logits)
        self.folder.write_result(result_so_far(plan, history, compute))
        self.folder.prune_checkpoints()

    def _write_reports(self) -> None:
        if write_reports := getattr(self.trial.optimizer, "write_reports", None):
            write_reports(self.folder.path)

    def _compute(self) -> dict[str, Any]:
        return dataclasses.asdict(self.trial.updater.compute) | {
            "device": self.trial.context.device.type,
            "ranks": self.trial.context.distributed.size,
            "threads": torch.get_num_threads(),
        }


def restore_best(folder: RunFolder, plan: Plan, result: Result) -> None:
    """Publish a finished run's model and predictions again, if they were deleted."""
    out, (latest, step) = folder.path, folder.latest_checkpoint()
    checkpoint = folder.checkpoints / latest if latest and step == result.best_step else None
    if not any((out / "model").glob("*")):
        if checkpoint is None or not (checkpoint / "model").is_dir():
            raise UserError(
                f"{out / 'model'} is gone, and no checkpoint holds the best model, of step "
                f"{result.best_step:,}. Restore it, or train again with another --out."
            )
        publish_model(checkpoint, out, plan)
        add_to_card(out / "model", result)
        console.say(f"Published {out / 'model'} again, from the checkpoint.")
    if checkpoint and not (out / "predictions.jsonl").exists():
        _publish_predictions(checkpoint, out, plan)


def publish_model(checkpoint: Path, out: Path, plan: Plan) -> None:
    with replacing(out / "model") as draft:
        if (checkpoint / "model" / "adapter_config.json").is_file():
            from nlptrials.models.merge import merge

            return merge(checkpoint / "model", draft, plan.cache)
        shutil.copytree(checkpoint / "model", draft, copy_function=_link_weights)


def _link_weights(source: str, target: str) -> None:
    """Weights share the checkpoint's disk space. Small files, which users edit, are copies."""
    (link_or_copy if source.endswith(".safetensors") else shutil.copy)(source, target)


def _publish_predictions(
    checkpoint: Path, out: Path, plan: Plan, logits: Array | None = None
) -> None:
    """`logits` are the checkpoint's, if they are still in memory."""
    saved, rows = checkpoint / LOGITS, plan.corpus.validation
    if logits is None:
        logits = load_logits(saved, f"Restore it, or delete {checkpoint} to train from the start.")
    task, logits = plan.task.held_out(plan.settings, logits, rows)
    same_logits = None if task.calibration_temperature else saved
    write_predictions(out / "predictions.jsonl", rows, logits, task, same_logits)


def result_so_far(plan: Plan, history: History, compute: dict[str, Any] | None = None) -> Result:
    libraries = ("torch", "transformers", "tokenizers", "determined")
    return Result(
        name=plan.experiment.document.get("name"),
        ended_by=history.ended_by,
        steps=history.steps,
        best_step=history.best_step,
        metric=plan.metric,
        metrics=history.metrics_at(history.best_step),
        history=history.validations,
        rows=plan.corpus.rows(),
        hyperparameters=plan.settings.model_dump(exclude_none=True),
        train_seconds=history.seconds,
        rows_per_second=history.rows / history.step_seconds if history.steps else None,
        train_loss=_curve(plan, history.losses),
        schema=dataclasses.asdict(plan.corpus.schema),
        digests=plan.corpus.digests(),
        warnings=list(plan.corpus.warnings),
        versions={"nlptrials": __version__, "python": platform.python_version()}
        | {name: importlib.metadata.version(name) for name in libraries},
        compute=compute,
    )


def _curve(plan: Plan, losses: list[float]) -> list[dict[str, float]]:
    """Each point is the mean over the steps since the one before."""
    width = max(-(-len(losses) // CURVE_POINTS), 1)
    return [
        {
            "step": (end := min(start + width, len(losses))),
            "loss": float(np.mean(losses[start:end])),
            "learning_rate": plan.schedule.learning_rate(end - 1),
        }
        for start in range(0, len(losses), width)
    ]
