"""What the tasks that read every token of a long text share: overlapping windows."""

import dataclasses
from functools import cached_property
from typing import ClassVar, Self

import pyarrow as pa
from tokenizers import Tokenizer

from nlptrials.config.hyperparameters import Hyperparameters
from nlptrials.data.encoder import TextEncoder
from nlptrials.errors import UserError

CHUNK_ROWS = 256
CHARACTERS = pa.large_list(pa.list_(pa.int32()))  # A place in the text for each token of a window.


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

    def window_starts(self, tokens: int, room: int) -> range:
        """The first token of each window, where a window has `room` for the text's tokens."""
        step = max(room - min(self.overlap, room // 2), 1)
        return range(0, max(tokens - room, 0) + step, step)
