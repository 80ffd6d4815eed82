"""Sets up a new BiLSTM: its vocabulary, and the vectors that its embeddings start from."""

import functools
from pathlib import Path

from tokenizers import Tokenizer

from nlptrials import plugins
from nlptrials.config.hyperparameters import EMBEDDING_WORDS, Hyperparameters
from nlptrials.data.examples import Examples
from nlptrials.distillation.teacher import Teacher
from nlptrials.errors import UserError
from nlptrials.io.cache import Cache
from nlptrials.models.exported import ExportSource
from nlptrials.models.lstm import DEFAULT_WIDTH, LSTMSource
from nlptrials.models.vectors import read_vectors
from nlptrials.models.words import learn_words, with_start_marks

OWN_KEYS = ("embeddings", "embedding_size", "hidden_size")


def new_lstm(
    settings: Hyperparameters,
    tokenizer: Tokenizer | None,
    texts: Examples,
    teacher: Teacher | None,
    cache: Cache,
) -> tuple[LSTMSource, str]:
    """The model, and what `embeddings` turned out to be."""
    has_vectors = teacher and not isinstance(teacher.source, ExportSource)
    embeddings = settings.embeddings or ("teacher" if has_vectors else "random")
    if embeddings == "teacher" and teacher is None:
        raise UserError("embeddings: teacher needs one. Set hyperparameters.teacher, or remove it.")
    if embeddings not in EMBEDDING_WORDS and not Path(embeddings).is_file():
        raise UserError(
            f"hyperparameters.embeddings: {embeddings} is not a file. "
            "Write teacher, random, or the path of a GloVe or fastText text file."
        )
    if teacher and embeddings == "teacher":
        tokenizer = tokenizer or teacher.source.tokenizer
    source = LSTMSource("a new BiLSTM", with_start_marks(tokenizer or learn_words(texts, cache)))
    width = settings.embedding_size
    if teacher and embeddings == "teacher":
        source.vectors = functools.partial(teacher.vectors, width or DEFAULT_WIDTH)
    elif embeddings != "random":
        words = source.tokenizer.get_vocab()
        source.vectors = functools.partial(read_vectors, Path(embeddings), words, width)
    return source, embeddings


def refuse_lstm_keys(settings: Hyperparameters, other_model: str) -> None:
    given = [key for key in OWN_KEYS if getattr(settings, key)]
    if keys := [key for key in given if key not in plugins.declared()]:
        raise UserError(
            f"hyperparameters.{keys[0]} sets up a new BiLSTM, and {other_model} has no use for it. "
            "Remove it, or set model_type: lstm in place of the model's name."
        )
