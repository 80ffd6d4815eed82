"""SQuAD's official exact match and F1, for one question."""

import collections
import re
import string
import unicodedata
from collections.abc import Sequence

from nlptrials.io.scripts import split_words

_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLES = re.compile(r"\b(a|an|the)\b")


def _words(text: str, by_character: bool) -> list[str]:
    text = _ARTICLES.sub(" ", text.lower().translate(_PUNCTUATION))
    if not by_character:
        return text.split()
    return split_words("".join(c for c in text if not unicodedata.category(c).startswith("P")))


def answer_scores(
    answer: str, gold: Sequence[str], no_answer: bool, by_character: bool = False
) -> tuple[float, float]:
    """Exact match and F1 against the best gold answer.

    `no_answer` selects SQuAD 2.0's rule, and `by_character` MLQA's for a script with no spaces.
    """
    said, right = _words(answer, by_character), [_words(text, by_character) for text in gold]
    right = [words for words in right if words or not no_answer]
    if not right:
        return float(not said), float(not said)
    return float(said in right), max(_f1(said, words) for words in right)


def _f1(said: list[str], right: list[str]) -> float:
    shared = (collections.Counter(said) & collections.Counter(right)).total()
    return 2 * shared / (len(said) + len(right)) if shared else 0.0
