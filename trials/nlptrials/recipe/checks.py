"""Refuses settings that do not go together, before any weights are loaded."""

from nlptrials import plugins
from nlptrials.config.experiment import Experiment
from nlptrials.config.hyperparameters import LOSSES, Hyperparameters
from nlptrials.config.section import built_in_or_plugged
from nlptrials.data.benchmarks import BENCHMARKS
from nlptrials.errors import UserError
from nlptrials.models.source import Source
from nlptrials.recipe.resolve import DISTILLATION_DEFAULTS
from nlptrials.tasks.base import CONFIDENCE_KEYS, Task

MOST_EMPTY_MICRO_BATCHES = 256


def load_plugins(experiment: Experiment) -> None:
    """A rank or a worker is sent its experiment parsed, and so has not imported them yet."""
    settings = experiment.hyperparameters
    plugins.load(settings.plugins or ())
    for name in settings.callbacks or ():  # Not when parsing: a saved config may name lost ones.
        try:
            built_in_or_plugged("callback", name)
        except ValueError as error:
            raise UserError(f"hyperparameters.callbacks names {name!r}. {error}") from None
    if settings.plugins or experiment.objects:
        # The registry checks the other roles. It holds no built-in benchmark or loss.
        for role, names in (("benchmark", BENCHMARKS), ("loss", LOSSES)):
            for name in plugins.of_role(role):
                if name in names:
                    raise plugins.name_taken(role, name)


def check_settings(experiment: Experiment, source: Source, task: Task, rows: int) -> list[str]:
    """Raise for what cannot work, and return warnings of what does nothing."""
    settings = experiment.hyperparameters
    _check_fit(settings, source, pairs=bool(task.schema.pairs))
    warnings = _check_accumulation(settings, rows)
    _check_parts(settings, source, task)
    return warnings + _idle_distillation(experiment, task)


def _idle_distillation(experiment: Experiment, task: Task) -> list[str]:
    settings = experiment.hyperparameters
    if settings.teacher:
        weighs_steps = settings.class_weights and not settings.probe
        if settings.alpha or not (settings.plugged_loss or weighs_steps):
            return []
        key = "loss" if settings.plugged_loss else "class_weights"
        return [
            f"hyperparameters.{key} applies to the gold labels, whose weight beside the teacher "
            "is 0. Raise hyperparameters.alpha."
        ]
    idle = [key for key in DISTILLATION_DEFAULTS if getattr(settings, key) is not None]
    if settings.loss == task.own_loss or settings.plugged_loss:
        idle.remove("loss")
    if experiment.data.unlabeled:
        idle.append("data.unlabeled")
    if not idle:
        return []
    return [f"There is no hyperparameters.teacher, so these do nothing: {', '.join(idle)}."]


def _check_parts(settings: Hyperparameters, source: Source, task: Task) -> None:
    source.check(task, settings)
    task.check(settings)
    for key in CONFIDENCE_KEYS:
        if getattr(settings, key) and key not in task.confidence_keys:
            raise UserError(f"hyperparameters.{key} has no use in {task.name}. Remove it.")
    plugged_loss = settings.plugged_loss
    # A probe minimises the task's own loss, so it has a use for the weights.
    if plugged_loss and settings.class_weights and not settings.probe:
        raise UserError(f"The loss {settings.loss} takes no class_weights. Remove one of the two.")


def _check_accumulation(settings: Hyperparameters, rows: int) -> list[str]:
    """A micro-batch with no rows still costs a pass. A few are only a waste; many are a hang."""
    parts, most = settings.gradient_accumulation_steps, min(settings.global_batch_size, rows)
    message = (
        f"hyperparameters.gradient_accumulation_steps is {parts:,}, and it splits a batch of only "
        f"{most:,} rows. Set it to {most} or less; global_batch_size is the whole batch."
    )
    if parts > most + MOST_EMPTY_MICRO_BATCHES:
        raise UserError(message)
    return [message] if parts > settings.global_batch_size else []


def _check_fit(settings: Hyperparameters, source: Source, pairs: bool) -> None:
    length = settings.max_seq_length
    if source.max_length and length > source.max_length:
        raise UserError(
            f"hyperparameters.max_seq_length is {length}, and {source.name} reads at most "
            f"{source.max_length} tokens. Set it to {source.max_length} or less; "
            "truncation: windows reads longer texts."
        )
    if length < (shortest := source.tokenizer.num_special_tokens_to_add(pairs) + 1 + pairs):
        raise UserError(
            f"hyperparameters.max_seq_length is {length}, which special tokens would fill. "
            f"Set it to {shortest} or more."
        )
    if not source.backends:
        raise UserError(f"{source.name} is an export. Name the run that it was made from.")
    if settings.backend not in source.backends:
        raise UserError(
            f"hyperparameters.backend: {settings.backend} cannot train {source.model_type} models. "
            f"Choose from: {', '.join(source.backends)}."
        )
    if settings.backend == "lazy" and settings.precision not in ("auto", "fp32"):
        raise UserError("backend: lazy trains in fp32 only. Remove hyperparameters.precision.")
