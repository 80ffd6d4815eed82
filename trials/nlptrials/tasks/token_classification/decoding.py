"""From a row's logits to its words' tags, and from those to spans of its text."""

import dataclasses
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from nlptrials.data.examples import Ints
from nlptrials.io.tables.tools.spans import Span
from nlptrials.tasks.outputs import Array
from nlptrials.tasks.token_classification.tags import IOB2, PLAIN, entities_in, split_tag


@dataclasses.dataclass(frozen=True)
class Decoded:
    words: Ints  # [words, 2]
    tags: list[str]
    chances: Array  # [words] The probability of each word's tag.
    runs: list[Span]  # Counted in words.

    def spans(self) -> list[Span]:
        """Counted in characters."""
        words = self.words.tolist()
        return [Span(words[first][0], words[end - 1][1], label) for first, end, label in self.runs]


@dataclasses.dataclass(frozen=True)
class Decoder:
    tags: Sequence[str]
    scheme: str

    @cached_property
    def _allowed(self) -> Array:
        """[tags + 1, tags]: which tag may follow which. The last row is the text's start."""
        prefixes, types = map(np.array, zip(*map(split_tag, self.tags), strict=True))
        allowed: Array = (prefixes != "I") | (np.append(types, "")[:, None] == types)
        return allowed

    def decode(self, row: Array, words: Ints | None = None) -> Decoded:
        """`words` are a file's own. Each gets the logits of the first of ours that it holds."""
        if words is None:
            words = row[:, :2].astype(np.int64)
        else:
            row = row[row[:, 1].searchsorted(words[:, 0], "right")]
        logits = row[:, 2:].astype(float)
        path = logits.argmax(1)
        if self.scheme == IOB2 and not self._allowed[np.append(-1, path)[:-1], path].all():
            path = self._best_valid_path(logits)
        chances = 1 / np.exp(logits - logits[np.arange(len(path)), path, None]).sum(1)
        tags = [self.tags[number] for number in path]
        runs = list(_touching(tags, words)) if self.scheme == PLAIN else entities_in(tags)
        return Decoded(words, tags, chances, runs)

    def _best_valid_path(self, logits: Array) -> Array:
        """Viterbi's algorithm. Logits rank paths as log-probabilities would."""
        costs = np.where(self._allowed, 0.0, -np.inf)
        scores, sources = costs[-1] + logits[0], []
        for word in logits[1:]:
            candidates = scores[:, None] + costs[:-1]
            sources.append(candidates.argmax(0))
            scores = candidates.max(0) + word
        path = [scores.argmax()]
        for source in reversed(sources):
            path.append(source[path[-1]])
        return np.array(path[::-1])


def _touching(tags: list[str], words: Ints) -> Iterator[Span]:
    """Words with one plain tag and no space between them are one, as the four of "U.S." are."""
    first = 0
    for end, tag in enumerate(tags, 1):
        if end == len(tags) or tags[end] != tag or words[end, 0] != words[end - 1, 1]:
            yield Span(first, end, tag)
            first = end
