"""Reads a text file's lines, and names the first one that its encoding cannot read."""

import codecs
import re
from collections.abc import Iterator
from pathlib import Path

from nlptrials.encoding import WINDOWS, guess_encoding
from nlptrials.errors import UserError
from nlptrials.io.tables import limits

BLOCK_BYTES = 1 << 16
_CHARACTER_END = re.compile(rb"[^\xd8-\xdb][\0-\x7f]")  # In UTF-8 and in UTF-16.
# Polish, Cyrillic, Chinese, Mac or DOS text, as it looks when it is read as Windows-1252.
# charset-normalizer rates short Polish text as flawless Windows-1252, so it cannot do this check.
_NOT_WESTERN = re.compile(
    r"[À-ÿ][^\0-\x7f]{3}|[a-z][À-ÖØ-ÞŠŽŸ]|[a-zA-Z][‚„†‡ˆ‰ƒ˜¡-¬¯±³¶¸¹¼-¿÷][a-z]|[ƒ‚][^\0-\x7f]"
)


def detect(path: Path, source: str, given: str | None) -> str:
    """An encoding that decodes the whole file. `given` applies unless it is plainly Unicode."""
    sample = _sample(path)
    encoding = guess_encoding(sample)
    if given and encoding in ("utf-8", WINDOWS) and (not sample or _bad_line(path, "utf-8")):
        encoding = given
    elif encoding == WINDOWS and _is_mostly_utf8(path):
        encoding = "utf-8"
    line = _bad_line(path, encoding)
    if line is None and encoding == WINDOWS and not given:
        line = _foreign_line(path, source)
    if line is None:
        return encoding
    if encoding == WINDOWS and b"\0" in sample:
        raise UserError(f"{source} is not a text file. Save it as CSV, xlsx, JSON or Parquet.")
    if encoding in (given, WINDOWS):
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


def _sample(path: Path) -> bytes:
    """The first block that is not plain ASCII, read on to the end of a character."""
    with path.open("rb") as file:
        while block := bytearray(file.read(BLOCK_BYTES)):
            if b"\0" in block or not block.isascii():
                break
        while not _CHARACTER_END.match(block[-2:]) and (more := file.read(4)):
            block += more
    return bytes(block)


def _bad_line(path: Path, encoding: str) -> int | None:
    """The first line that does not decode, if there is one."""
    decoder, line = codecs.getincrementaldecoder(encoding)(), 1
    try:
        with path.open("rb") as file:
            while block := file.read(BLOCK_BYTES):
                line += _line_ends(decoder.decode(block))
        decoder.decode(b"", final=True)
    except UnicodeDecodeError as error:
        return line + _line_ends(error.object[: error.start].decode(encoding, "replace"))
    except UnicodeError:
        return line
    return None


def _line_ends(text: str) -> int:
    return text.count("\n") or text.count("\r")


def _is_mostly_utf8(path: Path) -> bool:
    """Other encodings form a valid UTF-8 character now and then, by chance."""
    not_ascii = invalid = 0
    with path.open(encoding="utf-8", errors="replace") as file:
        while text := file.read(BLOCK_BYTES):
            not_ascii += len(text) - len(text.encode("ascii", "ignore"))
            invalid += text.count("\ufffd")
    return invalid * 3 <= not_ascii * 2


def _foreign_line(path: Path, source: str) -> int | None:
    """The first line that is not Western text, if a quarter of those with accents are not."""
    first, foreign, accented = None, 0, 0
    for number, line in enumerate(lines(path, source, WINDOWS), 1):
        if not line.isascii():
            accented += 1
            if _NOT_WESTERN.search(line):
                first, foreign = first or number, foreign + 1
    return first if foreign * 4 >= accented else None
