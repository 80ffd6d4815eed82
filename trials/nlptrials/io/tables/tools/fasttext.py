"""fastText's format: a text on each line, in which words such as `__label__good` are labels."""

import dataclasses
import re
from typing import Any

from nlptrials.io.tables.dialect import unquoted
from nlptrials.io.tables.table import Table, TableRequest
from nlptrials.io.tables.tools.choices import settle_choices

_LABEL = re.compile(r"(?<!\S)__label__(\S+)\s*")
_COMMENTS = re.compile(r"\s__comment__.*")  # Doccano appends them.
# One label that is a cell of its own: the file is a table.
_CELL = re.compile(r"__label__[^\s,;|]+ ?[\t,;|](?!\s*__label__)|.*[\t,;|] ?__label__[^\s,;|]+$")


def is_fasttext(start: str) -> bool:
    lines = [unquoted(line).strip() for line in start.splitlines() if line.strip()]
    labelled = [line for line in lines if _LABEL.search(line)]
    if not labelled or not (_LABEL.match(lines[0]) or len(labelled) * 2 > len(lines)):
        return False
    whole = labelled[:-1] or labelled  # The last may be cut short.
    return not all(_CELL.match(line) and line.count("__label__") == 1 for line in whole)


def adapt(lines: Table, request: TableRequest) -> Table:
    def split(cells: list[Any]) -> list[Any]:
        line = _COMMENTS.sub("", unquoted(cells[0]))  # A CSV writer quotes a line with a comma.
        return [_LABEL.sub("", line).strip(), list(dict.fromkeys(_LABEL.findall(line))) or None]

    notes = [] if request.layout.format else ["fastText's format (data.format)"]
    table = lines.mapped(split, label_columns=[1])
    table = dataclasses.replace(table, names=["text", "label"], notes=notes)
    return settle_choices(table, [1], request)
