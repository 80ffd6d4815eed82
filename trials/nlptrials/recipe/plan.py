"""Everything that is decided and checked before a model's weights are loaded."""

import dataclasses
import functools
import os
from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import NDArray

from nlptrials import console, plugins
from nlptrials.config.experiment import Experiment
from nlptrials.config.hyperparameters import Hyperparameters
from nlptrials.data.corpus import Dataset, read_dataset, trained_texts
from nlptrials.data.encoder import TextEncoder
from nlptrials.data.enough import FEWEST_SCORED
from nlptrials.data.examples import Corpus, Examples
from nlptrials.data.seen import Seen
from nlptrials.data.tokens import cached_tokens
from nlptrials.distillation.setup import Distillation
from nlptrials.errors import UserError
from nlptrials.inference.protected import DataFile, describe_data
from nlptrials.io.cache import Cache
from nlptrials.models.folder import digest_of, find_tokenizer
from nlptrials.models.source import NewModel, Source
from nlptrials.recipe.checks import check_settings, load_plugins
from nlptrials.recipe.earlier import earlier_models, inherited
from nlptrials.recipe.facts import DataFacts
from nlptrials.recipe.metric import choose_metric
from nlptrials.recipe.resolve import resolve
from nlptrials.recipe.schedule import Schedule, make_schedule
from nlptrials.recipe.split import divide
from nlptrials.recipe.start import Start, borrowed_tokenizer
from nlptrials.runs.identity import Identity, defaulted_keys
from nlptrials.tasks import TASKS, Task, task_for
from nlptrials.tasks.base import Array


@dataclasses.dataclass(frozen=True)
class Plan:
    experiment: Experiment  # With every default filled in.
    cache: Cache
    corpus: Corpus
    task: Task
    metric: str  # Picks the best model.
    label_weights: Array | None
    start: Start
    named: Source | None  # The model of that name. A new model takes only its tokenizer.
    source: Source
    encoder: TextEncoder
    schedule: Schedule
    training: Examples  # The texts to train on. With a teacher, they are the transfer set.
    # The rows to validate on, by the suffix of their metrics. Without any, the last step is kept.
    validation: Mapping[str, Examples]
    distillation: Distillation | None
    code: Mapping[str, str]  # The digests of the plug-ins, as they were when they were loaded.
    again: Callable[[], "Plan"]  # Makes this plan in another process. It can be pickled.
    # If not, it keeps no model, only its logits at each validation, for others to pick a step by.
    picks_step: bool = True
    defaulted: tuple[str, ...] = ()  # The dotted keys that the user left to the recipe.
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()

    @property
    def settings(self) -> Hyperparameters:
        return self.experiment.hyperparameters

    @property
    def is_probe_alone(self) -> bool:
        """Whether it needs no trainer. A trial class or adapters change the model in one."""
        if self.settings.plugged_trial or self.settings.lora_rank:
            return False
        return self.schedule.schedule_steps == 0 and self.picks_step and bool(self.validation)

    @functools.cached_property
    def inherited(self) -> Seen:
        """The texts that its starting model and its teacher have seen."""
        start = None if self.start.is_new(self.named) else self.start.name
        return inherited(start, self.settings.teacher, self.cache)

    @functools.cached_property
    def seen(self) -> Seen:
        """The texts that its model has seen, once it is trained."""
        return self.inherited | trained_texts(self.corpus, self.experiment.data)

    @functools.cached_property
    def scores_seen_rows(self) -> bool:
        if not self.experiment.data.include_seen:
            return False
        corpus = self.corpus
        # Out of fold, a row is scored by a model that has not trained on it.
        before_validation = self.inherited if corpus.folds else self.seen
        if before_validation.among(corpus.validation).any():
            return True
        return corpus.test is not None and bool(self.seen.among(corpus.test).any())

    @functools.cached_property
    def data_files(self) -> list[DataFile]:
        return describe_data(self.experiment.data)

    def truncated(self, rows: Examples) -> NDArray[np.bool_]:
        """For each row, whether the model reads only a part of it."""
        if not (self.encoder.may_truncate and len(rows)):
            return np.zeros(len(rows), np.bool_)
        return cached_tokens(rows, self.encoder, self.cache).truncated

    def say_remarks(self) -> None:
        """Of the settings. The corpus has remarks of its own."""
        console.say(*self.notes)
        console.warn(*self.warnings)

    def identity(self) -> Identity:
        return Identity(self.experiment, self.digests(), self.defaulted)

    def digests(self) -> dict[str, str]:
        """Hashes of all that must be unchanged for a run to resume."""
        digests = self.corpus.digests()
        if self.distillation:
            digests["teacher"] = self.distillation.teacher.digest
        return digests | dict(self.code) | self._starting_model

    @functools.cached_property
    def _starting_model(self) -> dict[str, str]:
        """The digests of a local model and tokenizer, which may be replaced in place."""
        found, borrowed = {}, self.settings.tokenizer_name
        if self.source.local_folder:
            found["starting model"] = digest_of(self.source.local_folder)
        if borrowed and os.path.isdir(borrowed):
            found["tokenizer"] = digest_of(find_tokenizer(borrowed, self.cache), weights=False)
        return found

    def on_rows(self, corpus: Corpus) -> "Plan":
        """The same settings, for some of the rows."""
        return _plan(self.experiment, corpus, self.start, self.named, self.cache)


def prepare(
    experiment: Experiment,
    family: str | None = None,
    dataset: Dataset | None = None,
    one_model: bool = False,
) -> Plan:
    """Settle and check one trial. It prints nothing: the plan holds what there is to say.

    `family` is a trial class's, and `dataset` saves reading the rows again. `one_model` says that
    there can be no folds.
    """
    given = experiment.hyperparameters
    load_plugins(experiment)
    cache = Cache.open(experiment.data.cache)
    dataset = dataset or read_dataset(experiment.data, cache)
    data = DataFacts.of(dataset, experiment)
    start = Start.of(given, data, family)
    named = start.open(given, cache)
    model = start.facts(given, data, cache)

    recipe = resolve(experiment, model, data, one_model)
    settled = dataclasses.replace(experiment, hyperparameters=recipe.settings)
    earlier = earlier_models(experiment, None if start.is_new(named) else start.name, cache)
    settled, corpus = divide(settled, dataset, recipe.folds, earlier)
    if named and not start.is_new(named) and recipe.settings.prefix is not None:
        named.set_prefix(recipe.settings.prefix)
    if named and recipe.settings.comparison:
        named.separate_pairs()
    plan = _plan(settled, _with_task_settings(corpus, recipe.settings), start, named, cache)

    _check_labels(plan, one_model)
    if settled.data.slices and len(corpus.headline_rows):
        plan.task.slicer(corpus.headline_rows).find(settled.data.slices, "data.slices")

    notes = list(recipe.notes)
    if start.reason:
        notes.insert(0, f"The model is {start.name}. {start.reason}")
    if named and start.is_new(named):
        notes.append(
            f"model_type names a new model, so only the tokenizer of {named.name} is used."
        )
    return dataclasses.replace(
        plan,
        defaulted=defaulted_keys(experiment),
        notes=tuple(notes),
        warnings=(*recipe.warnings, *plan.warnings),
    )


def _plan(
    experiment: Experiment, corpus: Corpus, start: Start, named: Source | None, cache: Cache
) -> Plan:
    """All that follows from settled settings and from these rows."""
    settings, task = experiment.hyperparameters, task_for(corpus.schema)
    metric = choose_metric(experiment.searcher, corpus, task)
    label_weights = None
    if settings.class_weights:
        label_weights = task.label_weights(settings.class_weights, corpus.train.gold)
    distillation = Distillation.of(experiment, corpus, task, cache) if settings.teacher else None

    source = named
    if start.family.new and start.is_new(named):
        texts = distillation.transfer.joined() if distillation else corpus.train
        teacher = distillation.teacher if distillation else None
        tokenizer = borrowed_tokenizer(named, settings, cache)
        source = start.family.new(NewModel(settings, tokenizer, texts, teacher, cache))
        experiment = experiment.with_settings(source.chosen)
    assert source is not None

    training = distillation.rows_for(source.mask_token) if distillation else corpus.train
    warnings = check_settings(experiment, source, task, len(training))
    task = task.fitted(corpus.train.gold, source.tokenizer)
    experiment = dataclasses.replace(experiment, searcher=experiment.searcher.with_metric(metric))
    schedule = make_schedule(experiment, len(training), warnings)
    return Plan(
        experiment=experiment,
        cache=cache,
        corpus=dataclasses.replace(corpus, schema=task.schema),
        task=task,
        metric=metric,
        label_weights=label_weights,
        start=start,
        named=named,
        source=source,
        encoder=task.encoder.of(source.tokenizer, experiment.hyperparameters),
        schedule=schedule,
        training=training,
        validation={"": corpus.validation, **corpus.also_validation},
        distillation=distillation,
        code=_code_digests(settings),
        again=functools.partial(prepare, experiment),
        warnings=tuple(warnings),
    )


def _check_labels(plan: Plan, one_model: bool) -> None:
    """Only a probe can be fitted with no labelled row, or with none to validate on."""
    corpus, is_search = plan.corpus, plan.experiment.searcher.is_search
    if not len(corpus.train) and not (plan.is_probe_alone and plan.settings.names_as_rows):
        lack = "no labelled row"
    elif not len(corpus.validation) and (one_model or is_search or not plan.is_probe_alone):
        lack = f"under {FEWEST_SCORED} labelled rows that can be scored"
    else:
        return
    raise UserError(
        f"data.train has {lack}, so it can only give a probe on a sentence encoder, from the "
        "labels' names. Use `nlptrials run` with the default model and no training settings, "
        "search or --test. Or label more rows, with `nlptrials label`."
    )


def _code_digests(settings: Hyperparameters) -> dict[str, str]:
    digests = {"objects": plugins.objects_digest()}
    files = plugins.digest(settings.plugins)
    if files:
        digests["plugins"] = files
    return digests


def _with_task_settings(corpus: Corpus, settings: Hyperparameters) -> Corpus:
    """A plug-in task's hyperparameters go into the schema, which a trained model keeps."""
    schema = corpus.schema
    if schema.kind in TASKS:
        return corpus
    own = plugins.settings_of(plugins.find("task", schema.kind), settings.given())
    schema = dataclasses.replace(schema, options={**schema.options, **own})
    return dataclasses.replace(corpus, schema=schema)
