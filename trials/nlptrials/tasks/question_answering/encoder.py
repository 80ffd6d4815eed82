"""Turns a question and its context into windows that between them hold every token."""

import dataclasses
import itertools
from collections.abc import Iterator
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
from tokenizers import Tokenizer

from nlptrials.data.encoder import COLUMNS, chunks_of
from nlptrials.data.examples import Examples, Ints
from nlptrials.tasks.windows import (
    CHARACTERS,
    CHUNK_ROWS,
    OUTSIDE,
    PIECE,
    WindowEncoder,
    token_table,
)

WINDOW_LENGTH = 384  # The default, as in BERT's recipe for SQuAD.
NO_ANSWER = -2  # In place of the start and end of the token that stands for "no answer".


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

    @cached_property
    def _layout(self) -> list[tuple[str, Ints]]:
        """The parts of a window in order, each with its table in a sample pair."""
        sample = self.tokenizer.encode("a", "a")
        texts = ("context", "question") if self.context_first else ("question", "context")
        roles = ["special" if owner is None else texts[owner] for owner in sample.sequence_ids]
        table = token_table(sample)
        table[2:] = OUTSIDE
        if special := [at for at, role in enumerate(roles) if role == "special"]:
            table[2:, special[-1 if self.context_first else 0]] = NO_ANSWER
        runs = itertools.groupby(range(len(roles)), roles.__getitem__)
        return [(role, table[:, list(places)]) for role, places in runs]

    def encode(self, examples: Examples) -> Iterator[pa.RecordBatch]:
        for questions, contexts in chunks_of(examples, CHUNK_ROWS, PIECE):
            questions = [question.strip() for question in questions]
            heads = [question[:PIECE] for question in questions]
            asked = self.tokenizer.encode_batch_fast(heads, add_special_tokens=False)
            rows = []
            for at, context in enumerate(self.tokenise(self.tokenizer, contexts)):
                whole = len(heads[at]) == len(questions[at])
                rows.append(self._row(token_table(asked[at]), whole, context, contexts[at]))
            yield pa.record_batch(list(zip(*rows, strict=True)), schema=self.columns)

    def _row(self, question: Ints, whole: bool, context: Ints, text: str) -> tuple[Any, ...]:
        """The windows hold all of the context, and as much of the question as leaves it room."""
        special = sum(sample.shape[1] for role, sample in self._layout if role == "special")
        room = self.max_length - special
        kept = question[:, : max(room // 2, room - context.shape[1])]
        kept[2:] = OUTSIDE
        room -= kept.shape[1]
        windows = [
            self._window({"question": kept, "context": context[:, first : first + room]})
            for first in self.window_starts(text, context.shape[1], room)
        ]
        return self.as_row(windows, truncated=not whole or kept.shape != question.shape)

    def _window(self, texts: dict[str, Ints]) -> Ints:
        parts = []
        for role, sample in self._layout:
            if role == "special":
                parts.append(sample)
            else:
                parts.append(texts[role].copy())
                parts[-1][1] = sample[1, 0]  # Its segment.
        return np.concatenate(parts, 1)
