"""fastText's format: a text on each line, in which words such as `__label__good` are labels."""

import dataclasses
import re
from typing import Any

from nlptrials.io.tables.dialect import unquoted
from nlptrials.io.tables.table import Table, TableRequest
from nlptrials.io.tables.tools.choices import settle_choices

_LABEL = re.compile(r"(?<!\S)__label__(\S+)\s*")
# fastText's own examples, and data sets made as they are, put a comma after the label.
_LABEL_AND_COMMA = re.compile(r"__label__([^\s,]+)\s*(?:,\s*)?")
_COMMA_FOLLOWS = re.compile(r"\s*(__label__[^\s,]+\s*)+,")
_COMMENTS = re.compile(r"\s__comment__.*")  # Doccano appends them.
# One label that is a cell of its own: the file is a table.
_CELL = re.compile(r"__label__[^\s,;|]+(,| ?[\t;|])(?!\s*__label__)|.*[\t,;|] ?__label__[^\s,;|]+$")


def is_fasttext(start: str) -> bool:
    lines = [unquoted(line).strip() for line in start.splitlines() if line.strip()]
    labelled = [line for line in lines if _LABEL.search(line)]
    if not labelled or not (_LABEL.match(lines[0]) or len(labelled) * 2 > len(lines)):
        return False
    whole = labelled[:-1] or labelled  # The last may be cut short.
    return not all(_CELL.match(line) and line.count("__label__") == 1 for line in whole)


def adapt(lines: Table, request: TableRequest) -> Table:
    # One text may start with a comma of its own, so nearly all lines have to show them.
    labelled = [unquoted(line) for (line,) in lines.sample if "__label__" in line]
    with_comma = list(filter(_COMMA_FOLLOWS.match, labelled))
    has_commas = len(with_comma) > 0.9 * len(labelled)
    label = _LABEL_AND_COMMA if has_commas else _LABEL
    # With commas the file looks like a table, so positions count as they would in one.
    names = ["label", "text"] if has_commas else ["text", "label"]

    def split(cells: list[Any]) -> list[Any]:
        line = _COMMENTS.sub("", unquoted(cells[0]))  # A CSV writer quotes a line with a comma.
        found = {
            "text": label.sub("", line).strip(),
            "label": list(dict.fromkeys(label.findall(line))) or None,
        }
        return [found[name] for name in names]

    notes = [] if request.layout.format else ["fastText's format (data.format)"]
    columns = [names.index("label")]
    table = lines.mapped(split, label_columns=columns)
    table = dataclasses.replace(table, names=names, notes=notes)
    return settle_choices(table, columns, request)
