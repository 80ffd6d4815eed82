"""Tells English from other languages, which is all that choosing a model needs."""

import re

MULTILINGUAL_MODEL = "distilbert/distilbert-base-multilingual-cased"
FOREIGN_SHARE = 0.15

_ENGLISH_WORDS = """
    the and of to it that this for with you my not are have has be but they at from or
    what how when where which why can would very i is was on in a we your there
"""
# Common in German, French, Spanish, Portuguese, Italian, Dutch, Nordic, Polish, Turkish or Malay.
_FOREIGN_WORDS = """
    der die das und ist nicht ich ein eine mit sehr zu le la les et est pas je un une des du
    très el los las que es muy por para y de en não uma com muito il che di non è per molto
    het een niet ik van och är inte jag og ikke jeg det nie się jest bardzo ve bir bu çok
    yang dan tidak saya ini
"""
_ENGLISH, _FOREIGN = set(_ENGLISH_WORDS.split()), set(_FOREIGN_WORDS.split())


def is_english(texts: list[str]) -> bool:
    foreign = english = total = 0
    for text in texts:
        words = re.findall(r"[^\W\d_]+", text[:1000].lower())
        own = sum(word in _ENGLISH for word in words)
        strange = (word for word in words if word in _FOREIGN or not word.isascii())
        others = sum(len(word) if min(word) > "\u0370" else 1 for word in strange)
        foreign += others > max(own, len(words) / 8)
        english, total = english + own, total + len(words)
    # Sentences in a language that neither list knows still lack English's small words.
    unheard_of = total > 7 * len(texts) and english < 0.05 * total
    return foreign <= FOREIGN_SHARE * len(texts) and not unheard_of
