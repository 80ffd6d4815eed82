"""Everything that is decided and checked before a model's weights are loaded."""

import dataclasses
from collections.abc import Mapping

from nlptrials import console
from nlptrials.config.experiment import Experiment
from nlptrials.config.hyperparameters import Hyperparameters
from nlptrials.config.searcher import Searcher
from nlptrials.data.cache import Cache
from nlptrials.data.corpus import load_corpus
from nlptrials.data.encoder import TextEncoder
from nlptrials.data.examples import Corpus, Examples
from nlptrials.errors import UserError
from nlptrials.families.sources import find_source
from nlptrials.families.teaching import TEACHING_DEFAULTS, Teaching
from nlptrials.families.timetable import Timetable, make_timetable
from nlptrials.models.base import Source
from nlptrials.tasks import Task, smaller_is_better, task_for
from nlptrials.tasks.base import Array

METRIC_ALIASES: Mapping[str, str] = {"acc": "accuracy"}  # From bert_glue_pytorch.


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
    timetable: Timetable
    training: Examples  # The texts to train on. With a teacher, they are the transfer set.
    teaching: Teaching | None

    @property
    def settings(self) -> Hyperparameters:
        return self.experiment.hyperparameters

    def digests(self) -> dict[str, str]:
        """Of all that must be unchanged for a run to resume."""
        return self.corpus.digests() | (
            {"teacher": self.teaching.teacher.digest} if self.teaching else {}
        )


def prepare(experiment: Experiment, family: str | None = None) -> Plan:
    """`family` is that of a trial class that the user picked."""
    cache = Cache.open(experiment.data.cache)
    corpus = load_corpus(experiment.data, cache)
    task = task_for(corpus.schema)
    metric = _metric(experiment.searcher, corpus, task)
    weights = experiment.hyperparameters.class_weights
    label_weights = task.label_weights(weights, corpus.train.gold) if weights else None
    teaching = _teaching(experiment, corpus, task, cache)
    texts, teacher = (
        (teaching.transfer.joined(), teaching.teacher) if teaching else (corpus.train, None)
    )
    source, found = find_source(experiment.hyperparameters, family, texts, teacher, cache)
    training = teaching.rows_for(source.mask_token) if teaching else corpus.train
    length = min(Hyperparameters().max_seq_length, source.max_length or 1 << 30)
    defaults = {
        "max_seq_length": length,
        **source.defaults,
        **(TEACHING_DEFAULTS if teaching else {}),
    }
    experiment = experiment.with_defaults(defaults | found)
    _check_fit(experiment.hyperparameters, source, pairs=bool(corpus.schema.pairs))
    if experiment.searcher.metric is None:
        chosen = {"metric": metric, "smaller_is_better": smaller_is_better(metric)}
        searcher = experiment.searcher.model_copy(update=chosen)
        experiment = dataclasses.replace(experiment, searcher=searcher)
    return Plan(
        experiment=experiment,
        cache=cache,
        corpus=corpus,
        task=task,
        metric=metric,
        label_weights=label_weights,
        source=source,
        encoder=TextEncoder.of(source.tokenizer, experiment.hyperparameters),
        timetable=make_timetable(experiment, len(training)),
        training=training,
        teaching=teaching,
    )


def _teaching(experiment: Experiment, corpus: Corpus, task: Task, cache: Cache) -> Teaching | None:
    settings = experiment.hyperparameters
    if settings.teacher:
        return Teaching.of(experiment, corpus, task, cache)
    idle = [key for key in TEACHING_DEFAULTS if getattr(settings, key) is not None]
    if settings.loss == task.own_loss:
        idle.remove("loss")
    if idle := idle + ["data.unlabeled"] * bool(experiment.data.unlabeled):
        console.warn(
            f"There is no hyperparameters.teacher, so these do nothing: {', '.join(idle)}."
        )
    return None


def _metric(searcher: Searcher, corpus: Corpus, task: Task) -> str:
    if searcher.metric is None:
        return corpus.metric
    metric = METRIC_ALIASES.get(searcher.metric, searcher.metric)
    suffixes = ["", *(f"_{name}" for name in corpus.also_validation)]
    known = [name + suffix for suffix in suffixes for name in task.metric_names]
    if metric not in known:
        raise UserError(
            f"searcher.metric is {metric}, which this {corpus.schema.kind} task does not report. "
            f"Choose from: {', '.join(known)}."
        )
    wanted = smaller_is_better(metric)
    if searcher.smaller_is_better != wanted:
        raise UserError(
            f"searcher.metric is {metric}, where {'lower' if wanted else 'higher'} is better, but "
            f"searcher.smaller_is_better is {'false' if wanted else 'true, its default'}: the "
            f"worst model would be kept. Set searcher.smaller_is_better: {str(wanted).lower()}."
        )
    return metric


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
    if settings.backend not in source.backends:
        raise UserError(
            f"hyperparameters.backend: {settings.backend} cannot train {source.model_type} models. "
            f"Choose from: {', '.join(source.backends)}."
        )
    if settings.backend == "lazy" and settings.precision not in ("auto", "fp32"):
        raise UserError("backend: lazy trains in fp32 only. Remove hyperparameters.precision.")
