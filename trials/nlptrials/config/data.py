"""The `data` section: a benchmark, or the user's own files."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeInt,
    PositiveInt,
    StrictBool,
    ValidationInfo,
    field_validator,
    model_validator,
)

from nlptrials import plugins
from nlptrials.config.section import Section, built_in_or_plugged

Share = Annotated[float, Field(gt=0, lt=1)]
Column = Annotated[int, Field(ge=0, strict=True)] | str  # A position from 0, or a name.
Quote = Literal["double", "single", "backslash", "none"]

TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".xlsx", ".parquet", ".gz")
PATH_KEYS = ("root", "path_to_mrpc", "train", "validation", "test", "unlabeled", "label_names")


def read_as(kind: str) -> str:
    """The built-in kind whose labels a task reads. For a built-in task, that is its own."""
    return str(plugins.find("task", kind).reads)


class Layout(Section):
    """How a file is saved. What is left out is worked out from each file."""

    format: (
        Literal["delimited", "json", "lines", "conll", "fasttext", "label_first", "label_last"]
        | None
    ) = None
    encoding: str | None = None
    separator: str | None = None
    quote: Quote | None = None
    header: bool | None = None
    skip_rows: NonNegativeInt | None = None
    sheet: str | None = None
    bad_rows: Literal["refuse", "skip", "trim"] | None = None
    unmarked_rows: Literal["keep", "skip"] | None = None
    verbatim: bool | None = None

    @property
    def labels_words(self) -> bool | None:
        """Whether the task labels each word. None until the task is known."""
        return None

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str | None) -> str | None:
        try:
            "a".encode(name or "utf-8")
        except (LookupError, ValueError):
            raise ValueError("name an encoding, such as cp1252, cp1251 or shift_jis") from None
        return name

    @field_validator("separator")
    @classmethod
    def _one_character(cls, separator: str | None) -> str | None:
        separator = "\t" if separator in ("tab", "\\t") else separator
        if separator is not None and (len(separator) != 1 or separator in "\"'\r\n"):
            raise ValueError("write tab, or one character in quotes, such as ';'")
        return separator


class Reading(Layout):
    """Which of a file's cells are the texts and the labels, and what they mean."""

    text: Column | list[Column | list[Column]] | None = None
    label: Column | list[Column] | StrictBool | None = None  # False: there is none yet.
    kind: str | None = None
    labels: list[str] | None = None
    label_names: list[str] | str | None = None  # Or a file of them.
    positive_label: str | None = None
    label_separator: Annotated[str, Field(min_length=1)] | None = None
    decimal: Literal["point", "comma"] | None = None
    out_of_scope: list[str] | None = None

    @property
    def names_no_label(self) -> bool:
        """Whether `label` names no column. Position 0 is one."""
        return self.label is None or self.label is False

    @property
    def labels_words(self) -> bool | None:
        return plugins.find("task", read_as(self.kind)).reader.labels_words if self.kind else None

    @field_validator("kind")
    @classmethod
    def _known_kind(cls, name: str | None) -> str | None:
        return built_in_or_plugged("task", name)

    @field_validator("labels", "label_names", "positive_label", mode="before")
    @classmethod
    def _booleans_are_names(cls, value: Any) -> Any:
        # YAML reads a bare yes or true as a boolean.
        if isinstance(value, list):
            return [cls._booleans_are_names(item) for item in value]
        return str(value).lower() if isinstance(value, bool) else value

    @field_validator("out_of_scope", mode="before")
    @classmethod
    def _one_name_or_more(cls, names: Any) -> Any:
        if isinstance(names, bool):
            raise ValueError("name the test file's labels that the model lacks, such as [other]")
        return [names] if isinstance(names, str | int) else names

    @field_validator("text", "label", mode="before")
    @classmethod
    def _names_columns(cls, value: Any, field: ValidationInfo) -> Any:
        if value is False and field.field_name == "label":
            return value
        parts = value if isinstance(value, list) else [value]
        if not parts or [] in parts:
            raise ValueError("name at least one column")
        if any(isinstance(part, bool) for part in parts):
            raise ValueError("put the column's name in quotes")
        return value

    @field_validator("text")
    @classmethod
    def _at_most_a_pair(cls, text: Any) -> Any:
        if isinstance(text, list) and len(text) > 2:
            raise ValueError("name one column, or two for pairs. To join columns: [[a, b, c]]")
        return text


class DataConfig(Reading):
    """docs/data.md explains each key."""

    task: str | None = None
    root: str | None = None
    download_data: bool = True
    path_to_mrpc: str | None = None
    holdout: Share | None = None

    train: str | None = None
    validation: Share | str | None = None
    test: Share | str | None = None
    group: Column | None = None
    time: Column | None = None
    time_format: str | None = None

    folds: Annotated[int, Field(ge=2)] | Literal["auto", False] | None = None
    include_seen: bool | None = None
    slices: list[str] | None = None

    unlabeled: str | None = None
    unlabeled_sentences: bool | None = None
    max_unlabeled_rows: PositiveInt | None = None

    split_seed: NonNegativeInt = 0
    max_train_rows: PositiveInt | None = None
    max_validation_rows: PositiveInt | None = None
    cache: Literal["shared", "per_rank"] = "shared"

    @property
    def fold_count(self) -> int:
        """0 without folds, and also until the recipe has settled `auto`."""
        return int(self.folds) if isinstance(self.folds, int) else 0

    @field_validator("folds", mode="before")
    @classmethod
    def _count_or_word(cls, folds: Any) -> Any:
        if folds is not False and folds in (0, 1):
            raise ValueError("write a number from 2, auto, or false for none")
        return folds

    @field_validator("slices", mode="before")
    @classmethod
    def _one_column_or_more(cls, columns: Any) -> Any:
        return [columns] if isinstance(columns, str) else columns

    @field_validator("validation", "test", mode="before")
    @classmethod
    def _share_or_file(cls, value: Any) -> Any:
        if isinstance(value, str) and re.fullmatch(r"0?\.\d+|\d+ ?%", value):
            value = float(value.rstrip("%")) / (100 if value.endswith("%") else 1)
        if isinstance(value, int | float) and not 0 < value < 1:
            raise ValueError("write a share between 0 and 1, such as 0.15, or name a file")
        return value

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.task is None) == (self.train is None):
            raise ValueError("set either data.task (a benchmark) or data.train (your own file)")
        of_files = [*Reading.model_fields, "validation", "test", "group", "time", "time_format"]
        of_files.remove("kind")  # The retired example's `output_mode`.
        for key in of_files if self.task else ("holdout", "path_to_mrpc"):
            if getattr(self, key) is not None:
                source = "data.task" if self.task else "data.train"
                raise ValueError(f"data.{key} has no effect with {source}. Remove it")
        if self.label is False and self.label_names is None:
            raise ValueError(
                "data.label is false, which needs data.label_names. If that is a column's name, "
                "put it in quotes"
            )
        if self.out_of_scope and not isinstance(self.test, str):
            raise ValueError("data.out_of_scope names labels of a test file. Name one in data.test")
        if self.fold_count and isinstance(self.validation, str):
            raise ValueError(
                "data.folds scores the training rows, and leaves no use for a validation file. "
                "Name the file in data.test, add its rows to data.train, or remove data.folds"
            )
        if self.fold_count and self.max_validation_rows:
            raise ValueError("data.folds scores every row. Remove it, or data.max_validation_rows")
        if sum(s for s in (self.validation, self.test) if isinstance(s, float)) >= 1:
            raise ValueError("data.validation and data.test leave no rows to train on. Lower them")
        return self
