"""Turns texts into token ids, and decides what to keep of a long one."""

import dataclasses
import hashlib
import math
from collections.abc import Iterator
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
import pyarrow as pa
from tokenizers import Encoding, Tokenizer

from nlptrials.config.hyperparameters import Hyperparameters, Truncation
from nlptrials.data.examples import Examples

CHUNK_ROWS = 2048
WINDOW_OVERLAP = 0.25
EMPTY_TEXT = ([[0]], [[0]])  # A model needs a token, and GPT-2's tokenizer adds no special ones.

# A row is a list of windows (one, unless truncation is `windows`), each a list of tokens.
COLUMNS = pa.schema(
    {"ids": pa.large_list(pa.list_(pa.int32())), "segments": pa.large_list(pa.list_(pa.int8()))}
)


@dataclasses.dataclass(frozen=True)
class TextEncoder:
    tokenizer: Tokenizer  # Neither pads nor truncates.
    max_length: int
    truncation: Truncation = "head"
    max_windows: int = 16

    columns: ClassVar[pa.Schema] = COLUMNS

    @classmethod
    def of(cls, tokenizer: Tokenizer, settings: Hyperparameters) -> Self:
        return cls(tokenizer, settings.max_seq_length, settings.truncation, settings.max_windows)

    @cached_property
    def digest(self) -> str:
        settings = (self.max_length, self.truncation, self.max_windows, self.tokenizer.to_str())
        return hashlib.sha256(repr(settings).encode()).hexdigest()

    @cached_property
    def truncating(self) -> Tokenizer:
        """A tokenizer that cuts a long text by itself, to its head."""
        tokenizer = Tokenizer.from_str(self.tokenizer.to_str())
        tokenizer.enable_truncation(self.max_length)
        return tokenizer

    def encode(self, examples: Examples) -> Iterator[pa.RecordBatch]:
        """A chunk at a time, as a tokenizer's own output is many times the size of its ids."""
        for columns in examples.chunks(CHUNK_ROWS):
            texts = columns[0] if len(columns) == 1 else list(zip(*columns, strict=True))
            if self.truncation == "head":
                encodings = self.truncating.encode_batch_fast(texts)
                rows = [([e.ids], [e.type_ids]) for e in encodings]
            else:
                rows = [self._cut(e) for e in self.tokenizer.encode_batch(texts)]
            rows = [row if row[0][0] else EMPTY_TEXT for row in rows]
            yield pa.record_batch(list(zip(*rows, strict=True)), schema=COLUMNS)

    def _cut(self, encoding: Encoding) -> tuple[list[list[int]], list[list[int]]]:
        ids, segments = encoding.ids, encoding.type_ids
        if len(ids) <= self.max_length:
            return [ids], [segments]
        owners = encoding.sequence_ids
        special, *texts = ([i for i, o in enumerate(owners) if o == n] for n in (None, 0, 1))
        short, long = sorted(texts, key=len)
        room = self.max_length - len(special)
        short = _head_and_tail(short, room // 2)
        room -= len(short)
        if self.truncation == "windows":
            parts = _windows(long, room, self.max_windows)
        else:
            parts = [_head_and_tail(long, room)]
        kept = [sorted(special + short + part) for part in parts]
        return [[ids[i] for i in w] for w in kept], [[segments[i] for i in w] for w in kept]


def _head_and_tail(positions: list[int], room: int) -> list[int]:
    if len(positions) <= room:
        return positions
    return positions[: room - room // 2] + positions[len(positions) - room // 2 :]


def _windows(positions: list[int], room: int, most: int) -> list[list[int]]:
    """Evenly spaced windows over the text. If it needs more than `most`, they leave gaps."""
    last = max(len(positions) - room, 0)
    stride = max(int(room * (1 - WINDOW_OVERLAP)), 1)
    starts = np.linspace(0, last, min(math.ceil(last / stride) + 1, most)).round().astype(int)
    return [positions[start : start + room] for start in starts]
