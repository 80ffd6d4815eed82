"""Reads a text file's lines, and names the first one that its encoding cannot read."""

import codecs
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from nlptrials.errors import UserError
from nlptrials.files import guess_encoding
from nlptrials.io.tables import limits
from nlptrials.io.tables.cells import excerpt

_CONTEXT_BYTES = 1 << 12
_BLOCK_BYTES = 1 << 20
_POOLED_BYTES = 1 << 14
_WORD_BEYOND_ASCII = re.compile(r"\w{0,20}[^\0-\x7f]\S*")


def encoding_of(path: Path, source: str, given: str | None, trained: str | None = None) -> str:
    """A codec that decodes the whole file.

    `given` is `data.encoding`, and `trained` is that key in a model's training. One key serves
    all of an experiment's files, so it does not apply to those that are plainly Unicode.
    """
    raw = _sample(path)
    if not raw:
        encoding = given or trained or "utf-8"
    else:
        guessed = guess_encoding(raw)
        if guessed and is_unicode(guessed):
            encoding = guessed
        elif given:
            encoding = given
        else:
            encoding = _unless_doubtful(guessed, trained, raw, path, source)
    line = _bad_line(path, encoding)
    if line is not None:
        raise _damaged(source, line, encoding)
    return encoding


def shared_guess(paths: Iterable[Path]) -> str | None:
    """One guess for the files that are not Unicode. A short text alone says too little."""
    pooled = bytearray()
    for path in paths:
        raw = _sample(path)
        guessed = guess_encoding(raw)
        if guessed and not is_unicode(guessed):
            pooled += raw + b"\n"
        if len(pooled) > _POOLED_BYTES:
            break
    return guess_encoding(bytes(pooled))


def is_unicode(encoding: str) -> bool:
    return encoding.startswith("utf")


def describe_guess(path: Path, encoding: str) -> str:
    """With a word as it is read, since a wrong guess decodes as smoothly as a right one."""
    if not is_unicode(encoding):
        word = _WORD_BEYOND_ASCII.search(_sample(path).decode(encoding, "replace"))
        if word:
            return f"the encoding is {encoding}, as in {excerpt(word[0], 30)} (data.encoding)"
    return f"the encoding is {encoding} (data.encoding)"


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
    """The bytes from just before the first that is not ASCII text. Empty if there is none.

    chardet weighs only the first 16 KiB that it is given, and a file may not fit in memory.
    """
    with path.open("rb") as file:
        before = b""
        while block := file.read(_CONTEXT_BYTES):
            if b"\0" in block or not block.isascii():
                return before + block + file.read(_BLOCK_BYTES)
            before = block
    return b""


def _unless_doubtful(
    guessed: str | None, trained: str | None, raw: bytes, path: Path, source: str
) -> str:
    """A guess that is not Unicode, or a refusal if something speaks against it."""
    if guessed is None:
        raise UserError(
            f"{source} is not a text file, or is damaged. Save it as CSV, xlsx, JSON or Parquet. "
            "If it is text, set data.encoding."
        )
    if _is_mostly_utf8(path):
        raise _damaged(source, _bad_line(path, "utf-8") or 1, "utf-8")
    if trained and raw.decode(trained, "replace") != raw.decode(guessed, "replace"):
        raise UserError(
            f"{source} looks like {guessed}, and the model's training file was {trained}. Save it "
            f"as UTF-8, or set data.encoding={guessed} or data.encoding={trained}."
        )
    return trained or guessed


def _is_mostly_utf8(path: Path) -> bool:
    """Other encodings form a valid UTF-8 character now and then, by chance."""
    not_ascii = invalid = 0
    with path.open(encoding="utf-8", errors="replace") as file:
        while text := file.read(_BLOCK_BYTES):
            not_ascii += len(text) - len(text.encode("ascii", "ignore"))
            invalid += text.count("\ufffd")
    return 0 < invalid * 3 <= not_ascii * 2


def _bad_line(path: Path, encoding: str) -> int | None:
    """The first line that does not decode, if there is one."""
    decoder, line = codecs.getincrementaldecoder(encoding)(), 1
    try:
        with path.open("rb") as file:
            while block := file.read(_BLOCK_BYTES):
                line += _line_ends(decoder.decode(block))
        decoder.decode(b"", final=True)
    except UnicodeDecodeError as error:
        return line + _line_ends(error.object[: error.start].decode(encoding, "replace"))
    except UnicodeError:
        return line
    return None


def _line_ends(text: str) -> int:
    return text.count("\n") or text.count("\r")


def _damaged(source: str, line: int, encoding: str) -> UserError:
    return UserError(
        f"{source}, line {line}: the file is read as {encoding.removesuffix('-sig').upper()}, but "
        "this line is damaged or in another encoding. Retype it, or set data.encoding to the "
        "file's own, such as cp1252, cp1251 or gb18030."
    )
