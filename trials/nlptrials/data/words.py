"""Where the words of a text are. An entity starts and ends with one, and each has a weight."""

import itertools
import re
import unicodedata
from collections.abc import Iterable

import numpy as np

from nlptrials.data.examples import Ints
from nlptrials.io.scripts import UNSPACED

BLANK_WORD = "\u200b"  # Stands for a token that is empty, so that it keeps its place and its tag.

# Over the classes of `_Classes`. Invisible characters are a word only where they stand alone.
_WORD = re.compile(r"w(?:[iwm]*[wm])?|[pm](?:[im]*m)?|(?<!\S)i+(?!\S)")
_BETWEEN_SPACES = re.compile("[^ ]+")
_UNBROKEN = re.compile(r"\S+")


class _Classes(dict[int, str]):
    """Each character as a space, w (of a word), m (a mark), i (invisible) or p (a word itself).

    Python's `\\w` leaves out marks, so it would cut Hindi, and any accent that is not composed.
    """

    def __missing__(self, code: int) -> str:
        character = chr(code)
        category = unicodedata.category(character)
        if character.isspace():
            found = " "
        elif category in ("Cc", "Cf"):
            found = "i"
        elif category.startswith("M"):
            found = "m"
        else:
            found = "w" if character.isalnum() and not UNSPACED.match(character) else "p"
        self[code] = found
        return found


_CLASSES = _Classes()


def find_words(text: str) -> Ints:
    """[words, 2]: each run of letters and digits, and each other character, with its marks."""
    return _places(_WORD.finditer(text.translate(_CLASSES)))


def has_more_words(text: str, count: int) -> bool:
    """Whether its spaces alone divide it into more than that many."""
    return len(text) > count and any(itertools.islice(_UNBROKEN.finditer(text), count, None))


def joined(tokens: Iterable[str]) -> str:
    """The text of a sentence that a file gives as words. `given_words` finds them again."""
    return " ".join("\u00a0".join(token.split()) or BLANK_WORD for token in tokens)


def given_words(text: str) -> Ints:
    return _places(_BETWEEN_SPACES.finditer(text))


def _places(matches: Iterable[re.Match[str]]) -> Ints:
    return np.fromiter((match.span() for match in matches), np.dtype((np.int64, 2)))
