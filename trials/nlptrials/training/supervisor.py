"""Keeps a trial's history, ends it when it should end, and puts its model in each checkpoint."""

import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from determined import pytorch

from nlptrials.errors import Diverged, UserError
from nlptrials.files import FORMAT
from nlptrials.models.base import TextModel
from nlptrials.models.folder import save_model
from nlptrials.training.determined.harness import exit_with_checkpoint
from nlptrials.training.history import History
from nlptrials.training.plan import Plan
from nlptrials.training.reducers import LossReducer, ScoreReducer

# Asked on the chief after each validation, with the step and its metrics: should the trial go on?
Pruner = Callable[[int, dict[str, float]], bool]


class Supervisor(pytorch.PyTorchCallback):
    """Every rank runs it on the same gathered numbers, and so comes to the same decisions."""

    def __init__(self, context: pytorch.PyTorchTrialContext, plan: Plan, model: TextModel) -> None:
        self.context, self.plan, self.model = context, plan, model
        self.history = History()
        self.pruner: Pruner | None = None
        self.losses = LossReducer()
        splits = {"": plan.corpus.validation, **plan.corpus.also_validation}
        self.scores = ScoreReducer(plan.task, splits)
        context.wrap_reducer(self.losses, "loss", for_validation=False)
        context.wrap_reducer(self.scores, for_training=False)
        self._resumed_from: str | None = None
        self._clock = time.monotonic()
        self._stepping_since: float | None = None

    @property
    def validation_is_due(self) -> bool:
        step = self.history.steps
        validated = self.history.metrics_at(step)
        return step > 0 and step in self.plan.schedule.validations and not validated

    def begin_step(self, rows: int) -> None:
        self.history.rows += rows
        self._stepping_since = self._stepping_since or time.monotonic()

    def on_trial_startup(self, first_batch_idx: int, checkpoint_uuid: str | None) -> None:
        self._resumed_from = checkpoint_uuid

    def on_training_start(self) -> None:
        self._clock = time.monotonic()

    def on_training_workload_end(self, avg_metrics: Any, batch_metrics: Any) -> None:
        self.history.step_seconds += time.monotonic() - (self._stepping_since or self._clock)
        self._stepping_since = None
        for loss in self.losses.losses:
            if not math.isfinite(loss):
                raise self._diverged(f"The loss is {loss} at step {self.history.steps + 1}")
            self.history.losses.append(loss)

    def on_validation_end(self, metrics: dict[str, Any]) -> None:
        history, schedule = self.history, self.plan.schedule
        if not self.scores.complete:  # A signal cut it short. It is run again on resume.
            exit_with_checkpoint()
        if not self.scores.finite:
            raise self._diverged(f"The model's outputs are not finite at step {history.steps}")
        history.add_validation(dict(metrics), self.plan.metric)
        # The master looks the metric up as the config spells it.
        metrics[str(self.plan.experiment.searcher.metric)] = metrics[self.plan.metric]
        times = {"batches": history.steps, "epochs": history.steps // schedule.steps_per_epoch}
        passed = True
        if self.pruner and self.context.distributed.rank == 0:
            passed = self.pruner(history.steps, {**metrics, **times})
        passed = self.context.distributed.broadcast(passed)
        patience = self.plan.settings.patience
        if history.steps == schedule.steps:
            history.ended_by = "length"
        elif not passed or (patience and history.validations_since_best() >= patience):
            history.ended_by = "patience" if passed else "searcher"
            self.context.set_stop_requested(True)

    def _diverged(self, what: str) -> Diverged:
        best = self.history.best_step
        kept = f"The best model, from step {best}, is kept." if best else "No model was saved."
        return Diverged(
            f"{what}, so training stopped. {kept} Lower hyperparameters.learning_rate (now "
            f"{self.plan.settings.learning_rate:g}), or set hyperparameters.precision: fp32."
        )

    def on_checkpoint_write_end(self, checkpoint_dir: str) -> None:
        metrics = self.history.metrics_at(self.history.steps)
        folder = Path(checkpoint_dir) / "model"
        save_model(folder, self.model, self.scores.task.schema, self.plan.settings, metrics)

    def on_checkpoint_upload_end(self, uuid: str) -> None:
        self._count_time()
        if self.history.best_step == self.history.steps:
            self.history.best_checkpoint = uuid

    def _count_time(self) -> None:
        before, self._clock = self._clock, time.monotonic()
        self.history.seconds += self._clock - before

    def state_dict(self) -> dict[str, Any]:
        self._count_time()
        digests = self.plan.digests()
        return {"format": FORMAT, "digests": digests, "history": vars(self.history)}

    def on_checkpoint_load_start(self, checkpoint: dict[str, Any]) -> None:
        state = checkpoint.get("callbacks", {}).get("supervisor", {})
        if state.get("format", math.inf) > FORMAT:
            raise UserError(
                "The checkpoint was written by a newer nlptrials, or by another program. "
                "Upgrade nlptrials, or start a new run."
            )
        if state["digests"] != self.plan.digests():
            raise UserError(
                "The data, the teacher or a plug-in has changed since the checkpoint. "
                "Restore it, or start a new run."
            )

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.history = History(**state_dict["history"])
        if self.history.best_step == self.history.steps:  # A checkpoint cannot hold its own id.
            self.history.best_checkpoint = self._resumed_from
