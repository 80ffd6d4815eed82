"""Shows a trial's progress on stderr and in TensorBoard. It runs on the chief alone."""

import contextlib
from typing import Any

from determined import pytorch, util
from torch.utils.tensorboard import SummaryWriter

from nlptrials import console
from nlptrials.training.trial import TextTrial


class Display(pytorch.PyTorchCallback):
    def __init__(self, trial: TextTrial) -> None:
        self.trial, self.schedule = trial, trial.plan.schedule
        self._open = contextlib.ExitStack()
        # A fold's own scores choose nothing, so it shows only its progress.
        self._is_fold = bool(trial.plan.validation) and not trial.plan.picks_step

    def on_training_start(self) -> None:
        trial, done, steps = self.trial, self.trial.supervisor.history.steps, self.schedule.steps
        compute, ranks = trial.updater.compute, trial.context.distributed.size
        where = f"{ranks} ranks" if ranks > 1 else "1 rank"
        if steps and not self._is_fold:
            console.say(
                f"Training {trial.plan.source.name} for {steps:,} steps on {trial.context.device} "
                f"({where}, {compute.precision}, {compute.kernel} kernel)."
            )
        if done:
            console.say(f"Resuming from step {done:,}.")
        self.progress = self._open.enter_context(console.progress("Training", steps, "steps", done))
        # A killed run may have logged steps past its last checkpoint.
        writer = SummaryWriter(trial.context.get_tensorboard_path(), purge_step=done + 1)
        self.writer = self._open.enter_context(writer)

    def on_training_workload_end(self, avg_metrics: dict[str, Any], batch_metrics: Any) -> None:
        step = self.trial.supervisor.history.steps
        rate = self.schedule.learning_rate(step - 1)
        for name, value in (avg_metrics | {"learning_rate": rate}).items():
            if name not in ("batches", "epochs") and util.is_numerical_scalar(value):
                self.writer.add_scalar(f"train/{name}", value, step)
        self.progress.set_postfix_str(f"loss {avg_metrics['loss']:.4f}", refresh=False)
        self.progress.update(step - self.progress.n)

    def on_validation_end(self, metrics: dict[str, Any]) -> None:
        history = self.trial.supervisor.history
        scores = history.metrics_at(history.steps)
        for name, value in scores.items():
            self.writer.add_scalar(f"validation/{name}", value, history.steps)
        self.writer.flush()
        if self._is_fold:
            return
        names = dict.fromkeys((self.trial.plan.metric, "loss"))
        shown = ", ".join(f"{name} {scores[name]:.4f}" for name in names if name in scores)
        best = " (best so far)" if history.best_step == history.steps else ""
        console.say(f"Step {history.steps:,}/{self.schedule.steps:,}: validation {shown}{best}")

    def on_trial_shutdown(self) -> None:
        self._open.close()
