"""Reads rows that are a list of words and a list of tags, as CoNLL files and the hub's sets are."""

import collections
from collections.abc import Sequence
from typing import Any

from nlptrials.config.data import Reading
from nlptrials.data.user_files.label_names import names_of
from nlptrials.data.user_files.rows import canonical
from nlptrials.data.words import given_words, joined
from nlptrials.errors import UserError
from nlptrials.io.tables.cells import as_text, excerpt, listing, tidy
from nlptrials.io.tables.literals import parsed
from nlptrials.io.tables.table import Table
from nlptrials.io.tables.tools.spans import Span
from nlptrials.tasks.token_classification.spellings import standard_tags, usual_types
from nlptrials.tasks.token_classification.tags import (
    OUTSIDE,
    Tagged,
    entities_in,
    is_prefixed,
    split_tag,
)

Cells = dict[int, tuple[int, Any, Any]]  # By row: its line, its text's cell and its label's.
Sentences = dict[int, tuple[str, list[str]]]  # By row: its words as a text, and their tags.


def flat_list(cell: Any) -> list[str] | None:
    """None unless the cell is a list of plain values."""
    items = parsed(cell)
    if not isinstance(items, list) or any(isinstance(item, list | dict) for item in items):
        return None
    return list(map(as_text, items))


def words_in(cell: Any) -> list[str]:
    """A list, or a text with spaces between its words."""
    return as_text(cell).split() if (words := flat_list(cell)) is None else words


def read_tags(table: Table, cells: Cells, keys: Reading) -> tuple[dict[int, Tagged], bool]:
    """The rows that can be used, and whether their tags are plain."""
    names = names_of(keys)
    rows: Sentences = {}
    for row, (line, text, label) in cells.items():
        words, tags = words_in(text), [tidy(tag) for tag in words_in(label)]
        if names:
            tags = [names[int(t)] if t.isdecimal() and int(t) < len(names) else t for t in tags]
        if len(words) != len(tags) or not all(tags):
            fault = f"has {len(words)} words and {sum(map(bool, tags))} tags"
            if keys.bad_rows != "skip":
                raise UserError(
                    f"{table.place(line)}: the row {fault}. Give each word one, or set "
                    "data.bad_rows to skip."
                )
            table.remarks.add("does not have a tag for each word, and is left out.", line)
        elif words:
            rows[row] = canonical(joined(words)), tags
    lines = {row: cells[row][0] for row in rows}
    counts = collections.Counter(tag for _, tags in rows.values() for tag in tags)
    standard = standard_tags(counts, keys.labels)
    respelled = collections.Counter(map(standard.__getitem__, counts.elements()))
    plain = _are_plain(respelled, keys.labels)
    if not plain:
        counts = respelled
        rows = _respelled(rows, standard)
        table.notes += _respelling_notes(table, standard)
    odd = _odd_tags(counts, plain, names)
    for row, (_, tags) in rows.items():
        if tag := next((tag for tag in tags if tag in odd), None):
            raise UserError(f"{table.place(lines[row])}: the tag {excerpt(tag)} {odd[tag]}")
    if not plain:
        rows = _respelled(rows, _with_usual_types(table, rows, lines, keys))
        _remark_impossible(table, [(lines[row], tags) for row, (_, tags) in rows.items()])
    return {row: _tagged(text, tags, plain) for row, (text, tags) in rows.items()}, plain


def _respelled(rows: Sentences, spellings: dict[str, str]) -> Sentences:
    return {row: (text, [spellings[tag] for tag in tags]) for row, (text, tags) in rows.items()}


def _respelling_notes(table: Table, standard: dict[str, str]) -> list[str]:
    changed = [f"{tag} as {usual}" for tag, usual in standard.items() if tag != usual]
    if not changed:
        return []
    return [f"{table.source}: tags are read as entities, {listing(changed, 4)} (data.labels)"]


def _with_usual_types(
    table: Table, rows: Sentences, lines: dict[int, int], keys: Reading
) -> dict[str, str]:
    """Each tag, with its type in the usual spelling."""
    used = [(lines[row], tag) for row, (_, tags) in rows.items() for tag in tags if tag != OUTSIDE]
    usual = usual_types(table, [(line, split_tag(tag)[1]) for line, tag in used], keys)
    spellings = {OUTSIDE: OUTSIDE}
    for tag in {tag for _, tag in used}:
        prefix, name = split_tag(tag)
        spellings[tag] = f"{prefix}-{usual[name]}"
    return spellings


def _are_plain(counts: collections.Counter[str], labels: Sequence[str] | None) -> bool:
    """O is also a part of speech, so with no prefixes it must be most words' tag."""
    if labels and all(tag == OUTSIDE or is_prefixed(tag) for tag in labels):
        return False
    prefixed = sum(count for tag, count in counts.items() if is_prefixed(tag))
    if labels and OUTSIDE in labels and prefixed * 2 <= counts.total() - counts[OUTSIDE]:
        return True
    return (prefixed + counts[OUTSIDE]) * 2 <= counts.total()


def _odd_tags(
    counts: collections.Counter[str], plain: bool, names: list[str] | None
) -> dict[str, str]:
    """Tags that cannot be meant, each with what to do about it."""
    if set(counts) == {"_"}:
        return {"_": "is CoNLL's mark of an empty column. Set data.label to another."}
    if names or all(map(str.isdecimal, counts)):
        advice = (
            "is a number with no name, so it may or may not start an entity. Set "
            "data.label_names to the names from 0, such as [O, B-PER, I-PER]."
        )
        if numbers := [tag for tag in counts if tag.isdecimal() and tag not in (names or ())]:
            return dict.fromkeys(numbers, advice)
    bare = [tag for tag in counts if tag != OUTSIDE and not is_prefixed(tag)]
    if plain or not any(len(tag) > 1 and is_prefixed(tag) for tag in counts):
        return {}
    return dict.fromkeys(bare, "is not O, and has no prefix such as B-, as others do. Fix it.")


def _remark_impossible(table: Table, rows: list[tuple[int, list[str]]]) -> None:
    """Compare each entity's prefixes with those that the file's scheme would give it."""
    entities = [
        (line, "".join(split_tag(tag)[0] for tag in tags[first:end]), _follows(tags, first, name))
        for line, tags in rows
        for first, end, name in entities_in(tags)
    ]
    closed = sum(prefixes[-1] in "ES" for _, prefixes, _ in entities)
    begun = sum(prefixes[0] == "B" and not follows for _, prefixes, follows in entities)
    scheme = "IOB2" if begun else "IOB1"
    if closed * 2 > len(entities):
        scheme = "BIOES"
    for line, prefixes, follows in entities:
        inner = "I" * (len(prefixes) - 1)
        expected = {
            "BIOES": f"B{inner[1:]}E" if inner else "S",
            "IOB2": f"B{inner}",
            "IOB1": f"{'B' if follows else 'I'}{inner}",
        }
        if prefixes != expected[scheme]:
            table.remarks.add(
                f"has a tag sequence that is impossible in {scheme}, such as I- after O. It is "
                "read as CoNLL's scorer reads it: a tag that cannot continue an entity starts one.",
                line,
            )


def _follows(tags: list[str], first: int, name: str) -> bool:
    return first > 0 and split_tag(tags[first - 1])[1] == name


def _tagged(text: str, tags: list[str], plain: bool) -> Tagged:
    runs = [Span(at, at + 1, tag) for at, tag in enumerate(tags)] if plain else entities_in(tags)
    words = given_words(text).tolist()
    spans = (Span(words[first][0], words[end - 1][1], name) for first, end, name in runs)
    return Tagged(text, tuple(spans), has_words=True, is_plain=plain)
