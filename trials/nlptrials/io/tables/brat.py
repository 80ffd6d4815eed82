"""brat's standoff format: a folder in which `NAME.ann` holds the entities of `NAME.txt`."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from nlptrials.errors import UserError
from nlptrials.io.tables.cells import excerpt
from nlptrials.io.tables.folders import read_folder
from nlptrials.io.tables.table import Remarks, Row, Table, TableRequest
from nlptrials.io.tables.tools.unmarked import settle_unmarked

_ENTITY = re.compile(r"T\d+\t(?P<label>\S+) (?P<places>\d+ \d+(?:;\d+ \d+)*)\t(?P<quote>.*)")
# Relations, events, attributes, normalisations, notes and equivalences.
_OTHER = re.compile(r"([REAMN#]\d*|\*)\t")


def is_brat(files: list[Path]) -> bool:
    return any(file.suffix == ".ann" for file in files)


def read_brat(folder: Path, files: list[Path], request: TableRequest) -> Table:
    source, there = request.source, set(files)
    annotations = [file for file in files if file.suffix == ".ann"]
    for file in annotations:
        if file.with_suffix(".txt") not in there:
            raise UserError(f"{source}/{file} has no text. Put {file.stem}.txt beside it.")
        if len(file.parts) > 1 and file.parts[0].lower() == "train":
            raise UserError(
                f"{source} holds a folder for each split. Name one, such as {source}/train."
            )
    texts = read_folder(folder, [file for file in files if file.suffix == ".txt"], request)
    annotated = read_folder(folder, annotations, request)
    contents = {name.removesuffix(".ann"): content for _, (name, content, *_) in annotated.rows()}

    def read(remarks: Remarks) -> Iterator[Row]:
        for number, (name, text, *_) in texts.read(remarks):
            stem, spans = name.removesuffix(".txt"), None
            if stem in contents:
                spans = _spans(contents[stem], f"{source}/{stem}.ann", remarks, number)
                if _count_a_mark(spans, text):
                    spans = [s | {"start": s["start"] - 1, "end": s["end"] - 1} for s in spans]
            yield number, [name, text, spans]

    names, notes = ["file", "text", "entities"], ["brat's format"]
    return settle_unmarked(
        Table(source, names, read, "file", notes=notes, label_columns=[2]), request
    )


def _count_a_mark(spans: list[dict[str, Any]], text: str) -> bool:
    """Whether the offsets count a byte-order mark, as brat's do. The text is read without it."""
    quoted = [span for span in spans if span["text"]]
    shifted = [text[span["start"] - 1 : span["end"] - 1] == span["text"] for span in quoted]
    plain = [text[span["start"] : span["end"]] == span["text"] for span in quoted]
    return all(shifted) and not all(plain)


def _spans(content: str, source: str, remarks: Remarks, number: int) -> list[dict[str, Any]]:
    spans: list[dict[str, Any]] = []
    for line_number, line in enumerate(re.split(r"\r\n?|\n", content), 1):
        if not line.strip() or _OTHER.match(line):
            continue
        entity = _ENTITY.match(line)
        if not entity:
            raise UserError(
                f"{source}, line {line_number}: {excerpt(line)} is not in brat's form. Write an "
                "entity as its id, a tab, its type, start and end, a tab, and its text."
            )
        parts = entity["places"].split(";")
        if len(parts) > 1:
            remarks.add("has an entity in several parts. Each is read as an entity.", number)
        for part in parts:
            start, end = map(int, part.split())
            quote = entity["quote"] if len(parts) == 1 else None
            spans.append({"start": start, "end": end, "label": entity["label"], "text": quote})
    return spans
