"""Tells UTF-8, UTF-16 and Windows-1252 apart, for data files and experiment YAMLs alike."""

import codecs
import math

from charset_normalizer import from_bytes

WINDOWS = "cp1252"


def guess_encoding(raw: bytes) -> str:
    """The name of a Python codec. It is Windows-1252 for bytes that are not Unicode."""
    # Without many zero bytes to show for it, a short Western text can pass for UTF-16.
    unmarked = ["utf_16_le", "utf_16_be"] if raw.count(0) * 50 > max(len(raw), 50) else []
    match = from_bytes(
        raw,
        cp_isolation=["utf_8", "utf_16", "utf_32", *unmarked],
        threshold=math.inf,  # The default turns down real texts that are rich in symbols.
        preemptive_behaviour=False,  # A `charset=` in a text says nothing about its file.
    ).best()
    if match is None:
        return WINDOWS
    return "utf-8-sig" if raw.startswith(codecs.BOM_UTF8) else codecs.lookup(match.encoding).name
