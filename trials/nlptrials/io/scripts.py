"""Scripts that put no spaces between words."""

import re

# One character of Thai, Lao, Tibetan, Myanmar, Khmer, kana or Han.
UNSPACED = re.compile(
    "[\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff"
    "\uff66-\uff9f\U00020000-\U000323af]"
)


def split_words(text: str) -> list[str]:
    """Split at spaces. Each character of a script that has none counts as a word."""
    return UNSPACED.sub(r" \g<0> ", text).split()


def is_unspaced(text: str) -> bool:
    """Whether it is written in such a script, and does not just quote a name in one."""
    return not text.isascii() and 2 * len(UNSPACED.findall(text)) > len(text.split())
