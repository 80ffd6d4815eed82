"""The training loop of one rank of one trial, locally and on a cluster alike."""

import time
from collections.abc import Callable

import numpy as np
import torch
from determined import core

from nlptrials.errors import Interrupted, UserError
from nlptrials.models.devices import reusing_memory
from nlptrials.recipe.plan import Plan
from nlptrials.runs.folder import RunFolder
from nlptrials.training.background import Background
from nlptrials.training.callbacks import Events
from nlptrials.training.determined.contexts import TrialContext
from nlptrials.training.determined.controller import Controller, run_trainer
from nlptrials.training.display import Display
from nlptrials.training.history import History
from nlptrials.training.recorder import Recorder
from nlptrials.training.referee import Referee
from nlptrials.training.signals import catching_signals
from nlptrials.training.trial import TextTrial
from nlptrials.training.trial_classes import trial_class

# Asked on the chief after each validation, with the step and its metrics: should the trial go on?
Pruner = Callable[[int, dict[str, float]], bool]

SECONDS_BETWEEN_REPORTS = 2.0  # A report waits for the device, and is where a trial can pause.
FEWEST_REPORTS = 50
SECONDS_BETWEEN_CHECKPOINTS = 600.0
SECONDS_WORTH_A_CHECKPOINT = 60.0  # In a search, after an epoch. Less is soon done again.
REPORTS_FOR_A_PACE = 4
CHECKED_ROWS = 8  # Without validation rows, these show that the last outputs are finite.


def fit(
    plan: Plan,
    session: core.Context,
    device: torch.device,
    checkpoint: str | None,
    done: int,
    folder: RunFolder | None = None,
    pruner: Pruner | None = None,
    events: Events | None = None,
    referee: Referee | None = None,
) -> History:
    """Train from the checkpoint, which holds `done` steps, until the trial ends or is paused.

    With a `referee`, it writes only the models and the checkpoints that the search can need.
    """
    if device.type == "cuda":
        device = torch.device("cuda", (device.index or 0) + session.distributed.local_rank)
        torch.cuda.set_device(device)
    context = TrialContext(session, plan, device)
    trial = trial_class(plan)(context)
    if not hasattr(trial, "supervisor"):
        raise UserError(f"{type(trial).__name__}.__init__ must call super().__init__(context).")
    background = Background()
    if session.distributed.rank == 0:
        trial.callbacks["nlptrials.display"] = Display(trial)
        if folder:
            trial.callbacks["nlptrials.recorder"] = Recorder(folder, trial, background)
    trial.supervisor.always_saves_model = referee is None
    own_events = events if session.distributed.rank == 0 else None
    loop = Loop(trial, pruner, background, own_events, referee)
    try:
        with reusing_memory(), catching_signals() as trial.signals:
            try:
                run_trainer(trial, context, loop.run, plan.schedule.steps, checkpoint, done)
            finally:
                background.wait()
        history, number = trial.supervisor.history, loop.signal()
        # When a search's time is up, its workers are told to stop. One may have just finished.
        if number and not (history.ended_by and loop.is_time_up()):
            raise Interrupted(number)
        return history
    finally:
        _release(loop, trial.updater, trial, context)


def _release(*parts: object) -> None:
    """Free the model and its optimizer now, before the next trial needs the memory.

    The controller, the trial, its context and its callbacks all refer to each other. Only a full
    garbage collection would free them, and with torch loaded that takes longer than a small trial.
    """
    for part in parts:
        vars(part).clear()


class Loop:
    """Decides what happens next, the same on every rank. It calls the controller, which calls
    the trial and its callbacks; none of those calls back. No choice here changes the weights.
    """

    def __init__(
        self,
        trial: TextTrial,
        pruner: Pruner | None,
        background: Background,
        events: Events | None,
        referee: Referee | None = None,
    ) -> None:
        self.trial, self.pruner, self.background = trial, pruner, background
        self.referee = referee
        self.schedule, self.ranks = trial.plan.schedule, trial.context.distributed
        self.events = events  # Only the chief has them.
        if events:
            events.run.steps = self.schedule.steps
        self._stop_requested: str | None = None  # By the "trial" or a "callback".
        self._checkpointed = time.monotonic()
        self._paces: list[float] = []  # Seconds a row, up to each report.

    def run(self, controller: Controller) -> None:
        """Train until the next report, validate, prune, look for a pause, checkpoint; repeat."""
        self.controller, self.history = controller, self.trial.supervisor.history
        if self.history.ended_by == "length" and self.history.steps < self.schedule.steps:
            self.history.ended_by = None  # `det experiment continue` has made the trial longer.
        if not self.history.ended_by and self.history.steps > self.schedule.steps:
            raise UserError(
                f"The trial has done {self.history.steps:,} steps, and its config now asks for "
                f"{self.schedule.steps:,}. Raise hyperparameters.epochs or num_training_steps."
            )
        paused = False
        while not (self.history.ended_by or paused):
            # A resumed run may have a validation to make up first.
            if not self._validation_is_due() and self.history.steps < self.schedule.steps:
                self._train()
            self.background.check()
            if self._validation_is_due():
                self._validate_and_prune()
            if self.trial.plan.validation:
                self._answer_stop_request()
            else:
                self._end_unvalidated()
            paused = controller.is_preempted() or self.signal() > 0 or self.is_time_up()
            self.trial.supervisor.model_is_wanted = self._model_is_wanted()
            if self.history.has_model and (paused or self._checkpoint_is_due()):
                self.background.wait()  # It ends by deleting every other checkpoint.
                controller.checkpoint()
                self._checkpointed = time.monotonic()
            elif self.history.ended_by:
                self._record_end()

    def signal(self) -> int:
        """The signal that any rank has caught, or 0."""
        return int(max(self.ranks.allgather(max(self.trial.signals, default=0))))

    def _train(self) -> None:
        history, schedule = self.history, self.schedule
        in_time = int(SECONDS_BETWEEN_REPORTS * history.steps / (history.step_seconds or 1))
        if self.events and self.events.callbacks.need_each_step:
            in_time = 1
        count = self.ranks.broadcast(max(min(in_time, schedule.steps // FEWEST_REPORTS), 1))
        done, rows, started = history.steps, history.rows, time.monotonic()
        self.controller.train_until(schedule.next_event(done, within=count))
        seconds = time.monotonic() - started
        history.step_seconds += seconds
        self._paces.append(seconds / max(history.rows - rows, 1))
        if self.events:
            for step, loss in enumerate(history.losses[done:], done + 1):
                rate = schedule.learning_rate(step - 1)
                self.events.step(step, {"loss": loss, "learning_rate": rate})

    def _validation_is_due(self) -> bool:
        step = self.history.steps
        if self.history.metrics_at(step) or not self.trial.plan.validation:
            return False
        if step == 0 and not self.trial.plan.settings.probe:
            # A master may have this one already, from before a restart.
            wanted = self.trial.plan.experiment.harness.perform_initial_validation
            return wanted and self.controller.val_from_previous_run is None
        return step in self.schedule.validations or bool(self._stop_requested)

    def _validate_and_prune(self) -> None:
        if (metrics := self.controller.validate()) is None:
            if self.signal():  # The signal cut it short, and it runs again on resume.
                return
            raise UserError(
                "build_validation_data_loader must give every row once, as super()'s loader does. "
                "To validate on fewer rows, set data.max_validation_rows."
            )
        step, goes_on = self.history.steps, True
        if self.events:
            self.events.validation(step, self.history.metrics_at(step))
        if self.pruner and self.ranks.rank == 0:
            times = {"batches": step, "epochs": step // self.schedule.steps_per_epoch}
            goes_on = self.pruner(step, metrics | times)
        if not self.ranks.broadcast(goes_on):
            self.history.end("searcher")

    def _answer_stop_request(self) -> None:
        """The trial ends once this step is validated, so that it has a best model."""
        own = "trial" if self.trial.context.get_stop_requested() else None
        asked = self.ranks.allgather("callback" if self._callback_stops() else own)
        self._stop_requested = next(filter(None, asked), None)
        if self._stop_requested and self.history.has_model and not self._validation_is_due():
            self.history.end(self._stop_requested)

    def _callback_stops(self) -> bool:
        """A training that does not pick its step waits for a validation that others share."""
        if not (self.events and self.events.run.stopping):
            return False
        history = self.history
        validated = history.best_step is not None and bool(history.metrics_at(history.steps))
        return self.trial.plan.picks_step or validated

    def _end_unvalidated(self) -> None:
        """With no rows to pick a step by, the last one is kept. A callback cannot move it."""
        trial = self.trial
        is_last = self.history.steps == self.schedule.steps
        if not (is_last or any(self.ranks.allgather(trial.context.get_stop_requested()))):
            return
        rows = np.arange(min(len(trial.tokens), CHECKED_ROWS))
        with torch.no_grad():
            outputs = trial.updater.model.eval()(trial.tokens.batch(rows))
        trial.supervisor.keep_last_step(outputs)
        self.history.end("length" if is_last else "trial")

    def is_time_up(self) -> bool:
        if self.referee is None:
            return False
        # The first steps also start the device, so they say little of the pace.
        pace = min(self._paces) if len(self._paces) >= REPORTS_FOR_A_PACE else 0.0
        return bool(self.ranks.broadcast(self.ranks.rank == 0 and self.referee.is_time_up(pace)))

    def _model_is_wanted(self) -> bool:
        """Whether this step is the best so far, of a trial that can still win."""
        history = self.history
        if history.steps != history.best_step or not self.trial.plan.picks_step:
            return False
        if self.referee is None:
            return True
        metrics = history.metrics_at(history.steps)
        return bool(self.ranks.broadcast(self.ranks.rank == 0 and self.referee.can_win(metrics)))

    def _checkpoint_is_due(self) -> bool:
        if self.trial.supervisor.model_is_wanted:
            return True
        if self.history.ended_by:
            return self.referee is None  # A search would delete it at once.
        age = self.ranks.broadcast(time.monotonic() - self._checkpointed)
        if self.history.steps not in self.schedule.checkpoints:
            return bool(age > SECONDS_BETWEEN_CHECKPOINTS)
        plan = self.trial.plan
        is_asked = (
            plan.settings.checkpoint_interval or plan.experiment.harness.min_checkpoint_period
        )
        return bool(self.referee is None or is_asked or age > SECONDS_WORTH_A_CHECKPOINT)

    def _record_end(self) -> None:
        """Of a trial that ends with no checkpoint."""
        recorder = self.trial.callbacks.get("nlptrials.recorder")
        if isinstance(recorder, Recorder):
            self.background.wait()
            recorder.record_end()
