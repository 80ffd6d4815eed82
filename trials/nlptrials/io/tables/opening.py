"""Opens a table of any format. The content decides the format, not the file's name."""

import contextlib
import dataclasses
import functools
import re
from collections.abc import Iterator
from pathlib import Path, PurePath

from nlptrials.config.data import Layout
from nlptrials.errors import UserError
from nlptrials.io.cache import Cache
from nlptrials.io.tables import archive, saved_dataset, unread, word_rows
from nlptrials.io.tables import encoding as encodings
from nlptrials.io.tables.brat import is_brat, read_brat
from nlptrials.io.tables.conll import is_conll, read_conll
from nlptrials.io.tables.delimited import read_delimited, read_lines
from nlptrials.io.tables.folders import read_folder, visible_files
from nlptrials.io.tables.json_rows import read_json
from nlptrials.io.tables.marked_lines import split_labels
from nlptrials.io.tables.parquet import read_parquet
from nlptrials.io.tables.rasa import is_rasa, read_rasa
from nlptrials.io.tables.sources import display_name, fetch, scratch
from nlptrials.io.tables.table import Table, TableRequest
from nlptrials.io.tables.tools import adapted, fasttext
from nlptrials.io.tables.workbook import read_workbook

_UNREADABLE = {
    b"\xd0\xcf\x11\xe0": "an old Excel file, or one with a password",
    b"%PDF-": "a PDF",
    b"BZh91AY": "compressed with bzip2",
    b"\xfd7zXZ": "compressed with xz",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    b"\x1f\x8b": "compressed twice",
    b"\x80\x04\x95": "a pickle, which could run code",
    b"\x80\x05\x95": "a pickle, which could run code",
    b"SQLite format 3": "a database",
    b"ARROW1": "an Arrow file",
    b"version https://git-lfs": "a Git LFS pointer, not the data",
}
_ZIP = b"PK\x03\x04"
_JSON = re.compile(r'\s*(\{\s*"|\[\s*[\[{\]]|\[\s*".*\]\s*(\n|$)|\[ *\n)')
# JSON below comments or a Markdown fence is still JSON, so that its reader names them.
_PREAMBLE = re.compile(r"(?:[\s,\x1e\ufeff]+|(?://|#).*\n|/\*(?s:.*?)\*/|```\w*)*")
_WEB_PAGE = re.compile(r"\s*<(!doctype html|html|\?xml)", re.IGNORECASE)


@contextlib.contextmanager
def open_table(
    location: str,
    layout: Layout,
    cache: Cache,
    wanted: frozenset[str] = frozenset(),
    texts_alone: bool = False,
    several_labels: bool | None = None,
    split: str | None = None,
    trained_encoding: str | None = None,
) -> Iterator[Table]:
    """TableRequest explains the arguments."""
    source = display_name(location, split)
    request = TableRequest(
        source, layout, wanted, texts_alone, several_labels, split, trained_encoding
    )
    with contextlib.ExitStack() as stack:
        paths = fetch(location, cache, stack)
        if (
            paths[0].is_file()
            and _start(paths[0]).startswith(_ZIP)
            and archive.is_archive(paths[0])
        ):
            packed, paths = paths[0], [scratch(stack)]
            name = archive.unpack(packed, paths[0], source)
            request = dataclasses.replace(request, source=f"{source}/{name}")
        table = adapted(_read(paths, request, stack), request)
        table = word_rows.adapt(table, request) or table
        table.notes = [f"{table.source}: {note}" for note in table.notes]
        yield table


def suffix_of(source: str) -> str:
    return PurePath(source.lower().removesuffix(".gz")).suffix


def _start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(512)


def _read(paths: list[Path], request: TableRequest, stack: contextlib.ExitStack) -> Table:
    path, source = paths[0], request.source
    if path.is_dir():
        if saved_dataset.is_saved_dataset(path):
            return saved_dataset.read_saved_dataset(path, source, request.split)
        files = visible_files(path)
        shards = [path / file for file in files if file.suffix == ".parquet"]
        splits = {re.split(r"[-_.\d]", shard.name)[0] for shard in shards}
        if shards and len(splits) == 1 and all(shard.parent == path for shard in shards):
            return read_parquet(shards, source)
        if is_brat(files):
            return read_brat(path, files, request)
        return read_folder(path, files, request)
    start = _start(path)
    if start.startswith(b"PAR1\x15") or (start[:4] == b"PAR1" and suffix_of(source) == ".parquet"):
        return read_parquet(paths, source)
    if start.startswith(saved_dataset.STREAM_START):
        return saved_dataset.read_arrow(paths, source)
    if start.startswith(_ZIP):
        if archive.is_archive(path):
            raise UserError(f"{source} is a zip archive inside another. Unpack it.")
        return read_workbook(path, request, stack)
    unread.refuse_doc_bin(start, suffix_of(source), source)
    kinds = [kind for mark, kind in _UNREADABLE.items() if start.startswith(mark)]
    if kinds or start[257:263] in (b"ustar\0", b"ustar "):
        kind = kinds[0] if kinds else "a tar archive"
        raise UserError(f"{source} is {kind}. Save the table as CSV, xlsx, JSON or Parquet.")
    encoding = encodings.encoding_of(
        path, source, request.layout.encoding, request.trained_encoding
    )
    table = _read_text(path, request, encoding)
    if encoding not in ("utf-8", "utf-8-sig", request.layout.encoding):
        table.notes.insert(0, encodings.describe_guess(path, encoding))
    return table


def _read_text(path: Path, request: TableRequest, encoding: str) -> Table:
    source, given = request.source, request.layout.format
    lines = functools.partial(encodings.lines, path, source, encoding)
    with path.open(encoding=encoding) as file:
        start = file.read(1 << 16)
    if not start.strip() and not any(line.strip() for line in lines()):
        raise UserError(f"{source} is empty. Export it again.")
    if not given:
        if is_rasa(start):
            return read_rasa(path, source, encoding)
        unread.refuse_text(start, source)
    if given == "lines":
        return read_lines(lines, request)
    if given in ("label_first", "label_last"):
        first = given == "label_first"
        return split_labels(read_lines(lines, request), first, request.layout.separator)
    body = start
    if (preamble := _PREAMBLE.match(start)) and not preamble[0].startswith(","):
        body = start[preamble.end() :]
    if given == "json" or (not given and _JSON.match(body)):
        return read_json(path, request, encoding)
    if given == "conll" or (not given and is_conll(lines, request)):
        return read_conll(lines, request)
    guessing = not (given or request.layout.separator)
    if given == "fasttext" or (guessing and fasttext.is_fasttext(start)):
        return fasttext.adapt(read_lines(lines, request), request)
    named_json = suffix_of(source) in (".json", ".jsonl", ".ndjson")
    if not given and named_json and re.match(r'\s*([\[{]|"(\\.|[^"\\\n])*" *(\n|$))', body):
        return read_json(path, request, encoding)
    if not given and _WEB_PAGE.match(body):
        raise UserError(
            f"{source} is a web page or XML, not a table. Use the link that downloads the file "
            "itself, or save it as CSV. To read it anyway, set data.format."
        )
    return read_delimited(lines, request, encoding, suffix_of(source) in (".csv", ".tsv", ".tab"))
