"""What the tasks that read every token of a long text share: overlapping windows."""

import dataclasses
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa
from tokenizers import Encoding, Tokenizer

from nlptrials.config.hyperparameters import Hyperparameters
from nlptrials.data.encoder import TextEncoder
from nlptrials.data.examples import Ints
from nlptrials.errors import UserError
from nlptrials.io.tables.cells import excerpt

CHUNK_ROWS = 256
CHARACTERS = pa.large_list(pa.list_(pa.int32()))  # A place in the text for each token of a window.
OUTSIDE = -1  # In place of a token's start and end: it is not of the text.
# A long text is tokenised a piece at a time. The tokenizer also sees this margin on each side, so
# that it divides the words at a piece's ends as it would in the whole text.
PIECE, MARGIN = 20_000, 1000


@dataclasses.dataclass(frozen=True)
class WindowEncoder(TextEncoder):
    overlap: int = 0  # Tokens that two windows share.

    overlap_divisor: ClassVar[int]  # The default overlap is a window's length over this.
    why_whole: ClassVar[str]  # Why the task cannot cut a text short.

    @classmethod
    def of(cls, tokenizer: Tokenizer, settings: Hyperparameters) -> Self:
        if settings.truncation != "windows":
            raise UserError(f"{cls.why_whole} Remove hyperparameters.truncation.")
        length, overlap = settings.max_seq_length, settings.doc_stride
        if overlap is None:
            overlap = length // cls.overlap_divisor
        if overlap > length // 2:
            raise UserError(
                f"hyperparameters.doc_stride is {overlap}, which is over half of a window. "
                f"Set it to {length // 2} or less."
            )
        return cls(tokenizer, length, "windows", settings.max_windows, overlap)

    @cached_property
    def digest(self) -> str:
        return f"{super().digest} {self.overlap}"

    def window_starts(self, text: str, tokens: int, room: int) -> range:
        """The first token of each window, where a window has `room` for the text's tokens."""
        step = max(room - min(self.overlap, room // 2), 1)
        starts = range(0, max(tokens - room, 0) + step, step)
        if len(starts) > self.max_windows:
            raise self.too_long(text)
        return starts

    def too_long(self, text: str) -> UserError:
        return UserError(
            f"The text {excerpt(text)} needs too many windows: hyperparameters.max_windows is "
            f"{self.max_windows:,}. Split the text."
        )

    def tokenise(self, tokenizer: Tokenizer, texts: Sequence[str]) -> Iterator[Ints]:
        """Each text's `token_table`. It stops at once at a text that no windows could hold."""
        heads = [text[: PIECE + MARGIN] for text in texts]
        encodings = tokenizer.encode_batch(heads, add_special_tokens=False)
        for text, encoding in zip(texts, encodings, strict=True):
            head = token_table(encoding)
            if len(text) <= PIECE + MARGIN:
                yield head
            else:
                yield self._in_pieces(tokenizer, text, head)

    def _in_pieces(self, tokenizer: Tokenizer, text: str, head: Ints) -> Ints:
        pieces = [head[:, head[2] < PIECE]]
        count = pieces[0].shape[1]
        for start in range(PIECE, len(text), PIECE):
            if count > self.max_windows * self.max_length:
                raise self.too_long(text)
            seen = text[start - MARGIN : start + PIECE + MARGIN]
            # `encode` would hold the GIL, and keep a server's /health waiting.
            table = token_table(tokenizer.encode_batch([seen], add_special_tokens=False)[0])
            table[2:] += start - MARGIN
            pieces.append(table[:, (start <= table[2]) & (table[2] < start + PIECE)])
            count += pieces[-1].shape[1]
        return np.concatenate(pieces, 1)

    def as_row(self, windows: list[Ints], truncated: bool = False) -> tuple[Any, ...]:
        """A value for each of `columns`, from each window's table."""
        if not windows[0].size:  # A model needs a token, and GPT-2's tokenizer adds none.
            windows = [np.array([[0], [0], [OUTSIDE], [OUTSIDE]])]
        kinds = (np.int32, np.int8, np.int32, np.int32)
        columns = ([window[at].astype(kind) for window in windows] for at, kind in enumerate(kinds))
        return truncated, *columns


def token_table(encoding: Encoding) -> Ints:
    """[4, tokens]: each token's id, its segment, and its start and end in the text."""
    table = np.empty((4, len(encoding)), np.int64)
    table[0], table[1] = encoding.ids, encoding.type_ids
    table[2:] = np.reshape(encoding.offsets, (-1, 2)).T
    return table
