"""Everything that is decided and checked before a model's weights are loaded."""

import dataclasses
from collections.abc import Mapping

from nlptrials import console
from nlptrials.config.experiment import Experiment
from nlptrials.config.hyperparameters import Hyperparameters
from nlptrials.config.searcher import Searcher
from nlptrials.config.section import suggest
from nlptrials.data.cache import Cache
from nlptrials.data.corpus import load_corpus
from nlptrials.data.encoder import TextEncoder
from nlptrials.data.examples import Corpus, Examples
from nlptrials.data.hub import model_folder
from nlptrials.errors import UserError
from nlptrials.families.catalogue import DEFAULT_FAMILY, FAMILIES, family_of
from nlptrials.families.timetable import Timetable, make_timetable
from nlptrials.models.base import Source
from nlptrials.models.folder import open_source
from nlptrials.models.lstm import LSTMSource, learn_words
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

    @property
    def settings(self) -> Hyperparameters:
        return self.experiment.hyperparameters


def prepare(experiment: Experiment, family: str | None = None) -> Plan:
    """`family` is that of a trial class that the user picked."""
    cache = Cache.open(experiment.data.cache)
    corpus = load_corpus(experiment.data, cache)
    task = task_for(corpus.schema)
    metric = _metric(experiment.searcher, corpus, task)
    weights = experiment.hyperparameters.class_weights
    label_weights = task.label_weights(weights, corpus.train.gold) if weights else None
    source, found = _source(experiment.hyperparameters, family, corpus.train, cache)
    length = min(Hyperparameters().max_seq_length, source.max_length or 1 << 30)
    experiment = experiment.with_defaults({"max_seq_length": length, **source.defaults, **found})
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
        timetable=make_timetable(experiment, len(corpus.train)),
    )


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


def _source(
    settings: Hyperparameters, family: str | None, train: Examples, cache: Cache
) -> tuple[Source, dict[str, str | None]]:
    """The source, and the hyperparameters that name it."""
    wanted, name = family or settings.model_type, settings.model_name_or_path
    if name is None:
        default = family_of(wanted) if wanted else DEFAULT_FAMILY
        if default is None:
            raise UserError(
                f"hyperparameters.model_type is {wanted}, which has no default model. "
                f"Set hyperparameters.model_name_or_path. {suggest(wanted, FAMILIES)}"
            )
        name = default.default_model
    words = settings.tokenizer_name
    borrowed = model_folder(words, cache, weights=False) if words else None
    if borrowed and (borrowed / "model").is_dir():
        borrowed /= "model"
    source = open_source(name, cache, borrowed) if name else None

    if wanted == LSTMSource.model_type and not isinstance(source, LSTMSource):
        if source:
            console.say(f"model_type is lstm, so only the tokenizer of {words or name} is used.")
            source = LSTMSource.new(source.tokenizer)
        elif borrowed:
            from nlptrials.models.transformer import open_tokenizer  # Takes seconds to import.

            source = LSTMSource.new(open_tokenizer(borrowed)[1])
        else:
            source = LSTMSource.new(learn_words(train, cache))
    assert source is not None
    if wanted and (family_of(wanted) or wanted) != (
        family_of(source.model_type) or source.model_type
    ):
        fix = "Use TextTrial" if family else "Remove hyperparameters.model_type"
        raise UserError(
            f"{name} is a {source.model_type} model, not {wanted}. {fix}, or name a {wanted} model."
        )
    return source, {"model_name_or_path": name, "model_type": source.model_type}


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
    if (settings.embedding_size or settings.hidden_size) and not isinstance(source, LSTMSource):
        raise UserError(
            "hyperparameters.embedding_size and hidden_size shape a new BiLSTM, and "
            f"{source.name} has a shape already. Remove them, or set model_type: lstm."
        )
