"""Finds the model that the hyperparameters name, or sets up a new one."""

from pathlib import Path

from tokenizers import Tokenizer

from nlptrials import console, plugins
from nlptrials.config.hyperparameters import Hyperparameters
from nlptrials.config.section import suggest
from nlptrials.data.examples import Examples
from nlptrials.distillation.teacher import Teacher
from nlptrials.errors import UserError
from nlptrials.families.catalogue import (
    FAMILIES,
    default_model,
    family_of,
    same_family,
)
from nlptrials.io.cache import Cache
from nlptrials.models.base import Source
from nlptrials.models.folder import find_tokenizer, open_source
from nlptrials.models.lstm import LSTMSource
from nlptrials.models.plugged import FamilySource
from nlptrials.models.words import learn_words, with_start_marks
from nlptrials.training.new_lstm import new_lstm, refuse_lstm_keys

Named = dict[str, str | None]  # The hyperparameters that were left out, as they turned out.


def find_source(
    settings: Hyperparameters,
    family: str | None,
    texts: Examples,
    teacher: Teacher | None,
    cache: Cache,
) -> tuple[Source, Named]:
    wanted = family or settings.model_type
    from_nothing = wanted == LSTMSource.model_type or _is_plugged(wanted)
    name = settings.model_name_or_path or (None if from_nothing else _default_model(wanted))
    borrowed = find_tokenizer(settings.tokenizer_name, cache) if settings.tokenizer_name else None
    source = open_source(name, cache, borrowed) if name else None
    named: Named = {"model_name_or_path": name}
    if source is None or (from_nothing and wanted != source.model_type):
        tokenizer = _borrowed_tokenizer(source, borrowed)
        if wanted == LSTMSource.model_type:
            source, embeddings = new_lstm(settings, tokenizer, texts, teacher, cache)
            return source, named | {"embeddings": embeddings, "model_type": wanted}
        words = with_start_marks(tokenizer or learn_words(texts, cache))
        source = FamilySource(str(wanted), f"a new {wanted}", words)
    elif wanted and not same_family(wanted, source.model_type):
        fix = "Use TextTrial" if family else "Remove hyperparameters.model_type"
        raise UserError(
            f"{name} is a {source.model_type} model, not {wanted}. {fix}, or name a {wanted} model."
        )
    refuse_lstm_keys(settings, source.name)
    return source, named | {"model_type": source.model_type}


def _is_plugged(model_type: str | None) -> bool:
    return (
        bool(model_type) and not family_of(model_type) and model_type in plugins.of_role("family")
    )


def _borrowed_tokenizer(named_model: Source | None, folder: Path | None) -> Tokenizer | None:
    if named_model:
        console.say(
            f"model_type names a new model, so only the tokenizer of {named_model.name} is used."
        )
        return named_model.tokenizer
    if folder:
        from nlptrials.models.transformer import open_tokenizer  # Takes seconds to import.

        return open_tokenizer(folder)[1]
    return None


def _default_model(model_type: str | None) -> str:
    if (name := default_model(model_type)) is None:
        raise UserError(
            f"hyperparameters.model_type is {model_type}, which has no default model. "
            f"Set hyperparameters.model_name_or_path. {suggest(model_type, FAMILIES)} "
            + plugins.HINT
        )
    return name
