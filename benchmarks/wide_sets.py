"""The data sets of wide.py, read from their authors' files."""

import csv
import gzip
import itertools
import json
import tarfile
from collections.abc import Callable
from pathlib import Path

Rows = list[list[str]]  # Each is one or two texts, then the label.
Reader = Callable[[Path, str], Rows]  # From the data's folder, and "train" or "test".


def _table(path: Path) -> Rows:
    opener = gzip.open if path.suffix == ".gz" else open
    with opener(path, "rt", encoding="utf-8", newline="") as file:
        if path.suffix in (".tsv", ".txt"):
            return list(csv.reader(file, delimiter="\t", quoting=csv.QUOTE_NONE))
        return list(csv.reader(file))


def banking77(data: Path, split: str) -> Rows:
    return _table(data / "banking77" / f"{split}.csv")[1:]


def clinc150(data: Path, split: str) -> Rows:
    rows: Rows = json.loads((data / "clinc150/data_full.json").read_bytes())[split]
    return rows


def suite(name: str) -> Reader:
    return lambda data, split: _table(data / "suite" / name / f"{split}.csv.gz")[1:]


def goemotions(data: Path, split: str) -> Rows:
    names = (data / "goemotions/labels.txt").read_text().split()
    rows = _table(data / "goemotions" / f"{split}.tsv")
    return [[text, ";".join(names[int(n)] for n in labels.split(","))] for text, labels, _ in rows]


def emotions(data: Path, split: str) -> Rows:
    """The rows of GoEmotions whose only label is one of Ekman's six."""
    six = {"anger", "disgust", "fear", "joy", "sadness", "surprise"}
    return [row for row in goemotions(data, split) if row[1] in six]


def sst5_stars(data: Path, split: str) -> Rows:
    """SST-5 as a regression."""
    stars = ["very negative", "negative", "neutral", "positive", "very positive"]
    rows = suite("sst5")(data, split)
    return [[text, f"{stars.index(label) / 4:.2f}"] for text, label in rows]


def _imdb(data: Path, split: str) -> Rows:
    rows = []
    with tarfile.open(min((data / "imdb").glob("aclImdb*.tar.gz"))) as archive:
        for member in archive:
            folder = Path(member.name).parts[1:-1]
            if folder in ((split, "pos"), (split, "neg")) and (file := archive.extractfile(member)):
                rows.append([file.read().decode(), folder[1]])
    return sorted(rows)


def imdb_medium(data: Path, split: str) -> Rows:
    """The reviews of 80 to 200 words, which the encoder reads whole."""
    return [row for row in _imdb(data, split) if 80 <= len(row[0].split()) <= 200]


def imdb_long(data: Path, split: str) -> Rows:
    """The reviews of over 450 words, which is beyond 512 tokens."""
    return [row for row in _imdb(data, split) if len(row[0].split()) > 450]


def glue(task: str, *columns: int) -> Reader:
    """GLUE's test labels are hidden, so its dev rows are the test rows."""

    def read(data: Path, split: str) -> Rows:
        rows = _table(data / "glue" / task / f"{'dev' if split == 'test' else split}.tsv")[1:]
        return [[row[at] for at in columns] for row in rows]

    return read


def qqp(data: Path, split: str) -> Rows:
    """Rows 8,001 to 10,000 of the train file are the test rows, as its dev file may be a sample."""
    rows = glue("QQP", 3, 4, 5)(data, "train")
    return rows[:8000] if split == "train" else rows[8000:10_000]


def cola(data: Path, split: str) -> Rows:
    """Its files have no header."""
    rows = _table(data / "glue/CoLA" / f"{'dev' if split == 'test' else split}.tsv")
    return [[text, label] for _, label, _, text in rows]


def mrpc_test(data: Path, split: str) -> Rows:
    """MRPC with its authors' test rows, whose labels GLUE hides."""
    rows = _table(data / "glue/MRPC" / f"msr_paraphrase_{split}.txt")[1:]
    return [[first, second, label] for label, _, _, first, second in rows]


def tagged_sentences(path: Path, word: int, tag: int, separator: str = "\t") -> Rows:
    """Each sentence's words, and then its tags, joined by spaces."""
    lines = [line.strip().split(separator) for line in path.read_text("utf-8").split("\n")]
    groups = itertools.groupby(lines, key=lambda cells: len(cells) > 1)
    sentences = [list(cells) for are_words, cells in groups if are_words]
    return [[" ".join(cells[at] for cells in each) for at in (word, tag)] for each in sentences]


def wnut17(data: Path, split: str) -> Rows:
    name = {"train": "wnut17train.conll", "test": "emerging.test.annotated"}[split]
    return tagged_sentences(data / "wnut17" / name, 0, 1)


def atis_pos(data: Path, split: str) -> Rows:
    return tagged_sentences(data / "ud_english_atis" / f"en_atis-ud-{split}.conllu", 1, 3)


SETS: dict[str, Reader] = {
    "banking77": banking77,
    "clinc150": clinc150,
    **{name: suite(name) for name in ("hwu64", "sst5", "subj", "trec", "bbc")},
    **{name: suite(name) for name in ("tnews_zh", "tweet_sentiment_es")},
    "imdb_medium": imdb_medium,
    "imdb_long": imdb_long,
    "sst2": glue("SST-2", 0, 1),
    "emotions": emotions,
    "goemotions": goemotions,
    "sst5_stars": sst5_stars,
    "qqp": qqp,
    "stsb": glue("STS-B", 7, 8, 9),
    "mrpc": glue("MRPC", 3, 4, 0),
    "rte": glue("RTE", 1, 2, 3),
    "qnli": glue("QNLI", 1, 2, 3),
    "cola": cola,
    "mrpc_test": mrpc_test,
    "wnut17": wnut17,
    "atis_pos": atis_pos,
}
