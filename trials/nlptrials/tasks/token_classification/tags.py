"""Tag schemes, and a text's gold spans. Whatever a file's scheme, a model is trained on IOB2."""

import dataclasses
import functools
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from nlptrials.data.examples import Ints
from nlptrials.data.words import find_words, given_words
from nlptrials.io.tables.tools.spans import Span

OUTSIDE = "O"
UNTYPED = "entity"  # The type of the bare tags B and I.
# A schema's `scheme`. Another's model may start an entity with I-, as IOB1 does.
PLAIN, IOB2, ANY_SCHEME = "plain", "IOB2", "any"

_PREFIXED = re.compile(r"([BIESLUM])[-_](.+)|([BIESM])")
_SAME_PREFIX = {"L": "E", "U": "S", "M": "I"}  # BILOU and BMES are BIOES by other letters.


@dataclasses.dataclass(frozen=True)
class Tagged:
    """A text's gold spans, in order, and none overlapping. With plain tags, each word is one."""

    text: str = dataclasses.field(compare=False)
    spans: tuple[Span, ...]
    has_words: bool = False  # Whether the file gave words, which the text joins with spaces.
    is_plain: bool = False

    @property
    def words(self) -> Ints:
        return given_words(self.text) if self.has_words else find_words(self.text)

    @property
    def identity(self) -> Any:
        return self.spans, self.has_words

    @property
    def shown(self) -> list[str]:
        return [span.shown(self.text) for span in self.spans]


def is_prefixed(tag: str) -> bool:
    return _PREFIXED.fullmatch(tag) is not None


@functools.lru_cache(4096)
def split_tag(tag: str) -> tuple[str, str]:
    """Its prefix, one of BIOES, and its type. A bare type, as in `PER PER O`, continues."""
    if match := _PREFIXED.fullmatch(tag):
        prefix = match[1] or match[3]
        return _SAME_PREFIX.get(prefix, prefix), match[2] or UNTYPED
    return (OUTSIDE, "") if tag == OUTSIDE else ("I", tag)


def types_of(tags: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(split_tag(tag)[1] for tag in tags if tag != OUTSIDE))


def iob2_tags(types: Iterable[str]) -> list[str]:
    return [OUTSIDE, *(f"{prefix}-{name}" for name in types for prefix in "BI")]


def entities_in(tags: Sequence[str]) -> list[Span]:
    """Counted in words. As in CoNLL's scorer, a tag that cannot continue an entity starts one."""
    found: list[Span] = []
    unfinished = None
    for at, (prefix, name) in enumerate(map(split_tag, tags)):
        if prefix in "IE" and name == unfinished:
            found[-1] = Span(found[-1].start, at + 1, name)
        elif prefix != OUTSIDE:
            found.append(Span(at, at + 1, name))
        unfinished = name if prefix in "BI" else None
    return found


def tag_numbers(spans: Sequence[Span], places: Ints, numbers: dict[str, int], plain: bool) -> Ints:
    """The tag of each of the places, [places, 2], which are in order. -1 where it has no number."""
    found = np.full(len(places), -1 if plain else numbers[OUTSIDE])
    for start, end, label in spans:
        first, last = places[:, 1].searchsorted(start, "right"), places[:, 0].searchsorted(end)
        found[first:last] = numbers.get(label if plain else f"I-{label}", -1)
        if first < last and not plain:
            found[first] = numbers.get(f"B-{label}", -1)
    return found
