"""Finds a text file's encoding, and reads its lines."""

import codecs
import re
from collections.abc import Iterator
from pathlib import Path

from nlptrials.errors import UserError
from nlptrials.io.tables import limits

BLOCK_BYTES = 1 << 20
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_CONTROLS = re.compile(rb"[\x01-\x08\x0e-\x19]")
# What Cyrillic, Chinese, Polish, Mac or DOS text looks like when it is read as Windows-1252.
_NOT_WESTERN = re.compile(
    r"[À-ÿ][^\0-\x7f]{3}|[a-z][À-ÖØ-ÞŠŽŸ]|[a-zA-Z][‚„†‡ˆ‰ƒ˜¡-¬¯±³¶¸¹¼-¿÷][a-z]|[ƒ‚][^\0-\x7f]"
)


def detect(path: Path, source: str, given: str | None) -> str:
    """An encoding that decodes the whole file. `given` is for files that do not show theirs."""
    with path.open("rb") as file:
        start = file.read(BLOCK_BYTES)
    marked = next((name for mark, name in _MARKS if start.startswith(mark)), None)
    shown = marked or _unmarked_utf16(start)
    if not shown and not given and len(_CONTROLS.findall(start[:4096])) > 40:
        raise UserError(f"{source} is not a text file. Save it as CSV, xlsx, JSON or Parquet.")
    encoding = shown or "utf-8"
    line = _first_fault(path, encoding)
    if line is None and (shown or not given or _has_utf8(path)):
        return encoding
    if not shown and (given or not _has_utf8(path)):
        encoding = given or "cp1252"
        line = _first_fault(path, encoding) or (None if given else _first_foreign_line(path))
        if line is None:
            return encoding
        raise UserError(
            f"{source}, line {line}: the text is not {given or 'UTF-8 or Windows-1252'}. Save the "
            "file as UTF-8, or set data.encoding (cp1250, cp1251, mac_roman, shift_jis, gb18030)."
        )
    raise UserError(
        f"{source}, line {line}: the file is {encoding.removesuffix('-sig').upper()}, but this "
        "line is damaged or in another encoding. Retype it, or set data.encoding."
    )


def lines(path: Path, source: str, encoding: str) -> Iterator[str]:
    """Each line, with its line end as it is."""
    with path.open(encoding=encoding, newline="") as file:
        number = 0
        while line := file.readline(limits.ROW_CHARACTERS + 1):
            number += 1
            if len(line) > limits.ROW_CHARACTERS:
                raise limits.row_too_long(f"{source}, line {number}")
            yield line


def _unmarked_utf16(start: bytes) -> str | None:
    even, odd = start[0:4096:2].count(0), start[1:4096:2].count(0)
    if max(even, odd) < max(2, len(start[:4096]) / 50) or min(even, odd) > max(even, odd) / 4:
        return None
    return "utf-16-le" if odd > even else "utf-16-be"


def _blocks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        while block := file.read(BLOCK_BYTES):
            yield block


def _first_fault(path: Path, encoding: str) -> int | None:
    decoder, line = codecs.getincrementaldecoder(encoding)(), 1
    try:
        for block in _blocks(path):
            line += _line_ends(decoder.decode(block))
        decoder.decode(b"", final=True)
    except UnicodeDecodeError as error:
        return line + _line_ends(error.object[: error.start].decode(encoding, "replace"))
    except UnicodeError:
        return line
    return None


def _line_ends(text: str) -> int:
    return text.count("\n") or text.count("\r")


def _has_utf8(path: Path) -> bool:
    """Whether a fair part of what is not ASCII is UTF-8, which other encodings hit by chance."""
    valid = invalid = 0
    for block in _blocks(path):
        if not block.isascii():
            text = block.decode("utf-8", "replace")
            invalid += text.count("\ufffd")
            valid += len(text) - len(text.encode("ascii", "ignore")) - text.count("\ufffd")
    return valid > 0 and valid * 2 >= invalid


def _first_foreign_line(path: Path) -> int | None:
    first, foreign, accented = None, 0, 0
    for number, line in enumerate(lines(path, str(path), "cp1252"), 1):
        if not line.isascii():
            accented += 1
            if _NOT_WESTERN.search(line):
                first, foreign = first or number, foreign + 1
    return first if foreign * 4 >= accented else None
