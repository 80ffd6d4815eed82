"""The transfer set of Tang et al. 2019: training rows, unlabelled text, and variants of rows."""

import collections
import dataclasses
import math
import random
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from nlptrials.data.examples import TEXT_NAMES, Corpus, Examples
from nlptrials.errors import UserError
from nlptrials.io.cache import Cache

MASK_RATE = REPLACE_RATE = 0.1  # Of words. These and the next two are the paper's.
NGRAM_RATE = 0.25  # Of texts.
LONGEST_NGRAM = 5
ATTEMPTS = 5  # To make a variant that differs from its row.


@dataclasses.dataclass(frozen=True)
class TransferSet:
    # The training rows, with targets; then the others, without. Each part is labelled by itself,
    # so that more text leaves the labels of the earlier parts in the cache.
    parts: list[Examples]

    def joined(self) -> Examples:
        columns = zip(*(part.texts for part in self.parts), strict=True)
        return Examples(tuple(map(pa.concat_arrays, columns)))


def transfer_set(corpus: Corpus, augment: float, mask: str, seed: int, cache: Cache) -> TransferSet:
    held_out = [rows for name, rows in corpus.splits().items() if name != "train"]
    held_out += [*corpus.also_validation.values(), *corpus.also_test.values()]
    forms = [Examples(e.texts[::step]) for e in held_out for step in (1, -1)]
    hashes = corpus.train.text_hashes()
    seen = np.concatenate([hashes[:0], *(form.text_hashes() for form in forms)])  # Either order.
    parts = [corpus.train.take(np.flatnonzero(~np.isin(hashes, seen)))]
    if not len(parts[0]):
        raise UserError(
            "Every training row is also a validation or test row, which leaves nothing to distil "
            "on. Hold out other rows."
        )
    seen = np.concatenate([seen, hashes])
    extra = [] if corpus.unlabeled is None else [corpus.unlabeled]
    for rows in (*extra, *_rounds(parts[0], augment, mask, seed, cache)):
        hashes, first = np.unique(rows.text_hashes(), return_index=True)
        parts.append(rows.take(np.sort(first[~np.isin(hashes, seen)])))
        seen = np.concatenate([seen, hashes])
    return TransferSet([part for part in parts if len(part)])


def _rounds(
    train: Examples, augment: float, mask: str, seed: int, cache: Cache
) -> Iterator[Examples]:
    """One variant of each row in a round, shuffled, so that a fraction of a round is a sample."""
    for number in range(math.ceil(augment)):

        def build(folder: Path, number: int = number) -> None:
            columns = Augmenter(train, mask, random.Random(f"{seed} {number}")).round()
            table = pa.table(list(columns.texts), names=TEXT_NAMES[: len(train.texts)])
            with pa.ipc.new_file(str(folder / "rows.arrow"), table.schema) as writer:
                writer.write(table)

        folder = cache.entry("variants", f"{train.text_digest} {mask} {seed} {number}", build)
        table = pa.ipc.open_file(pa.memory_map(str(folder / "rows.arrow"))).read_all()
        if count := round(min(augment - number, 1) * len(train)):
            yield Examples(tuple(column.combine_chunks()[:count] for column in table.columns))


class Augmenter:
    def __init__(self, train: Examples, mask: str, chance: random.Random) -> None:
        self.mask, self.chance = mask, chance
        self.rows = train.tuples()
        # The paper draws a word of the same part of speech. A word that has followed the same
        # word mostly is one, and needs no tagger for the text's language.
        self.followers: dict[str, list[str]] = collections.defaultdict(list)
        for words in (text.split() for row in self.rows for text in row):
            for before, word in zip(["", *words], words, strict=False):
                self.followers[before].append(word)

    def round(self) -> Examples:
        rows = self.chance.sample(self.rows, len(self.rows))
        return Examples.of(*zip(*map(self.variant, rows), strict=True))

    def variant(self, row: tuple[str, ...]) -> tuple[str, ...]:
        """Of a pair, the first text changes, or the second, or both."""
        for _ in range(ATTEMPTS):
            changed = self.chance.choice([(0,), (1,), (0, 1)]) if len(row) == 2 else (0,)
            made = tuple(self._vary(text) if i in changed else text for i, text in enumerate(row))
            if any(new.split() != old.split() for new, old in zip(made, row, strict=True)):
                return made
        return row

    def _vary(self, text: str) -> str:
        chance, original, words = self.chance, text.split(), []
        for before, word in zip(["", *original], original, strict=False):
            draw = chance.random()
            if draw < MASK_RATE:
                word = self.mask
            elif draw < MASK_RATE + REPLACE_RATE:
                word = chance.choice(self.followers[before])
            words.append(word)
        if words and chance.random() < NGRAM_RATE:
            size = chance.randint(1, min(LONGEST_NGRAM, len(words)))
            start = chance.randint(0, len(words) - size)
            words = words[start : start + size]
        return " ".join(words)
