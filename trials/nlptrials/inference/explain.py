"""Weighs the words of a text, by leaving them out and asking the model again."""

import bisect
import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from nlptrials.data.words import find_words
from nlptrials.errors import UserError
from nlptrials.io.scripts import UNSPACED
from nlptrials.tasks.base import Array, Prediction, Task

if TYPE_CHECKING:
    from nlptrials.inference.predictor import Predictor

FIELDS = ("words", "pair_words")  # Of a row's first text, and of its second.
MOST_TOKENS = 16_000  # That the model reads to explain one row.
FEWEST_PASSES = 16  # A very long row gets these all the same.
BRANCHES = 4  # The parts into which a phrase is split.
CHARACTERS_AS_A_TOKEN = 8  # A text of few but huge tokens is still slow to tokenise.
HEAVIEST = 5
APOSTROPHES = "'’"


@dataclasses.dataclass(frozen=True)
class Word:
    """A word of the part of a row that the model reads."""

    side: int  # 0 in the first text, and 1 in the second.
    start: int  # In that part.
    end: int
    shift: int = 0  # What to add for its place in the whole text.


def check_explains(task: Task) -> None:
    if not task.labels_whole_texts:
        raise UserError(
            f"Only an answer for a whole text can be explained, and {task.name} already answers "
            "with spans of its text. Leave out `explain`."
        )
    if not task.explains:
        raise UserError(
            f"The task {task.name} has its own `predictions`, so it is unknown what speaks for an "
            "answer. Give it an `evidence` method, or leave out `explain`."
        )


def explain(
    predictor: "Predictor", row: Sequence[str], logits: Array, most_tokens: int = MOST_TOKENS
) -> Prediction:
    """The fields that explain a row's answer, which `logits` gave.

    A word's weight is how far the evidence for that answer falls without it. Words that the model
    does not read have none.
    """
    texts, words = _part_that_is_read(predictor, row)
    tokens = int(predictor.tokens(predictor.prepared([texts])).sizes[0])
    size = max(tokens, sum(map(len, texts)) // CHARACTERS_AS_A_TOKEN)
    passes = max(most_tokens // size, FEWEST_PASSES)

    def evidence(variants: Sequence[Sequence[str]]) -> Array:
        found = predictor.logits(predictor.prepared(variants))
        return predictor.task.evidence(found.astype(float), logits)

    whole = evidence([texts])[0]
    weights = np.zeros(len(words))
    open_phrases: dict[range, float] = {}
    phrases = _first_phrases(words, passes)
    while phrases:
        falls = whole - evidence(
            [_without(texts, words[phrase[0]], words[phrase[-1]]) for phrase in phrases]
        )
        for phrase, fall in zip(phrases, falls.tolist(), strict=True):
            weights[phrase.start : phrase.stop] = fall / len(phrase)
            if len(phrase) > 1:
                open_phrases[phrase] = abs(fall)
        passes -= len(phrases)
        phrases = _next_phrases(open_phrases, passes)

    fields: dict[str, list[dict[str, Any]]] = {name: [] for name in FIELDS[: len(row)]}
    for word, weight in zip(words, weights.tolist(), strict=True):
        place = {"start": word.start + word.shift, "end": word.end + word.shift}
        fields[FIELDS[word.side]].append(place | {"weight": weight})
    return fields


def heaviest_words(texts: Sequence[str], prediction: Prediction) -> str:
    """For a person: the words that moved a row's answer most, in either direction."""
    found = [
        (text[word["start"] : word["end"]], word["weight"])
        for text, field in zip(texts, FIELDS, strict=False)
        for word in prediction[field]
    ]
    found.sort(key=lambda each: -abs(each[1]))
    rounded = ((word, float(f"{weight:.3g}")) for word, weight in found[:HEAVIEST])
    return ", ".join(f"{word} ({weight:+g})" for word, weight in rounded)


def _first_phrases(words: Sequence[Word], passes: int) -> list[range]:
    """One for each word, if there are passes enough. Otherwise `passes // BRANCHES` equal ones."""
    firsts = sum(word.side == 0 for word in words)
    sides = [side for side in (range(firsts), range(firsts, len(words))) if side]
    count = len(words) if len(words) <= passes else passes // BRANCHES
    phrases = []
    for side in sides:
        phrases += _split(side, math.ceil(count * len(side) / len(words)))
    return phrases


def _next_phrases(open_phrases: dict[range, float], passes: int) -> list[range]:
    """Split the phrases that weigh most, and keep enough passes to follow them down to one word."""
    heaviest = sorted(open_phrases, key=open_phrases.__getitem__, reverse=True)
    if not heaviest or passes < BRANCHES:
        return []
    levels = int(np.ceil(np.log(len(heaviest[0])) / np.log(BRANCHES)))
    chosen = heaviest[: max(passes // (levels * BRANCHES), 1)]
    for phrase in chosen:
        del open_phrases[phrase]
    return [part for phrase in chosen for part in _split(phrase, BRANCHES)]


def _split(phrase: range, parts: int) -> list[range]:
    ends = (
        np.linspace(phrase.start, phrase.stop, min(parts, len(phrase)) + 1)
        .round()
        .astype(int)
        .tolist()
    )
    return list(itertools.starmap(range, itertools.pairwise(ends)))


def _without(texts: Sequence[str], first: Word, last: Word) -> list[str]:
    """The row as it would be written without those words. Some tokenizers read a spare space."""
    text = texts[first.side]
    before, after = text[: first.start], text[last.end :]
    if not before.strip():
        after = after.lstrip()
    elif not after[:1].isalnum():
        before = before.rstrip()
    elif before[-1].isalnum() and not UNSPACED.match(after):
        before += " "
    return [before + after if side == first.side else each for side, each in enumerate(texts)]


def _part_that_is_read(predictor: "Predictor", row: Sequence[str]) -> tuple[list[str], list[Word]]:
    """Of a truncated row, a word that is left out would let an unread one in, and get its weight.

    So the row is cut first, to the most words that fit.
    """
    spans, encoder = [_words_of(text) for text in row], predictor.encoder

    def is_truncated(texts: Sequence[str]) -> bool:
        return bool(predictor.tokens(predictor.prepared([texts])).truncated[0])

    def cut(most: int) -> tuple[list[str], list[Word]]:
        sides = [_cut(row[at], at, own, most, encoder.parts_read) for at, own in enumerate(spans)]
        return [text for text, _ in sides], [word for _, words in sides for word in words]

    if not is_truncated(row):
        return list(row), [Word(side, *span) for side, own in enumerate(spans) for span in own]
    # A binary search, for how many of the counts fit.
    counts = range(1, encoder.max_length + 1)
    fitting = bisect.bisect_left(counts, True, key=lambda most: is_truncated(cut(most)[0]))
    return cut(max(fitting, 1))


def _cut(
    text: str, side: int, spans: Sequence[tuple[int, int]], most: int, parts: int
) -> tuple[str, list[Word]]:
    """That many evenly spaced parts of a text, from its start on, of at most `most` words each."""
    if len(spans) <= most * parts:
        kept = [spans] if spans else []
    else:
        starts = np.linspace(0, len(spans) - most, parts).round().astype(int).tolist()
        kept = [spans[start : start + most] for start in starts]
    pieces, words, length = [], [], 0
    for part in kept:
        pieces.append(text[part[0][0] : part[-1][1]])
        shift = part[0][0] - length
        words += [Word(side, start - shift, end - shift, shift) for start, end in part]
        length += len(pieces[-1]) + 1
    return " ".join(pieces), words


def _words_of(text: str) -> list[tuple[int, int]]:
    """As for entities, but "don't" is one word."""
    words: list[tuple[int, int]] = []
    for start, end in find_words(text).tolist():
        follows_apostrophe = len(words) > 1 and text[start - 1] in APOSTROPHES
        if follows_apostrophe and text[start - 2].isalpha() and text[start].isalpha():
            start = words[-2][0]
            del words[-2:]
        words.append((start, end))
    return words
