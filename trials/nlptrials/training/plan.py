"""Everything that is decided and checked before a model's weights are loaded."""

import dataclasses
import functools
import os
from typing import Any

from nlptrials import console, plugins
from nlptrials.config.experiment import Experiment
from nlptrials.config.hyperparameters import LOSSES, Hyperparameters
from nlptrials.config.section import built_in_or_plugged
from nlptrials.data.benchmarks import BENCHMARKS
from nlptrials.data.corpus import load_corpus
from nlptrials.data.encoder import TextEncoder
from nlptrials.data.examples import Corpus, Examples
from nlptrials.distillation.setup import DISTILLATION_DEFAULTS, Distillation
from nlptrials.errors import UserError
from nlptrials.io.cache import Cache
from nlptrials.models.folder import digest_of, find_tokenizer
from nlptrials.models.source import Source
from nlptrials.tasks import TASKS, Task, task_for
from nlptrials.tasks.base import CONFIDENCE_KEYS, Array
from nlptrials.training.metric import choose_metric
from nlptrials.training.pooling import settle_pooling
from nlptrials.training.schedule import Schedule, make_schedule
from nlptrials.training.sources import find_source

MOST_EMPTY_MICRO_BATCHES = 256


@dataclasses.dataclass(frozen=True)
class Plan:
    experiment: Experiment  # With every default filled in.
    cache: Cache
    corpus: Corpus
    task: Task
    metric: str  # Picks the best model.
    label_weights: Array | None
    source: Source
    encoder: TextEncoder
    schedule: Schedule
    training: Examples  # The texts to train on. With a teacher, they are the transfer set.
    distillation: Distillation | None
    code: str | None  # The digest of the plug-ins, as they were when they were loaded.

    @property
    def settings(self) -> Hyperparameters:
        return self.experiment.hyperparameters

    def digests(self) -> dict[str, str]:
        """Hashes of all that must be unchanged for a run to resume."""
        teacher = {"teacher": self.distillation.teacher.digest} if self.distillation else {}
        code = {"plugins": self.code} if self.code else {}
        return self.corpus.digests() | teacher | code | self._starting_model

    @functools.cached_property
    def _starting_model(self) -> dict[str, str]:
        """The digests of a local model and tokenizer, which may be replaced in place."""
        found, borrowed = {}, self.settings.tokenizer_name
        if self.source.local_folder:
            found["starting model"] = digest_of(self.source.local_folder)
        if borrowed and os.path.isdir(borrowed):
            found["tokenizer"] = digest_of(find_tokenizer(borrowed, self.cache), weights=False)
        return found


def prepare(
    experiment: Experiment, family: str | None = None, corpus: Corpus | None = None
) -> Plan:
    """Check an experiment. `family` is a trial class's, and `corpus` saves reading it again."""
    given = experiment.hyperparameters
    _load_plugins(experiment)
    cache = Cache.open(experiment.data.cache)
    corpus = _with_task_settings(corpus or load_corpus(experiment.data, cache), given)
    task = task_for(corpus.schema)
    metric = choose_metric(experiment.searcher, corpus, task)
    weights = given.class_weights
    label_weights = task.label_weights(weights, corpus.train.gold) if weights else None
    distillation = _distillation(experiment, corpus, task, cache)
    texts = distillation.transfer.joined() if distillation else corpus.train
    teacher = distillation.teacher if distillation else None
    if family is None and given.plugged_trial:
        family = plugins.find("trial", given.plugged_trial).family
    source, name = find_source(given, family, texts, teacher, cache)
    training = distillation.rows_for(source.mask_token) if distillation else corpus.train
    defaults = {"max_seq_length": Hyperparameters().max_seq_length, **task.defaults}
    defaults["max_seq_length"] = min(defaults["max_seq_length"], source.max_length or 1 << 30)
    defaults |= {
        **_plugged_defaults(given, source),
        **(DISTILLATION_DEFAULTS if distillation else {}),
    }
    defaults |= {"model_name_or_path": name, "model_type": source.model_type}
    experiment = experiment.with_defaults(defaults)
    experiment = settle_pooling(experiment, given, source, corpus.schema, len(training))
    _check_fit(experiment.hyperparameters, source, pairs=bool(corpus.schema.pairs))
    _check_accumulation(experiment.hyperparameters, len(training))
    _check_parts(experiment.hyperparameters, source, task)
    task = task.fitted(corpus.train.gold, source.tokenizer)
    corpus = dataclasses.replace(corpus, schema=task.schema)
    experiment = dataclasses.replace(experiment, searcher=experiment.searcher.with_metric(metric))
    return Plan(
        experiment=experiment,
        cache=cache,
        corpus=corpus,
        task=task,
        metric=metric,
        label_weights=label_weights,
        source=source,
        encoder=task.encoder.of(source.tokenizer, experiment.hyperparameters),
        schedule=make_schedule(experiment, len(training)),
        training=training,
        distillation=distillation,
        code=plugins.digest(given.plugins),
    )


def _load_plugins(experiment: Experiment) -> None:
    """A rank or a worker is sent its experiment parsed, and so has not imported them yet."""
    settings = experiment.hyperparameters
    plugins.load(settings.plugins or ())
    for name in settings.callbacks or ():  # Not when parsing: a saved config may name lost ones.
        try:
            built_in_or_plugged("callback", name)
        except ValueError as error:
            raise UserError(f"hyperparameters.callbacks names {name!r}. {error}") from None
    for role, names in {**plugins.RESERVED, "benchmark": BENCHMARKS, "loss": LOSSES}.items():
        plugged = settings.plugins or experiment.objects
        if plugged and (taken := sorted(plugins.of_role(role).keys() & {*names})):
            raise UserError(f"There is a built-in {role} called {taken[0]}. Rename the plug-in's.")


def _with_task_settings(corpus: Corpus, settings: Hyperparameters) -> Corpus:
    """A plug-in task's hyperparameters go into the schema, which a trained model keeps."""
    schema = corpus.schema
    if schema.kind in TASKS:
        return corpus
    given = settings.model_dump(exclude_unset=True, exclude_none=True)
    own = plugins.settings_of(plugins.find("task", schema.kind), given)
    schema = dataclasses.replace(schema, options={**schema.options, **own})
    return dataclasses.replace(corpus, schema=schema)


def _plugged_defaults(settings: Hyperparameters, source: Source) -> dict[str, Any]:
    defaults: dict[str, Any] = {}
    for role, name in (("head", settings.plugged_head), ("loss", settings.plugged_loss)):
        if name:
            defaults |= plugins.find(role, name).defaults
    defaults |= source.defaults
    if settings.plugged_trial:  # It may change its family's defaults.
        defaults |= plugins.find("trial", settings.plugged_trial).defaults
    return defaults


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
    if settings.teacher and not settings.alpha and (plugged_loss or settings.class_weights):
        console.warn(
            f"hyperparameters.{'loss' if plugged_loss else 'class_weights'} applies to the gold "
            "labels, whose weight beside the teacher is 0. Raise hyperparameters.alpha."
        )


def _distillation(
    experiment: Experiment, corpus: Corpus, task: Task, cache: Cache
) -> Distillation | None:
    settings = experiment.hyperparameters
    if settings.teacher:
        return Distillation.of(experiment, corpus, task, cache)
    idle = [key for key in DISTILLATION_DEFAULTS if getattr(settings, key) is not None]
    if settings.loss == task.own_loss or settings.plugged_loss:
        idle.remove("loss")
    if idle := idle + ["data.unlabeled"] * bool(experiment.data.unlabeled):
        console.warn(
            f"There is no hyperparameters.teacher, so these do nothing: {', '.join(idle)}."
        )
    return None


def _check_accumulation(settings: Hyperparameters, rows: int) -> None:
    """A micro-batch with no rows still costs a pass. A few are only a waste; many are a hang."""
    parts, most = settings.gradient_accumulation_steps, min(settings.global_batch_size, rows)
    message = (
        f"hyperparameters.gradient_accumulation_steps is {parts:,}, and it splits a batch of only "
        f"{most:,} rows. Set it to {most} or less; global_batch_size is the whole batch."
    )
    if parts > most + MOST_EMPTY_MICRO_BATCHES:
        raise UserError(message)
    if parts > settings.global_batch_size:
        console.warn(message)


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
