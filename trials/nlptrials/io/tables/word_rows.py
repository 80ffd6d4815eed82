"""A table with a row for each word and a column that numbers the sentences, as on Kaggle.

It becomes the table that a CoNLL file gives: a row for each sentence, with lists in its cells.
"""

import bisect
import re
from collections.abc import Iterable, Iterator
from typing import Any

from nlptrials.errors import UserError
from nlptrials.io.scripts import UNSPACED
from nlptrials.io.tables import names
from nlptrials.io.tables.cells import as_text, fold_name, listing, tidy
from nlptrials.io.tables.table import Remarks, Row, Table, TableRequest
from nlptrials.io.tables.tag_columns import entity_column, entity_types

_NUMBER = "#|id|idx|index|no|nr|num|number"
_OF_SENTENCES = re.compile(rf"(sentence|sent)({_NUMBER})?")
_OF_TEXTS = re.compile(rf"(doc|document|text|paragraph|review|tweet|file)({_NUMBER})?|id")
LONGEST_WORD = 7  # In the characters of a script without spaces.


def adapt(table: Table, request: TableRequest) -> Table | None:
    expected = request.layout.labels_words
    if expected is False or table.label_columns or len(table.names) < 2 or not table.sample:
        return None
    rows = table.sample
    folded = list(map(fold_name, table.names))
    tags = entity_column(rows)
    has_entities = tags is not None and bool(entity_types(rows, tags))
    words = _named(folded, names.WORD)
    if words is None and has_entities:
        words = _named(folded, ("text", "form"))
    if not _holds_words(rows, [at for at in range(len(folded)) if words in (None, at)]):
        return None
    ids = id_columns(table.names, rows)
    if words is None or not ids:
        if tags is not None and has_entities and any(row[tags].strip() == "O" for row in rows):
            raise _no_sentences(table)
        return None
    if not has_entities:
        tags = _named(folded, names.TAG)
        of_sentences = any(_OF_SENTENCES.fullmatch(folded[at]) for at in ids)
        if tags is None or tags in ids:
            are_tags = False
        else:
            are_tags = of_sentences or sum(row[tags].strip() == "O" for row in rows) * 2 > len(rows)
        if not (expected or are_tags) or _holds_texts(rows):
            return None  # Words with a class each, beside the text that they came from.
    return _by_sentence(table, ids, words, tags, request)


def id_columns(header: list[str], rows: list[list[str]]) -> list[int]:
    """The columns whose value changes where a sentence starts, and seldom elsewhere."""
    found = []
    for at, name in enumerate(map(fold_name, header)):
        named = _OF_SENTENCES.fullmatch(name) or _OF_TEXTS.fullmatch(name)
        if not named or not any(row[at].strip() for row in rows):
            continue
        if count_sentences(rows, [at]) * 1.5 <= len(rows):
            found.append(at)
    return found


def count_sentences(rows: list[list[str]], ids: list[int]) -> int:
    return sum(1 for _ in _sentences(enumerate(rows), ids))


def _named(folded: list[str], candidates: tuple[str, ...]) -> int | None:
    return next((folded.index(name) for name in candidates if name in folded), None)


def _holds_words(rows: list[list[str]], columns: list[int]) -> bool:
    """Whether most rows have one word in each of these columns, and not a text or a list."""
    single = 0
    for row in rows:
        cells = [row[at].strip() for at in columns]
        single += all(map(_is_word, cells))
    return single > 0.7 * len(rows)


def _is_word(cell: str) -> bool:
    return not (" " in cell or re.fullmatch(r"\[.+\]", cell) or _is_text(cell))


def _is_text(cell: str) -> bool:
    return len(cell.split()) > 2 or len(UNSPACED.findall(cell)) > LONGEST_WORD


def _holds_texts(rows: list[list[str]]) -> bool:
    return any(sum(map(_is_text, column)) * 2 > len(rows) for column in zip(*rows, strict=True))


def _no_sentences(table: Table) -> UserError:
    return UserError(
        f"{table.source} has a word and its tag in each row, and does not show where a sentence "
        "starts. Name its columns sentence_id, word and tag, and number the sentences in the "
        "first. If blank lines end the sentences, set data.format to conll. To classify single "
        "words, set data.kind to classification."
    )


def _sentences(rows: Iterable[Row], ids: list[int]) -> Iterator[list[Row]]:
    """An empty id continues the sentence above it."""
    sentence: list[Row] = []
    current = dict.fromkeys(ids, "")
    for line, cells in rows:
        given = {at: tidy(as_text(cells[at])) for at in ids}
        changed = {at: value for at, value in given.items() if value not in ("", current[at])}
        if changed and sentence:
            yield sentence
            sentence = []
        current |= changed
        sentence.append((line, cells))
    if sentence:
        yield sentence


def _by_sentence(
    table: Table, ids: list[int], words: int, tags: int | None, request: TableRequest
) -> Table:
    whole = _of_whole_sentences(table, ids) - {words, tags}

    def read(remarks: Remarks) -> Iterator[Row]:
        of_words = Remarks()  # A word that is skipped takes no sentence's number.
        of_words.causes = remarks.causes
        last = 0
        above = dict.fromkeys(ids, "")
        for sentence in _sentences(table.read(of_words), ids):
            first = sentence[0][0]
            columns = zip(*(map(as_text, cells) for _, cells in sentence), strict=True)
            row: list[Any] = []
            for at, column in enumerate(columns):
                row.append(next(filter(str.strip, column), "") if at in whole else list(column))
            above = {at: row[at] or above[at] for at in ids}
            row = [above.get(at, cell) for at, cell in enumerate(row)]
            # The reader is a row ahead, so a line skipped after the last word is known by now.
            skipped = of_words.skipped[bisect.bisect(of_words.skipped, last) :]
            last = sentence[-1][0]
            if skipped and skipped[0] <= last + 1 and not request.texts_alone:
                remarks.add("may have lost a word, so its sentence is left out.", first)
                row = [cell if at in whole or at == words else None for at, cell in enumerate(row)]
            yield first, row

    header = list(table.names)
    if fold_name(header[words]) not in request.wanted and table.column("tokens") is None:
        header[words] = "tokens"
    by = listing(tidy(table.names[at]) for at in ids)
    notes = [*table.notes, f"each row is a word, and sentences go by {by} (data.kind)"]
    labels = [] if tags is None else [tags]
    return Table(table.source, header, read, table.unit, table.dialect, notes, label_columns=labels)


def _of_whole_sentences(table: Table, ids: list[int]) -> set[int]:
    """The columns that have one value for a sentence, such as its document or its date."""
    whole = {at for at in range(len(table.names)) if table.sample[0][at] != "O"}
    for sentence in _sentences(enumerate(table.sample), ids):
        for at in list(whole):
            if len({cells[at].strip() for _, cells in sentence} - {""}) > 1:
                whole.remove(at)
    return whole | set(ids)
