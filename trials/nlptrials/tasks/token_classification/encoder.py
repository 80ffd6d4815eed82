"""Turns a text into windows of tokens, and tells each token its word.

The tokenizer reads the text whole, as in pretraining and in transformers' `pipeline`, so a
byte-level one sees the space before each word.
"""

import dataclasses
import json
from collections.abc import Iterator
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
from tokenizers import Encoding, Tokenizer, normalizers

from nlptrials.data.encoder import COLUMNS
from nlptrials.data.examples import Examples, Ints
from nlptrials.errors import UserError
from nlptrials.io.tables.cells import excerpt
from nlptrials.tasks.token_classification.words import find_words
from nlptrials.tasks.windows import CHARACTERS, CHUNK_ROWS, WindowEncoder

# In place of a word's start and end: the token is special or a space, or another window scores it.
NO_WORD = -1


@dataclasses.dataclass(frozen=True)
class WordEncoder(WindowEncoder):
    overlap_divisor = 4
    why_whole = "Every word needs a tag."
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
        for (texts,) in examples.chunks(CHUNK_ROWS):
            encodings = self._composing.encode_batch(texts, add_special_tokens=False)
            rows = [
                self._windows(self._tokens(encoding, find_words(text)), text)
                for encoding, text in zip(encodings, texts, strict=True)
            ]
            yield pa.record_batch(list(zip(*rows, strict=True)), schema=self.columns)

    def _tokens(self, encoding: Encoding, words: Ints) -> Ints:
        """[4, tokens]: a row for each of `columns`."""
        ids, offsets = np.array(encoding.ids, np.int64), np.reshape(encoding.offsets, (-1, 2))
        first = words[:, 1].searchsorted(offsets[:, 0], "right")
        last = words[:, 0].searchsorted(offsets[:, 1]) - 1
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
            unknown = [[self._unknown_id, 0, *words[word]] for word in dropped]
            table = np.insert(table, first.searchsorted(dropped, "right"), np.transpose(unknown), 1)
        return table

    def _windows(self, tokens: Ints, text: str) -> list[Any]:
        """For each column, each window's values. Windows divide an overlap at its middle."""
        before, after = self._special
        room = self.max_length - before.shape[1] - after.shape[1]
        firsts = self.window_starts(tokens.shape[1], room)
        overlap = room - firsts.step
        if len(firsts) > self.max_windows:
            raise UserError(
                f"The text {excerpt(text)} needs {len(firsts):,} windows, and "
                f"hyperparameters.max_windows is {self.max_windows:,}. Split the text."
            )
        windows = []
        for first in firsts:
            own = tokens[:, first : first + room].copy()
            if first != firsts[0]:
                own[2:, : overlap // 2] = NO_WORD
            if first != firsts[-1]:
                own[2:, room - overlap + overlap // 2 :] = NO_WORD
            window = np.concatenate([before, own, after], 1)
            # A model needs a token, and GPT-2's tokenizer adds none to an empty text.
            windows.append(window.tolist() if window.size else [[0], [0], [NO_WORD], [NO_WORD]])
        return list(zip(*windows, strict=True))
