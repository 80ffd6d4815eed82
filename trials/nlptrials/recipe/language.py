"""Tells English from other languages, which is all that choosing a model needs."""

import functools
from collections.abc import Sequence
from typing import Any

FOREIGN_SHARE = 0.15  # Of the texts. With more, the model has to be multilingual.
# A few words of English often pass for another language, but not by these odds.
FOREIGN_ODDS = 10
MOST_TEXTS = 300
MOST_CHARACTERS = 500  # Of each.


def is_english(texts: Sequence[str]) -> bool:
    sample, foreign = texts[:MOST_TEXTS], 0
    for text in sample:
        chances = dict(_identifier().rank(text[:MOST_CHARACTERS]))
        chances.pop("zxx", None)  # Numbers and symbols, in no language.
        if max(chances.values()) > FOREIGN_ODDS * chances["en"]:
            foreign += 1
    return foreign <= FOREIGN_SHARE * len(sample)


@functools.cache
def _identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
