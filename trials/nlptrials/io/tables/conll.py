"""CoNLL's columns and CoNLL-U: a word on each line, and a blank line after each sentence.

A row of the table is a sentence, and each of its cells is a list with an item for each word.
"""

import collections
import dataclasses
import itertools
import re
from collections.abc import Callable, Iterable, Iterator

from nlptrials.errors import UserError
from nlptrials.io.tables import limits, word_rows
from nlptrials.io.tables.cells import excerpt, fold_name, is_blank
from nlptrials.io.tables.dialect import Dialect
from nlptrials.io.tables.header import TITLE_ROWS
from nlptrials.io.tables.names import TAG, WORD
from nlptrials.io.tables.table import Remarks, Row, Table, TableRequest
from nlptrials.io.tables.tag_columns import entity_column

SAMPLE_CHARACTERS = 50_000
LONGEST_SENTENCES = 80  # In words, on average.
LONGEST_WORDS = 4  # In ideographs, on average.
SEPARATORS = ("\t", " ", ",", ";", "|")
CONLLU = ("id", "tokens", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
WORD_NAMES = (*WORD, "form", "text")

_COMMENT = re.compile(r"#\s*(\w[\w .-]* = |new(doc|par)\b)")
_IDEOGRAPH = re.compile("[\u4e00-\u9fff]")
_QUOTED = re.compile(r'".+"')
_NOT_A_WORD = re.compile(r"\d+[-.]\d+")  # The id of a multiword token, or of an empty node.

Lines = Callable[[], Iterator[str]]
Sentence = list[tuple[int, list[str]]]  # Each word's line and cells.


@dataclasses.dataclass(frozen=True)
class Columns:
    separator: str
    width: int
    numbered: bool = False  # Whether a line starts with its word's number, and so never with #.

    def split(self, line: str) -> list[str]:
        """A word keeps its quotes, unless every cell has them, as R writes a table."""
        cells = self._cells(line)
        return list(map(_unquoted, cells)) if all(map(_QUOTED.fullmatch, cells)) else cells

    def _cells(self, line: str) -> list[str]:
        if self.separator == " ":
            return re.split("[ \t]+", line.strip(" \t\r\n"))
        line = line.rstrip("\r\n")
        if self.separator == "\t":
            cells = [cell.strip(" ") for cell in line.split("\t")]
            return cells if any(cells[self.width :]) else cells[: self.width]
        # The word may be the separator itself, which a spreadsheet quotes.
        *number, line = line.split(self.separator, 1) if self.numbered else [line]
        word, *cells = line.rsplit(self.separator, self.width - 1 - len(number))
        only_word = not any(map(_QUOTED.fullmatch, cells))
        return [*number, _unquoted(word) if only_word else word, *map(str.strip, cells)]

    def sentences(self, lines: Iterable[str]) -> Iterator[Sentence]:
        sentence: Sentence = []
        for number, line in enumerate(itertools.chain(lines, [""]), 1):
            if not line.strip(" \t\r\n\x1a" + self.separator) or line.startswith("-DOCSTART-"):
                if sentence:
                    yield sentence
                sentence = []
                continue
            cells = self.split(line)
            if sentence or not self._is_comment(line, cells):
                sentence.append((number, cells))

    def _is_comment(self, line: str, cells: list[str]) -> bool:
        """A sentence may also start with the word # or with a hashtag."""
        if not line.startswith("#"):
            return False
        is_a_word = len(cells) == self.width and all(cells) and not self.numbered
        return not is_a_word or _COMMENT.match(line) is not None


def _unquoted(cell: str) -> str:
    return re.sub(r'["\\]"', '"', cell[1:-1]) if _QUOTED.fullmatch(cell) else cell


def _sample(lines: Lines) -> list[str]:
    sample, size = [], 0
    for line in lines():
        sample.append(line)
        if (size := size + len(line)) > SAMPLE_CHARACTERS:
            break
    return sample


def _columns(sample: list[str], given: str | None) -> tuple[Columns, float]:
    """The separator and width that most lines have, and the share of the lines that have them."""
    words = [line.strip(" \t\r\n") for line in sample if not line.startswith(("#", "-DOCSTART-"))]
    found = []
    for separator in [given] if given else SEPARATORS:
        pattern = "[ \t]+" if separator == " " else re.escape(separator)
        widths = [len(re.split(pattern, line)) for line in words if line.strip(separator)]
        width, count = [*collections.Counter(widths).most_common(1), (1, 0)][0]
        numbers = sum(re.split(pattern, line)[0].isdecimal() for line in words)
        numbered = width > 2 and numbers > 0.8 * count
        found.append((Columns(separator, width, numbered), count / max(len(widths), 1)))
    return max(found, key=lambda fit: (fit[0].width > 1) * (fit[1] > 0.8))


def is_conll(lines: Lines, request: TableRequest) -> bool:
    """Whether the file is words in sentences, and not a table with a few blank lines."""
    if (expected := request.layout.labels_words) is False:
        return False
    sample = _sample(lines)
    columns, share = _columns(sample, request.layout.separator)
    if columns.width < 2 or share <= 0.8:
        return False
    sentences = [[cells for _, cells in each] for each in columns.sentences(sample)]
    words = [cells for each in sentences for cells in each if len(cells) == columns.width]
    if not words or len(words) < 1.5 * len(sentences):
        return False
    if _is_conllu(columns, words):
        return True
    if columns.separator != " " and _has_sentence_ids(sample, columns, len(sentences)):
        return False
    spaced = sum(any(" " in cell for cell in cells) for cells in words) / len(words)
    if (at := entity_column(words)) is not None and spaced < 0.3:
        return bool(expected) or (len(sentences) > 1 and any(cells[at] != "O" for cells in words))
    if spaced > 0.05:
        return False
    if len(sentences) == 1:  # With no blank line, these are texts of one length.
        return False
    varied = sum(len({cells[-1] for cells in each}) > 1 for each in sentences)
    if varied * 2 <= len(sentences) or len(words) > LONGEST_SENTENCES * len(sentences):
        return False
    # Sentences repeat their words and their tags. Texts with no spaces, as in Chinese, do not.
    distinct = max(len({cells[at] for cells in words}) for at in (0, -1))
    repeats = len(sentences) > 4 and distinct < 0.9 * len(words)
    return bool(expected) or (repeats and not _are_texts(words))


def _has_sentence_ids(sample: list[str], columns: Columns, sentences: int) -> bool:
    """Whether a column tells as much as the blank lines do. `word_rows` reads such a table."""
    records = Dialect(columns.separator).records(sample)
    rows = [cells for _, cells, _ in records if cells and len(cells) >= columns.width]
    rows = [cells[: columns.width] for cells in rows if not is_blank(cells)]
    for at, header in enumerate(rows[:TITLE_ROWS]):
        ids = word_rows.id_columns(header, rows[at + 1 :])
        if ids and any(fold_name(name) in WORD_NAMES for name in header):
            return word_rows.count_sentences(rows[at + 1 :], ids) >= sentences - at
    return False


def _are_texts(words: list[list[str]]) -> bool:
    """Whether the lines are a table's: under a header of its own, or too long for Chinese words."""
    first, *tags = (cells[-1] for cells in words)
    if first not in tags and not first.isupper() and not _is_header(words):
        return True
    ideographs = sum(len(_IDEOGRAPH.findall("".join(cells))) for cells in words)
    return ideographs > LONGEST_WORDS * len(words)


def _is_header(words: list[list[str]]) -> bool:
    """Whether the first line names the columns. `text POS` may also be a word and its tag."""
    first, *others = words
    if not any(fold_name(cell) in WORD_NAMES for cell in first):
        return False
    for at, cell in enumerate(first):
        if fold_name(cell) in TAG and all(cells[at] != cell for cells in others):
            return True
    return False


def _is_conllu(columns: Columns, words: list[list[str]]) -> bool:
    ids = (cells[0].isdecimal() or _NOT_A_WORD.fullmatch(cells[0]) for cells in words)
    fits = columns.separator == "\t" and columns.width == len(CONLLU)
    return fits and all(ids) and words[0][0].split("-")[0] == "1"


def read_conll(lines: Lines, request: TableRequest) -> Table:
    sample, source = _sample(lines), request.source
    columns, _ = _columns(sample, request.layout.separator)
    limits.check_columns(source, columns.width)
    first = [word for sentence in columns.sentences(sample) for word in sentence]
    words = [cells for _, cells in first if len(cells) == columns.width]
    if not words:
        raise UserError(f"{source} has no words. Write one on each line, followed by its tag.")
    header = request.layout.header
    if header is None:
        header = _is_header(words)
    header_line = first[0][0] if header else None
    is_conllu = _is_conllu(columns, words)
    names, label = (list(CONLLU), CONLLU.index("upos")) if is_conllu else _names(words, header)

    def read(remarks: Remarks) -> Iterator[Row]:
        for sentence in columns.sentences(lines()):
            sentence = [word for word in sentence if word[0] != header_line]
            if odd := [word for word in sentence if len(word[1]) != columns.width]:
                line, cells = odd[0]
                if request.layout.bad_rows != "skip":
                    raise UserError(
                        f"{source}, line {line}: {excerpt(columns.separator.join(cells))} has "
                        f"{len(cells)} column(s), and the other lines have {columns.width}. "
                        "Correct it, or set data.bad_rows to skip."
                    )
                remarks.add("has the wrong number of columns, so its sentence is left out.", line)
                remarks.skipped.append(line)
                continue
            kept = [c for _, c in sentence if not (is_conllu and _NOT_A_WORD.fullmatch(c[0]))]
            if kept:
                yield sentence[0][0], [list(column) for column in zip(*kept, strict=True)]

    form = "CoNLL-U" if is_conllu else "CoNLL's columns, with a row for each sentence"
    notes = [] if request.layout.format else [f"{form} (data.format)"]
    return Table(
        source, names, read, notes=notes, label_columns=[label] if columns.width > 1 else []
    )


def _names(words: list[list[str]], header: bool) -> tuple[list[str], int]:
    """The columns' names, and the likeliest to hold the tags."""
    names = list(words[0]) if header else [""] * len(words[0])
    words = words[header:] or words
    if (label := entity_column(words)) is None:
        label = len(names) - 1
    if not header:
        numbered = len(names) > 2 and all(cells[0].isdecimal() for cells in words)
        names[label] = "tags"
        names[1 if numbered or (label == 0 and len(names) > 1) else 0] = "tokens"
    elif "text" not in names:
        for at in [at for at, name in enumerate(names) if fold_name(name) in WORD_NAMES][:1]:
            names[at] = "tokens"
    return names, label
