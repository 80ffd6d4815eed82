"""Turns a text into windows of tokens, and tells each token its word.

The tokenizer reads running text, as in pretraining and in transformers' `pipeline`, so a
byte-level one sees the space before each word.
"""

import dataclasses
import json
from collections.abc import Iterator
from functools import cached_property
from typing import ClassVar

import numpy as np
import pyarrow as pa
from tokenizers import Tokenizer, normalizers

from nlptrials.data.encoder import COLUMNS, chunks_of
from nlptrials.data.examples import Examples, Ints
from nlptrials.data.words import find_words, has_more_words
from nlptrials.tasks.windows import CHARACTERS, CHUNK_ROWS, OUTSIDE, PIECE, WindowEncoder

# In place of a word's start and end: the token is special or a space, or another window scores it.
NO_WORD = OUTSIDE


@dataclasses.dataclass(frozen=True)
class WordEncoder(WindowEncoder):
    overlap_divisor = 4
    why_whole = "Every word needs a tag."
    may_truncate = False
    columns: ClassVar[pa.Schema] = pa.schema(
        [*COLUMNS, ("word_starts", CHARACTERS), ("word_ends", CHARACTERS)]
    )

    @cached_property
    def _composing(self) -> Tokenizer:
        """It normalises line ends and accents itself, so its offsets count the text as it came."""
        tokenizer = Tokenizer.from_str(self.tokenizer.to_str())
        steps = [normalizers.Replace("\r\n", "\n"), normalizers.NFC(), tokenizer.normalizer]
        tokenizer.normalizer = normalizers.Sequence([step for step in steps if step is not None])
        return tokenizer

    @cached_property
    def _unknown_id(self) -> int:
        model = json.loads(self.tokenizer.to_str())["model"]
        return model.get("unk_id") or self.tokenizer.token_to_id(model.get("unk_token") or "") or 0

    @cached_property
    def _special(self) -> tuple[Ints, Ints]:
        """The tokens that go before a window's own, and those that go after."""
        encoding = self.tokenizer.encode("a")
        own = [at for at, owner in enumerate(encoding.sequence_ids) if owner is not None]
        nowhere = [NO_WORD] * len(encoding)
        table = np.array([encoding.ids, encoding.type_ids, nowhere, nowhere])
        return (table[:, : own[0]], table[:, own[-1] + 1 :]) if own else (table, table[:, :0])

    def encode(self, examples: Examples) -> Iterator[pa.RecordBatch]:
        for (texts,) in chunks_of(examples, CHUNK_ROWS, PIECE):
            for text in texts:  # Each word takes a token, and words are far quicker to count.
                if has_more_words(text, self.max_windows * self.max_length):
                    raise self.too_long(text)
            rows = []
            for text, tokens in zip(texts, self.tokenise(self._composing, texts), strict=True):
                rows.append(self.as_row(self._windows(self._by_word(tokens, text), text)))
            yield pa.record_batch(list(zip(*rows, strict=True)), schema=self.columns)

    def _by_word(self, tokens: Ints, text: str) -> Ints:
        """The table of tokens, with the start and end of each one's word in place of its own."""
        ids, words = tokens[0], find_words(text)
        first = words[:, 1].searchsorted(tokens[2], "right")
        last = words[:, 0].searchsorted(tokens[3]) - 1
        # Words that share a token, as the characters of "://" may, are tagged as one.
        starts, ends, covered = words[:, 0].copy(), words[:, 1].copy(), np.zeros(len(words), bool)
        covered[first[first <= last]] = True
        for one, other in zip(first[first < last], last[first < last], strict=True):
            starts[one : other + 1], covered[one : other + 1] = starts[one], True
        ends = ends[starts.searchsorted(starts, "right") - 1]
        table = np.full((4, len(ids)), NO_WORD)
        table[0], table[1] = ids, 0
        table[2:, first <= last] = np.stack([starts, ends])[:, first[first <= last]]
        if len(dropped := np.flatnonzero(~covered)):  # Such as a lone control character.
            unknown = np.zeros((4, len(dropped)), np.int64)
            unknown[0], unknown[2:] = self._unknown_id, words[dropped].T
            table = np.insert(table, first.searchsorted(dropped, "right"), unknown, 1)
        return table

    def _windows(self, tokens: Ints, text: str) -> list[Ints]:
        """Each window's table. Windows divide an overlap at its middle."""
        before, after = self._special
        room = self.max_length - before.shape[1] - after.shape[1]
        firsts = self.window_starts(text, tokens.shape[1], room)
        overlap = room - firsts.step
        windows = []
        for first in firsts:
            own = tokens[:, first : first + room].copy()
            if first != firsts[0]:
                own[2:, : overlap // 2] = NO_WORD
            if first != firsts[-1]:
                own[2:, room - overlap + overlap // 2 :] = NO_WORD
            windows.append(np.concatenate([before, own, after], 1))
        return windows
