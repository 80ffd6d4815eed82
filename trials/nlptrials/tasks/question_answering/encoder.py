"""Turns a question and its context into windows that between them hold every token."""

import dataclasses
from collections.abc import Iterator
from functools import cached_property
from typing import Any, ClassVar, Self

import pyarrow as pa
from tokenizers import Encoding, Tokenizer

from nlptrials.config.hyperparameters import Hyperparameters
from nlptrials.data.encoder import COLUMNS, TextEncoder
from nlptrials.data.examples import Examples
from nlptrials.errors import UserError
from nlptrials.io.tables.cells import excerpt

CHUNK_ROWS = 256
WINDOW_LENGTH = 384  # The default, as in BERT's recipe for SQuAD.
# In place of a token's characters: it is not of the context, or it stands for "no answer".
OUTSIDE, NO_ANSWER = -1, -2

_CHARACTERS = pa.large_list(pa.list_(pa.int32()))


@dataclasses.dataclass(frozen=True)
class QuestionEncoder(TextEncoder):
    overlap: int = 0

    columns: ClassVar[pa.Schema] = pa.schema(
        [*COLUMNS, ("starts", _CHARACTERS), ("ends", _CHARACTERS)]
    )

    @classmethod
    def of(cls, tokenizer: Tokenizer, settings: Hyperparameters) -> Self:
        length, overlap = settings.max_seq_length, settings.doc_stride
        if overlap is not None and overlap > length // 2:
            raise UserError(
                f"hyperparameters.doc_stride is {overlap}: windows of {length} tokens that share "
                f"so many would hardly move on. Set it to {length // 2} or less."
            )
        if settings.truncation != "windows":
            raise UserError("An answer may be anywhere. Remove hyperparameters.truncation.")
        overlap = length // 3 if overlap is None else overlap
        return cls(tokenizer, length, "windows", settings.max_windows, overlap)

    @cached_property
    def digest(self) -> str:
        return f"{super().digest} {self.overlap}"

    @cached_property
    def context_first(self) -> bool:
        """True if the classification token is last, as in XLNet: the question stays beside it."""
        return self.tokenizer.encode("a", "a").sequence_ids[0] is not None

    @cached_property
    def truncating(self) -> Tokenizer:
        tokenizer = Tokenizer.from_str(self.tokenizer.to_str())
        strategy = "only_first" if self.context_first else "only_second"
        tokenizer.enable_truncation(self.max_length, stride=self.overlap, strategy=strategy)
        return tokenizer

    def encode(self, examples: Examples) -> Iterator[pa.RecordBatch]:
        for questions, contexts in examples.chunks(CHUNK_ROWS):
            pairs = list(zip(map(str.strip, questions), contexts, strict=True))
            ordered = [pair[::-1] for pair in pairs] if self.context_first else pairs
            encodings = zip(self.tokenizer.encode_batch(ordered), pairs, strict=True)
            rows = [self._windows(encoding, question) for encoding, (question, _) in encodings]
            yield pa.record_batch(list(zip(*rows, strict=True)), schema=self.columns)

    def _windows(self, encoding: Encoding, asked: str) -> list[list[list[int]]]:
        """For each column, each window's values."""
        owners, own = encoding.sequence_ids, int(not self.context_first)
        special, question, context = (
            [i for i, owner in enumerate(owners) if owner == n] for n in (None, 1 - own, own)
        )
        room = self.max_length - len(special)
        question = question[: max(room // 2, room - len(context))]
        room -= len(question)
        step = max(room - min(self.overlap, room // 2), 1)
        firsts = range(0, max(len(context) - room, 0) + step, step)
        if len(firsts) > self.max_windows:
            raise UserError(
                f"The context of {excerpt(asked)} needs {len(firsts):,} windows, and "
                f"hyperparameters.max_windows is {self.max_windows:,}. Split the context."
            )
        characters: list[Any] = [
            offsets if owner == own else (OUTSIDE, OUTSIDE)
            for offsets, owner in zip(encoding.offsets, owners, strict=True)
        ]
        if special:
            characters[special[-1 if self.context_first else 0]] = (NO_ANSWER, NO_ANSWER)
        kept = [sorted(special + question + context[first : first + room]) for first in firsts]
        columns = (encoding.ids, encoding.type_ids, *zip(*characters, strict=True))
        return [[[column[i] for i in window] for window in kept] for column in columns]
