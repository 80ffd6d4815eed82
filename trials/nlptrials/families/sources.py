"""Finds the model that the hyperparameters name, or sets up a new BiLSTM."""

import functools
from pathlib import Path

from nlptrials import console
from nlptrials.config.hyperparameters import Hyperparameters
from nlptrials.config.section import suggest
from nlptrials.data.cache import Cache
from nlptrials.data.examples import Examples
from nlptrials.errors import UserError
from nlptrials.families.catalogue import DEFAULT_FAMILY, FAMILIES, family_of
from nlptrials.inference.teacher import Teacher
from nlptrials.models.base import Source
from nlptrials.models.folder import find_tokenizer, open_source
from nlptrials.models.lstm import DEFAULT_WIDTH, LSTMSource, learn_words
from nlptrials.models.vectors import read_vectors

Named = dict[str, str | None]  # The hyperparameters that were left out, as they turned out.


def find_source(
    settings: Hyperparameters,
    family: str | None,
    texts: Examples,
    teacher: Teacher | None,
    cache: Cache,
) -> tuple[Source, Named]:
    wanted = family or settings.model_type
    name = settings.model_name_or_path or _default_model(wanted)
    borrowed = find_tokenizer(settings.tokenizer_name, cache) if settings.tokenizer_name else None
    source = open_source(name, cache, borrowed) if name else None
    named: Named = {"model_name_or_path": name}
    if source is None or (wanted == LSTMSource.model_type != source.model_type):
        named["embeddings"] = settings.embeddings or ("teacher" if teacher else "random")
        source = _new_lstm(
            settings, str(named["embeddings"]), source, borrowed, texts, teacher, cache
        )
    elif wanted and (family_of(wanted) or wanted) != (
        family_of(source.model_type) or source.model_type
    ):
        fix = "Use TextTrial" if family else "Remove hyperparameters.model_type"
        raise UserError(
            f"{name} is a {source.model_type} model, not {wanted}. {fix}, or name a {wanted} model."
        )
    elif keys := [
        k for k in ("embeddings", "embedding_size", "hidden_size") if getattr(settings, k)
    ]:
        raise UserError(
            f"hyperparameters.{keys[0]} sets up a new BiLSTM, and {name} has its own weights. "
            "Remove it, or set model_type: lstm in place of the model's name."
        )
    return source, named | {"model_type": source.model_type}


def _default_model(model_type: str | None) -> str | None:
    family = family_of(model_type) if model_type else DEFAULT_FAMILY
    if family is None:
        raise UserError(
            f"hyperparameters.model_type is {model_type}, which has no default model. "
            f"Set hyperparameters.model_name_or_path. {suggest(model_type, FAMILIES)}"
        )
    return family.default_model


def _new_lstm(
    settings: Hyperparameters,
    embeddings: str,
    named_model: Source | None,
    borrowed: Path | None,
    texts: Examples,
    teacher: Teacher | None,
    cache: Cache,
) -> Source:
    if embeddings == "teacher" and teacher is None:
        raise UserError("embeddings: teacher needs one. Set hyperparameters.teacher, or remove it.")
    if embeddings not in ("teacher", "random") and not Path(embeddings).is_file():
        raise UserError(
            f"hyperparameters.embeddings: {embeddings} is not a file. "
            "Write teacher, random, or the path of a GloVe or fastText text file."
        )
    if named_model:
        console.say(f"model_type is lstm, so only the tokenizer of {named_model.name} is used.")
        tokenizer = named_model.tokenizer
    elif borrowed:
        from nlptrials.models.transformer import open_tokenizer  # Takes seconds to import.

        tokenizer = open_tokenizer(borrowed)[1]
    elif teacher and embeddings == "teacher":
        tokenizer = teacher.source.tokenizer
    else:
        tokenizer = learn_words(texts, cache)
    source, width = LSTMSource.new(tokenizer), settings.embedding_size
    if teacher and embeddings == "teacher":
        source.vectors = functools.partial(teacher.vectors, width or DEFAULT_WIDTH)
    elif embeddings != "random":
        words = source.tokenizer.get_vocab()
        source.vectors = functools.partial(read_vectors, Path(embeddings), words, width)
    return source
