"""Measures, on a sample of the texts, how many tokens they have and how many are unknown."""

import dataclasses
import json
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray
from tokenizers import Encoding, Tokenizer

from nlptrials.data.examples import Examples
from nlptrials.io.scripts import split_words

SAMPLE_ROWS = 10_000
SAMPLE_CHARACTERS = 5_000_000
CHUNK_ROWS = 256


@dataclasses.dataclass(frozen=True)
class Lengths:
    tokens: NDArray[np.int64]  # [sampled rows] Special tokens included.
    unknown: float  # The share of tokens that stand for text outside the vocabulary.
    per_word: float

    def percentile(self, percent: float) -> int:
        return int(np.percentile(self.tokens, percent, method="higher"))


def sample_texts(splits: Iterable[Examples]) -> list[tuple[str, ...]]:
    """The same rows each time, evenly spread over all the splits."""
    splits = list(splits)
    rows = sum(map(len, splits))
    size = sum(split.text_bytes for split in splits)
    share = min(1, SAMPLE_ROWS / rows, SAMPLE_CHARACTERS / max(size, 1))
    sample: list[tuple[str, ...]] = []
    for split in splits:
        count = max(1, int(share * len(split)))
        chosen = split.take(np.random.default_rng(0).permutation(len(split))[:count])
        sample += chosen.tuples()
    return sample


def count_tokens(sample: list[tuple[str, ...]], tokenizer: Tokenizer | None) -> NDArray[np.int64]:
    """For each row, special tokens included. With no tokenizer, a generous estimate."""
    if tokenizer is None:
        return np.array([len(" ".join(row).encode()) // 3 + 3 for row in sample], np.int64)
    return np.array([len(encoding) for encoding in _encodings(sample, tokenizer)], np.int64)


def _encodings(sample: list[tuple[str, ...]], tokenizer: Tokenizer) -> Iterator[Encoding]:
    for start in range(0, len(sample), CHUNK_ROWS):
        rows = [row if len(row) > 1 else row[0] for row in sample[start : start + CHUNK_ROWS]]
        yield from tokenizer.encode_batch_fast(rows)


def measure(sample: list[tuple[str, ...]], tokenizer: Tokenizer) -> Lengths:
    model = json.loads(tokenizer.to_str())["model"]
    unknown_id = model.get("unk_id", tokenizer.token_to_id(model.get("unk_token") or "\0"))
    lengths, unknown = [], 0
    for encoding in _encodings(sample, tokenizer):
        lengths.append(len(encoding))
        unknown += encoding.ids.count(unknown_id)
    special = tokenizer.num_special_tokens_to_add(len(sample[0]) > 1) * len(sample)
    tokens = max(sum(lengths) - special, 1)
    # A long run without spaces, such as a link, counts as several words.
    words = sum(1 + len(word) // 12 * 5 for row in sample for word in split_words(" ".join(row)))
    return Lengths(np.array(lengths, np.int64), unknown / tokens, tokens / max(words, 1))
