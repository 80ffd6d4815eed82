"""When training ends, validates and checkpoints, and its learning rate at each step."""

import dataclasses
import math

from nlptrials.config.experiment import Experiment
from nlptrials.config.hyperparameters import Hyperparameters
from nlptrials.config.searcher import Length
from nlptrials.errors import UserError


@dataclasses.dataclass(frozen=True)
class Steps:
    """Every `interval`-th step, and those in `also`."""

    interval: int
    also: frozenset[int] = frozenset()

    def __contains__(self, step: int) -> bool:
        return step % self.interval == 0 or step in self.also


@dataclasses.dataclass(frozen=True)
class Schedule:
    steps: int  # Where training stops.
    steps_per_epoch: int
    schedule_steps: int  # Where a decaying rate reaches zero.
    warmup_steps: int
    validations: Steps
    checkpoints: Steps
    settings: Hyperparameters

    def next_event(self, done: int, within: int) -> int:
        """The next step that validates or checkpoints, or else the one `within` steps on."""
        steps = range(done + 1, done + within)
        events = (step for step in steps if step in self.validations or step in self.checkpoints)
        return next(events, steps.stop)

    def learning_rate(self, done: int) -> float:
        """The rate of the step that follows `done` steps. All but `cyclic` are transformers'."""
        settings, past = self.settings, done - self.warmup_steps
        if past < 0:
            return settings.learning_rate * done / self.warmup_steps
        share = min(past / max(self.schedule_steps - self.warmup_steps, 1), 1.0)
        cycle = max(round(settings.cycle_epochs * self.steps_per_epoch), 1)
        factors = {
            "linear": 1 - share,
            "cosine": (1 + math.cos(math.pi * share)) / 2,
            "constant": 1.0,
            "cyclic": (1 + math.cos(math.pi * (past % cycle) / cycle)) / 2,
        }
        return settings.learning_rate * factors[settings.schedule]


def make_schedule(experiment: Experiment, rows: int, warnings: list[str]) -> Schedule:
    """Adds to `warnings`."""
    settings, searcher = experiment.hyperparameters, experiment.searcher
    harness = experiment.harness
    per_epoch = math.ceil(max(rows, 1) / settings.global_batch_size)

    def in_steps(length: Length | None) -> int:
        sizes = {"batches": 1, "epochs": per_epoch, "records": 1 / settings.global_batch_size}
        return math.ceil(sum(count * sizes[unit] for unit, count in (length or {}).items()))

    stop = in_steps(searcher.length())
    by_epochs = math.ceil(round((settings.epochs or 0) * per_epoch, 6))
    fewest = 0 if settings.epochs == 0 else 1  # Only a probe alone takes no step.
    length = settings.num_training_steps or by_epochs or stop or fewest
    if searcher.max_time and length < stop:
        raise UserError(
            f"searcher.max_time is {stop} steps, and the learning rate's schedule only {length}. "
            "Remove hyperparameters.epochs and num_training_steps, or lower max_time."
        )
    if length < stop and settings.schedule in ("linear", "cosine"):
        warnings.append(
            f"searcher.max_length is {stop:,} steps, but the learning rate is zero after "
            f"{length:,}. Raise hyperparameters.epochs or num_training_steps."
        )
    warmup = settings.num_warmup_steps
    if warmup is None:
        warmup = min(math.ceil(round(settings.warmup_ratio * length, 6)), max(length - 1, 0))
    steps = stop or length
    rungs = [in_steps({searcher.time_metric or "batches": time}) for time in searcher.rungs()]
    interval = settings.validation_interval
    validate = interval if isinstance(interval, int) else in_steps(harness.min_validation_period)
    checkpoint = settings.checkpoint_interval or in_steps(harness.min_checkpoint_period)
    validate = validate or (max(steps, 1) if interval == "end" else per_epoch)
    also = frozenset([steps, *rungs, *settings.validation_steps])
    return Schedule(
        steps=steps,
        steps_per_epoch=per_epoch,
        schedule_steps=length,
        warmup_steps=warmup,
        validations=Steps(validate, also),
        checkpoints=Steps(checkpoint or max(validate, per_epoch)),
        settings=settings,
    )
