"""Records a trial's losses and scores, and puts them and the model in each checkpoint."""

import math
import time
from pathlib import Path
from typing import Any

from determined import pytorch
from torch import Tensor

from nlptrials.errors import Diverged, UserError
from nlptrials.files import FORMAT
from nlptrials.models.base import TextModel
from nlptrials.recipe.plan import Plan
from nlptrials.runs import layout
from nlptrials.runs.identity import changed_input
from nlptrials.runs.upgrade import upgrade_digests
from nlptrials.training.determined.controller import IncompleteValidation
from nlptrials.training.history import History
from nlptrials.training.publishing import save_trained
from nlptrials.training.reducers import LossReducer, ScoreReducer, as_number, reduce_extras


class Supervisor(pytorch.PyTorchCallback):
    """Every rank runs it on the same gathered numbers. It works in a user's own `Trainer` too."""

    def __init__(self, context: pytorch.PyTorchTrialContext, plan: Plan, model: TextModel) -> None:
        self.context, self.plan, self.model = context, plan, model
        self.history = History()
        self.losses = LossReducer()
        self.scores = ScoreReducer(plan.task, plan.validation, plan.settings)
        self.extras = context.wrap_reducer(reduce_extras, for_training=False)
        context.wrap_reducer(self.losses, "loss", for_validation=False)
        context.wrap_reducer(self.scores, for_training=False)
        # In a search, a checkpoint holds the model only at a step that can win.
        self.always_saves_model, self.model_is_wanted = True, False
        self._resumed_from: str | None = None
        self._clock = time.monotonic()

    def on_trial_startup(self, first_batch_idx: int, checkpoint_uuid: str | None) -> None:
        self._resumed_from = checkpoint_uuid

    def on_training_start(self) -> None:
        self._clock = time.monotonic()

    def on_training_workload_end(self, avg_metrics: Any, batch_metrics: Any) -> None:
        for loss in self.losses.losses:
            if not math.isfinite(loss):
                raise self._diverged(f"The loss is {loss} at step {self.history.steps + 1}")
            self.history.losses.append(loss)

    def on_validation_end(self, metrics: dict[str, Any]) -> None:
        history, patience = self.history, self.plan.settings.patience
        if not self.scores.complete:
            raise IncompleteValidation
        if not self.scores.finite:
            raise self._diverged(f"The model's outputs are not finite at step {history.steps}")
        scores = {name: as_number(value) for name, value in metrics.items()}
        if bad := [name for name, score in scores.items() if not math.isfinite(score)]:
            raise UserError(f"The trial's metric {bad[0]} must be one finite number. Correct it.")
        history.add_validation(scores, self.plan.metric, bool(self.plan.settings.probe))
        # The master looks the metric up as the config spells it.
        metrics[str(self.plan.experiment.searcher.metric)] = metrics[self.plan.metric]
        if history.steps == self.plan.schedule.steps:
            history.end("length")
        elif patience and history.validations_since_best() >= patience:
            history.end("patience")
            self.context.set_stop_requested(True)

    def keep_last_step(self, outputs: Tensor) -> None:
        """End a training that has no validation rows. `outputs` are the model's, for a few rows."""
        if not outputs.isfinite().all():
            raise self._diverged(f"The model's outputs are not finite at step {self.history.steps}")
        self.history.best_step = self.history.steps

    def _diverged(self, what: str) -> Diverged:
        best = self.history.best_step
        kept = f"The best model, from step {best}, is kept."
        if best is None or not self.plan.picks_step:
            kept = "No model was saved."
        return Diverged(
            f"{what}, so training stopped. {kept} Lower hyperparameters.learning_rate (now "
            f"{self.plan.settings.learning_rate:g}), or set hyperparameters.precision: fp32."
        )

    def on_checkpoint_write_end(self, checkpoint_dir: str) -> None:
        if not (self.always_saves_model or self.model_is_wanted):
            return
        metrics = self.history.metrics_at(self.history.steps)
        folder = Path(checkpoint_dir, layout.MODEL)
        save_trained(folder, self.model, self.plan, self.scores.decision, metrics)

    def on_checkpoint_upload_end(self, uuid: str) -> None:
        self.count_time()
        if self.history.best_step == self.history.steps:
            self.history.best_checkpoint = uuid

    def count_time(self) -> None:
        before, self._clock = self._clock, time.monotonic()
        self.history.seconds += self._clock - before

    def state_dict(self) -> dict[str, Any]:
        self.count_time()
        digests = self.plan.digests()
        return {"format": FORMAT, "digests": digests, "history": vars(self.history)}

    def on_checkpoint_load_start(self, checkpoint: dict[str, Any]) -> None:
        state = checkpoint.get("callbacks", {}).get("supervisor", {})
        if state.get("format", math.inf) > FORMAT:
            raise UserError(
                "The checkpoint was written by a newer nlptrials, or by another program. "
                "Upgrade nlptrials, or start a new run."
            )
        digests = self.plan.digests()
        if changed_input(upgrade_digests(state["digests"], digests), digests):
            raise UserError(
                "The data, the starting model, the teacher or a plug-in has changed since the "
                "checkpoint. Restore it, or start a new run."
            )

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.history = History(**state_dict["history"])
        if self.history.best_step == self.history.steps:  # A checkpoint cannot hold its own id.
            self.history.best_checkpoint = self._resumed_from
