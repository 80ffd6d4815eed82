"""Reads a folder of text files, with a subfolder for each class."""

import functools
from collections.abc import Iterator
from pathlib import Path, PurePath

from nlptrials.config.data import TABLE_SUFFIXES
from nlptrials.errors import UserError
from nlptrials.io.tables import limits
from nlptrials.io.tables.cells import listing
from nlptrials.io.tables.encoding import encoding_of, is_unicode, shared_guess
from nlptrials.io.tables.table import Remarks, Row, Table, TableRequest

SYSTEM_FILES = ("thumbs.db", "desktop.ini", "__macosx")


def visible_files(folder: Path) -> list[Path]:
    """Relative paths, in an order that does not depend on the file system."""
    # rglob does not follow a linked folder, and a class's folder may be one.
    tops = [[top] if top.is_file() else top.rglob("*") for top in folder.iterdir()]
    found = (file.relative_to(folder) for top in tops for file in top if file.is_file())
    return sorted(filter(is_visible, found))


def is_visible(file: PurePath) -> bool:
    return not any(part[0] == "." or part.lower() in SYSTEM_FILES for part in file.parts)


def read_folder(folder: Path, files: list[Path], request: TableRequest) -> Table:
    source = request.source
    if tables := [file.as_posix() for file in files if file.suffix.lower() in TABLE_SUFFIXES]:
        raise UserError(f"{source} is a folder that holds tables. Name one: {listing(tables)}.")
    if rasa := [file.as_posix() for file in files if file.name in ("nlu.yml", "nlu.yaml")]:
        raise UserError(f"{source} is a Rasa project's folder. Name its examples: {listing(rasa)}.")
    if not files:
        raise UserError(f"{source} is an empty folder. Put a folder of texts in it for each class.")
    tops = {file.parts[0].lower() for file in files if len(file.parts) > 2}
    if "train" in tops:
        raise UserError(
            f"{source} holds a folder for each split. Name one, such as {source}/train."
        )
    given, trained = request.layout.encoding, request.trained_encoding
    labelled = any(len(file.parts) > 1 for file in files)

    @functools.cache
    def folders_encoding() -> str | None:
        return trained or shared_guess(folder / file for file in files)

    names = ["file", "text", "label"] if labelled else ["file", "text"]

    def read(remarks: Remarks) -> Iterator[Row]:
        for number, file in enumerate(files, 1):
            place = f"{source}/{file.as_posix()}"
            encoding = encoding_of(folder / file, place, given, trained)
            if not given and not is_unicode(encoding):
                encoding = encoding_of(folder / file, place, folders_encoding())
                remarks.add(f"is not UTF-8, and is read as {encoding} (data.encoding).", number)
            with (folder / file).open(encoding=encoding, newline="") as handle:
                text = handle.read(limits.ROW_CHARACTERS + 1)
            if len(text) > limits.ROW_CHARACTERS:
                raise limits.row_too_long(place)
            name = file.as_posix().encode(errors="replace").decode()
            label = name.partition("/")[0] if "/" in name else None
            yield number, [name, text.rstrip("\r\n"), label][: len(names)]

    return Table(source, names, read, "file")
