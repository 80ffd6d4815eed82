"""Rows of text with their targets, whatever file or benchmark they came from."""

import dataclasses
import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from nlptrials import console
from nlptrials.data.decision import Decision

CHUNK_ROWS = 8192
PREVIEW_ROWS = 5
TEXT_NAMES = ("text", "pair")
LONGEST_ANSWER = 30  # In tokens. It is BERT's limit for SQuAD, and grows for longer answers.

Ints = NDArray[np.int64]
Hashes = NDArray[np.uint64]


def named(texts: Iterable[str]) -> dict[str, str]:
    """A row's text, or its two, as our JSON names them."""
    return dict(zip(TEXT_NAMES, texts, strict=False))


def texts_of(row: Mapping[str, Any]) -> list[str]:
    """The inverse of `named`."""
    return [row[name] for name in TEXT_NAMES if name in row]


def sampled_rows(rows: int, limit: int | None, seed: int) -> Ints:
    """At most `limit` row numbers. Not the first: files are often sorted by label or by source."""
    return np.sort(np.random.default_rng(seed).permutation(rows)[:limit])


@dataclasses.dataclass(frozen=True)
class Schema:
    """A data set's kind of task, labels and columns. A trained model stores it, as JSON."""

    kind: str  # classification, regression, or another task's name
    labels: Sequence[str] = ()  # In the order of the targets. Empty for regression.
    codes: Sequence[str] = ()  # Another name for each label: SST-2's files say 0 for negative.
    positive_label: str | None = None  # With two classes, the one whose F1 is reported.
    pairs: bool | None = False  # None for a model that does not say what it was trained on.
    columns: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # `data` keys of a file.
    options: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # The task's own.
    decision: Decision = dataclasses.field(default_factory=Decision)

    def to_json(self) -> dict[str, Any]:
        """The stored form has the thresholds by themselves, and the decision's rest as options."""
        decision, options = self.decision, dict(self.options)
        if decision.temperature is not None:
            options["calibration_temperature"] = decision.temperature
        if decision.shift:
            options["calibration_shift"] = decision.shift
        if decision.abstains:
            options["target_precision"] = decision.target_precision
            options["min_confidence"] = decision.min_confidence
        if decision.min_logit is not None:
            options["min_logit"] = decision.min_logit
        record = dataclasses.asdict(self)
        del record["decision"]
        return record | {"thresholds": list(decision.thresholds), "options": options}

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> "Schema":
        fields, options = dict(record), dict(record.get("options", {}))
        decided = {
            "thresholds": fields.pop("thresholds", ()),
            "temperature": options.pop("calibration_temperature", None),
            "shift": options.pop("calibration_shift", 0.0),
        }
        if "min_confidence" in options:
            decided["target_precision"] = options.pop("target_precision")
            decided["min_confidence"] = options.pop("min_confidence")
            decided["min_logit"] = options.pop("min_logit", None)
        fields |= {"options": options, "decision": Decision(**decided)}
        return cls(**fields)


@dataclasses.dataclass(frozen=True)
class Answers:
    """A question's gold answers."""

    context: str
    texts: tuple[str, ...]  # Any of them is right. Empty if the context has no answer.
    span: tuple[int, int] = (0, 0)  # Character offsets of the answer that is trained on.

    @property
    def identity(self) -> Any:
        """Any target that is an object has this, for digests, and `shown`, for people."""
        return self.texts, self.span

    @property
    def shown(self) -> list[str]:
        return list(self.texts)


def answer_options(some_have_none: bool) -> dict[str, Any]:
    """A false `unanswerable` is left out: a model's options override those of data it scores."""
    return {"no_answer": some_have_none} | ({"unanswerable": True} if some_have_none else {})


@dataclasses.dataclass(frozen=True)
class Examples:
    texts: tuple[pa.Array, ...]  # One large_string column without nulls, or two for pairs.
    # Classification: int64 [rows]. Regression: float32 [rows]. Multi-label: bool [rows, labels].
    # Questions and tags: objects [rows], such as Answers.
    targets: NDArray[Any] | None = None
    groups: Ints | None = None  # [rows] Rows of one number are not independent of each other.
    numbers: Ints | None = None  # [rows] Of each in the file that it was read from, from 0.
    columns: pa.Array | None = None  # [rows] That file's other columns, as a JSON object each.

    @classmethod
    def of(cls, *columns: Sequence[str], targets: NDArray[Any] | None = None) -> "Examples":
        return cls(tuple(pa.array(column, pa.large_string()) for column in columns), targets)

    def __len__(self) -> int:
        return len(self.texts[0])

    def take(self, rows: NDArray[np.int64]) -> "Examples":
        return Examples(
            tuple(column.take(rows) for column in self.texts),
            targets=None if self.targets is None else self.targets[rows],
            groups=None if self.groups is None else self.groups[rows],
            numbers=None if self.numbers is None else self.numbers[rows],
            columns=None if self.columns is None else self.columns.take(rows),
        )

    def where(self, kept: NDArray[np.bool_]) -> "Examples":
        return self if kept.all() else self.take(np.flatnonzero(kept))

    def head(self, count: int | None) -> "Examples":
        return self.take(np.arange(len(self))[:count])

    def chunks(self, size: int = CHUNK_ROWS) -> Iterator[list[list[str]]]:
        """The text columns, a few rows at a time: as Python strings they take far more memory."""
        for start in range(0, len(self), size):
            yield [column[start : start + size].to_pylist() for column in self.texts]

    def each(self) -> Iterator[tuple[str, ...]]:
        """Each row's text, or its two."""
        for columns in self.chunks():
            yield from zip(*columns, strict=True)

    def tuples(self) -> list[tuple[str, ...]]:
        return list(self.each())

    def preview(self, labels: Iterable[Any]) -> list[dict[str, Any]]:
        """The first rows, each with its label as a person would write it."""
        rows = zip(self.head(PREVIEW_ROWS).tuples(), labels, strict=False)
        return [{**named(texts), "label": label} for texts, label in rows]

    def blank(self) -> NDArray[np.bool_]:
        """For each row, whether a text of it is empty or only spaces."""
        blank = [pc.or_(pc.utf8_is_space(c), pc.equal(pc.binary_length(c), 0)) for c in self.texts]
        return np.asarray(np.any([each.to_numpy(zero_copy_only=False) for each in blank], axis=0))

    def text_hashes(self) -> Hashes:
        """Equal for rows whose texts differ only in case and spacing."""
        digests = bytearray()
        for columns in self.chunks():
            folded = [[" ".join(text.casefold().split()) for text in column] for column in columns]
            for row in map("\n".join, zip(*folded, strict=True)):
                digests += hashlib.blake2b(row.encode(), digest_size=8).digest()
        return np.frombuffer(digests, "<u8")

    @cached_property
    def copies(self) -> Ints | None:
        """[rows] The copies of a text have one number. None if no text has a copy."""
        distinct, numbers = np.unique(self.text_hashes(), return_inverse=True)
        return numbers if len(distinct) < len(self) else None

    @property
    def gold(self) -> NDArray[Any]:
        assert self.targets is not None, "these rows have no labels"
        return self.targets

    @cached_property
    def text_digest(self) -> str:
        """A hash of the texts and their order, without the targets."""
        digest = hashlib.sha256()
        for column in self.texts:
            digest.update(pc.binary_length(column).to_numpy().astype("<i8").tobytes())
            for start in range(0, len(column), CHUNK_ROWS):
                digest.update("".join(column[start : start + CHUNK_ROWS].to_pylist()).encode())
        return digest.hexdigest()

    @property
    def text_bytes(self) -> int:
        return sum(column.nbytes for column in self.texts)

    @cached_property
    def digest(self) -> str:
        digest = hashlib.sha256(self.text_digest.encode())
        if self.targets is not None and self.targets.dtype == object:
            digest.update(json.dumps([each.identity for each in self.targets]).encode())
        elif self.targets is not None:
            digest.update(self.targets.tobytes())
        return digest.hexdigest()


@dataclasses.dataclass(frozen=True)
class Folds:
    count: int
    of_rows: Ints  # [training rows] The fold that scores each, from 1. None scores a row with 0.
    forward: bool = False  # Whether a fold trains only on the rows of earlier folds.
    # [training rows] As `of_rows`, but an unscored row has the fold of its unit or its time.
    of_units: Ints | None = None

    @property
    def numbers(self) -> range:
        return range(1, self.count + 1)

    @property
    def of_scored_rows(self) -> Ints:
        return self.of_rows[self.of_rows > 0]

    def split(self, number: int) -> tuple[Ints, Ints]:
        """The rows that a fold trains on, and those that it scores."""
        homes = self.of_rows if self.of_units is None else self.of_units
        trained = homes < number if self.forward else homes != number
        return np.flatnonzero(trained), np.flatnonzero(self.of_rows == number)

    def sizes(self) -> list[dict[str, Any]]:
        return [
            {"fold": number, "rows": {"train": len(trained), "validation": len(scored)}}
            for number, (trained, scored) in enumerate(map(self.split, self.numbers), 1)
        ]


@dataclasses.dataclass(frozen=True)
class Pool:
    """What a probe can learn from besides labelled rows and the labels' names."""

    rows: Examples  # A sample of the train file's unlabelled rows.
    descriptions: Mapping[str, str]  # By label.
    is_asked_for: bool  # Whether data.label_names says that the names mean something.

    @property
    def digest(self) -> str:
        whole = [self.rows.digest, dict(self.descriptions)]
        return hashlib.sha256(json.dumps(whole).encode()).hexdigest()


@dataclasses.dataclass(frozen=True)
class Corpus:
    schema: Schema
    metric: str  # Picks the best model when the experiment names none.
    train: Examples
    validation: Examples  # Empty only if a partly labelled file has too few rows to score.
    test: Examples | None = None
    # Further sets that are scored with the validation or the test rows: MNLI's `mismatched`.
    # Their metrics carry the name as a suffix.
    also_validation: Mapping[str, Examples] = dataclasses.field(default_factory=dict)
    also_test: Mapping[str, Examples] = dataclasses.field(default_factory=dict)
    unlabeled: Examples | None = None  # For a teacher to label.
    out_of_scope: Examples | None = None  # The test file's rows that no label fits.
    preview: Sequence[Mapping[str, Any]] = ()  # The train file's first five rows, as read.
    notes: Sequence[str] = ()  # Each guess made in reading, with the key that overrides it.
    warnings: Sequence[str] = ()
    # With folds, `validation` is not held out: it is the training rows that some fold scores.
    folds: Folds | None = None
    # By split, how many rows are not scored because this model, or an earlier one, trains on them.
    seen_rows: Mapping[str, int] = dataclasses.field(default_factory=dict)
    pool: Pool | None = None
    model_labelled: Sequence[str] = ()  # Of validation and test, those that a model labelled.

    @property
    def headline_rows(self) -> Examples:
        """Those whose scores a run reports first."""
        return self.validation if self.test is None else self.test

    def say_remarks(self) -> None:
        console.say(*self.notes)
        console.warn(*self.warnings)

    def splits(self) -> dict[str, Examples]:
        """Train, validation and test, as far as there are any. Folds have no validation."""
        test = {} if self.test is None else {"test": self.test}
        validation = {} if self.folds or not self.validation else {"validation": self.validation}
        return {"train": self.train, **validation, **test}

    def _unlabeled(self) -> dict[str, Examples]:
        sets = {"unlabeled": self.unlabeled, "out_of_scope": self.out_of_scope}
        return {name: rows for name, rows in sets.items() if rows is not None}

    def rows(self) -> dict[str, int]:
        splits = self.splits()
        splits |= {f"validation_{name}": rows for name, rows in self.also_validation.items()}
        splits |= {f"test_{name}": rows for name, rows in self.also_test.items()}
        if self.pool:
            splits["pool"] = self.pool.rows
        return {name: len(rows) for name, rows in (splits | self._unlabeled()).items()}

    def digests(self) -> dict[str, str]:
        labels = hashlib.sha256(json.dumps(list(self.schema.labels)).encode()).hexdigest()
        found = {name: rows.digest for name, rows in (self.splits() | self._unlabeled()).items()}
        if self.folds:
            found["folds"] = hashlib.sha256(self.folds.of_rows.astype("<i8").tobytes()).hexdigest()
        if self.pool:
            found["pool"] = self.pool.digest
        return found | {"labels": labels}
