"""Unicode's normal forms, in a time that grows with a text's length and not with its square.

`unicodedata` orders the accents of a letter by insertion, and holds the interpreter meanwhile: it
takes minutes for a megabyte of them. Accents that are already in order cost it nothing.
"""

import itertools
import re
import unicodedata
from typing import Literal

PIECE = 256  # Characters. So few are quick in any order.
# In a decomposed text, every accent is among these characters.
_LONG_RUN = re.compile(r"[^\x00-\x7f\w]{32,}")


def normalized(form: Literal["NFC", "NFKC"], text: str) -> str:
    """What `unicodedata.normalize` gives."""
    if len(text) <= PIECE:
        return unicodedata.normalize(form, text)
    if unicodedata.is_normalized(form, text):
        return text
    apart: Literal["NFD", "NFKD"] = "NFD" if form == "NFC" else "NFKD"
    pieces = (text[start : start + PIECE] for start in range(0, len(text), PIECE))
    decomposed = "".join(unicodedata.normalize(apart, piece) for piece in pieces)
    return unicodedata.normalize(form, _LONG_RUN.sub(_in_order, decomposed))


def _in_order(run: re.Match[str]) -> str:
    groups = itertools.groupby(run[0], key=lambda character: unicodedata.combining(character) > 0)
    return "".join("".join(sorted(group, key=unicodedata.combining)) for _, group in groups)
