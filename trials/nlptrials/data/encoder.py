"""Turns texts into token ids, and decides what to keep of a long one."""

import dataclasses
import hashlib
import itertools
import math
from collections.abc import Iterator
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from tokenizers import Encoding, Tokenizer

from nlptrials.config.hyperparameters import Hyperparameters, Truncation
from nlptrials.data.examples import Examples

# A tokenizer takes hundreds of bytes for each character, so it is given only so much at once.
CHUNK_ROWS = 2048
CHUNK_CHARACTERS = 500_000
CHARACTERS_A_TOKEN = 32  # Several times what prose has, so that an excerpt fills its window.
SHORTEST_EXCERPT = 20_000
WINDOW_OVERLAP = 0.25
EMPTY_TEXT = [[0]]  # A model needs a token, and GPT-2's tokenizer adds no special ones.

# A row is a list of windows (one, unless truncation is `windows`), each a list of tokens.
COLUMNS = pa.schema(
    {
        "truncated": pa.bool_(),
        "ids": pa.large_list(pa.list_(pa.int32())),
        "segments": pa.large_list(pa.list_(pa.int8())),
    }
)
Windows = list[list[int]]


@dataclasses.dataclass(frozen=True)
class TextEncoder:
    tokenizer: Tokenizer  # Neither pads nor truncates.
    max_length: int
    truncation: Truncation = "head"
    max_windows: int = 16

    columns: ClassVar[pa.Schema] = COLUMNS
    may_truncate: ClassVar[bool] = True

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

    def truncation_warnings(self, truncated: int, rows: int) -> list[str]:
        """What a command says when that many of its rows were truncated."""
        if not truncated:
            return []
        return [
            f"{truncated:,} of {rows:,} row(s) are truncated: the model did not read all of their "
            f"text (max_seq_length is {self.max_length:,}). Split or shorten those texts, or train "
            "a model that reads more."
        ]

    @property
    def parts_read(self) -> int:
        """Of a text that is too long. They are evenly spaced, and the first is at its start."""
        return {"head": 1, "head_tail": 2, "windows": self.max_windows}[self.truncation]

    @property
    def _excerpt_size(self) -> int:
        """In characters."""
        return max(CHARACTERS_A_TOKEN * self.max_length, SHORTEST_EXCERPT)

    def encode(self, examples: Examples) -> Iterator[pa.RecordBatch]:
        """A chunk at a time. Of a huge text, only the parts that could be kept are tokenised."""
        excerpts = 1 if self.truncation == "head" else max(self.parts_read, 2)
        longest = excerpts * self._excerpt_size
        for columns in chunks_of(examples, CHUNK_ROWS, longest):
            shortened = set()
            for column in columns:
                for row, text in enumerate(column):
                    if len(text) > longest:
                        column[row] = _excerpts(text, excerpts, self._excerpt_size)
                        shortened.add(row)
            texts = columns[0] if len(columns) == 1 else list(zip(*columns, strict=True))
            # The tokenizer's own truncation keeps each cut part of a text with each of its pair's.
            encodings = self.tokenizer.encode_batch_fast(texts)
            truncated, ids, segments = zip(*map(self._cut, encodings), strict=True)
            flags = [cut or row in shortened for row, cut in enumerate(truncated)]
            yield pa.record_batch([flags, ids, segments], schema=COLUMNS)

    def _cut(self, encoding: Encoding) -> tuple[bool, Windows, Windows]:
        """Whether any token is left out, then the ids and the segments of each window."""
        ids, segments = encoding.ids, encoding.type_ids
        if not ids:
            return False, EMPTY_TEXT, EMPTY_TEXT
        if len(ids) <= self.max_length:
            return False, [ids], [segments]
        owners = encoding.sequence_ids
        short, long = sorted([_places(owners, 0), _places(owners, 1)], key=len)
        room = self.max_length - owners.count(None)
        short_gap = self._gap(short, room // 2)
        room -= len(short) - len(short_gap)
        if self.truncation == "windows":
            starts = _window_starts(len(long), room, self.max_windows)
            gaps = [[short_gap, long[:start], long[start + room :]] for start in starts]
            skips = np.diff([*starts, len(long)]).max() > room
            truncated = bool(short_gap or skips)
        else:
            gaps, truncated = [[short_gap, self._gap(long, room)]], True
        return truncated, [_without(ids, g) for g in gaps], [_without(segments, g) for g in gaps]

    def _gap(self, places: range, room: int) -> range:
        """The tokens of a text to leave out, so that the rest fit the room."""
        if self.truncation == "head" or len(places) <= room:
            return places[room:]
        return places[room - room // 2 : len(places) - room // 2]


def chunks_of(examples: Examples, most_rows: int, longest: int) -> Iterator[list[list[str]]]:
    """The text columns, as much as a tokenizer may be given at once. It reads `longest` of each."""
    for first in range(0, len(examples), most_rows):
        columns = [column[first : first + most_rows] for column in examples.texts]
        lengths = [pc.utf8_length(column).to_numpy() for column in columns]
        sizes = np.minimum(lengths, longest).sum(0)
        numbers = (sizes.cumsum() - sizes) // CHUNK_CHARACTERS
        starts = np.unique(numbers, return_index=True)[1].tolist()
        for start, end in itertools.pairwise([*starts, len(sizes)]):
            yield [column[start:end].to_pylist() for column in columns]


def _excerpts(text: str, count: int, size: int) -> str:
    """Evenly spaced parts of a text, from its start to its end."""
    starts = np.linspace(0, len(text) - size, count).round().astype(int)
    return " ".join(text[start : start + size] for start in starts)


def _places(owners: list[int | None], text: int) -> range:
    """Where the tokens of the first text lie, or those of the second."""
    count = owners.count(text)
    if not count:
        return range(0)
    first = owners.index(text)
    return range(first, first + count)


def _without(values: list[int], gaps: list[range]) -> list[int]:
    kept, start = [], 0
    for gap in sorted(filter(len, gaps), key=lambda gap: gap.start):
        kept += values[start : gap.start]
        start = gap.stop
    return kept + values[start:]


def _window_starts(tokens: int, room: int, most: int) -> list[int]:
    """Evenly spaced over the text. If it needs more than `most` windows, they may leave gaps."""
    last = max(tokens - room, 0)
    stride = max(int(room * (1 - WINDOW_OVERLAP)), 1)
    starts = np.linspace(0, last, min(math.ceil(last / stride) + 1, most))
    return list(map(int, starts.round()))
