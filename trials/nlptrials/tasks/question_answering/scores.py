"""SQuAD's official exact match and F1, for one question."""

import collections
import re
import string
from collections.abc import Sequence

_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLES = re.compile(r"\b(a|an|the)\b")


def _words(text: str) -> list[str]:
    return _ARTICLES.sub(" ", text.lower().translate(_PUNCTUATION)).split()


def answer_scores(answer: str, gold: Sequence[str], no_answer: bool) -> tuple[float, float]:
    """Exact match and F1 against the best gold answer. `no_answer` selects SQuAD 2.0's rule."""
    said, right = _words(answer), [_words(text) for text in gold]
    right = [words for words in right if words or not no_answer]
    if not right:
        return float(not said), float(not said)
    return float(said in right), max(_f1(said, words) for words in right)


def _f1(said: list[str], right: list[str]) -> float:
    shared = (collections.Counter(said) & collections.Counter(right)).total()
    return 2 * shared / (len(said) + len(right)) if shared else 0.0
