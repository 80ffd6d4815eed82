"""The `data` section: a benchmark, or the user's own files."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from nlptrials.config.section import Section

Share = Annotated[float, Field(gt=0, lt=1)]
Column = int | str  # A position from 0, or a name.

PATH_KEYS = ("root", "path_to_mrpc", "train", "validation", "test")


class DataConfig(Section):
    """docs/data.md explains each key."""

    task: str | None = None
    root: str | None = None
    download_data: bool = True
    path_to_mrpc: str | None = None
    holdout: Share | None = None

    train: str | None = None
    validation: Share | str | None = None
    test: Share | str | None = None
    text: Column | list[Column | list[Column]] | None = None
    label: Column | list[Column] | None = None
    kind: Literal["classification", "regression", "multi_label"] | None = None
    positive_label: str | None = None
    group: Column | None = None
    time: Column | None = None

    split_seed: NonNegativeInt = 0
    max_train_rows: PositiveInt | None = None
    max_validation_rows: PositiveInt | None = None
    cache: Literal["shared", "per_rank"] = "shared"

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.task is None) == (self.train is None):
            raise ValueError("set either data.task (a benchmark) or data.train (your own file)")
        return self
