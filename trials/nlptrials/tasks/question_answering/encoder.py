"""Turns a question and its context into windows that between them hold every token."""

import dataclasses
from collections.abc import Iterator
from functools import cached_property
from typing import Any, ClassVar

import pyarrow as pa
from tokenizers import Encoding, Tokenizer

from nlptrials.data.encoder import COLUMNS
from nlptrials.data.examples import Examples
from nlptrials.errors import UserError
from nlptrials.io.tables.cells import excerpt
from nlptrials.tasks.windows import CHARACTERS, CHUNK_ROWS, WindowEncoder

WINDOW_LENGTH = 384  # The default, as in BERT's recipe for SQuAD.
# In place of a token's characters: it is not of the context, or it stands for "no answer".
OUTSIDE, NO_ANSWER = -1, -2


@dataclasses.dataclass(frozen=True)
class QuestionEncoder(WindowEncoder):
    overlap_divisor = 3
    why_whole = "An answer may be anywhere."
    columns: ClassVar[pa.Schema] = pa.schema(
        [*COLUMNS, ("starts", CHARACTERS), ("ends", CHARACTERS)]
    )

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
        firsts = self.window_starts(len(context), room)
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
