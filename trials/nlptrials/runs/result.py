"""What result.json holds. docs/training.md explains each field."""

import dataclasses
from dataclasses import field
from typing import Any, Literal, Self

from nlptrials.files import FORMAT

# `stopped` means pruned by the searcher. result.json writes `interrupted` as stopped too.
Status = Literal["running", "completed", "stopped", "interrupted", "failed"]

# By their keys in `baselines`.
BASELINES = {"majority": "majority baseline", "tfidf": "TF-IDF baseline", "probe": "frozen probe"}

_NULLABLE = ("name", "ended_by", "best_step", "rows_per_second")  # Other Nones are left out.
_OF_A_SEARCH = ("name", "status", "metric", "search", "trials", "error")


@dataclasses.dataclass(frozen=True)
class Result:
    """A trial's result. A search's is that of its best trial, with `search` and `trials`."""

    name: str | None = None
    status: Status = "running"
    ended_by: str | None = None
    steps: int = 0
    best_step: int | None = None
    metric: str = ""
    metrics: dict[str, float] = field(default_factory=dict)
    history: list[dict[str, Any]] | None = None
    rows: dict[str, int] = field(default_factory=dict)
    seen_rows: dict[str, int] | None = None
    seen_unknown: bool | None = None
    seen_scored: bool | None = None
    model_labelled: list[str] | None = None  # The splits whose score is only an agreement.
    hyperparameters: dict[str, Any] = field(default_factory=dict)
    train_seconds: float = 0.0
    rows_per_second: float | None = None
    train_loss: list[dict[str, float]] | None = None
    schema: dict[str, Any] | None = None
    digests: dict[str, str] | None = None
    warnings: list[str] = field(default_factory=list)
    versions: dict[str, str] | None = None
    compute: dict[str, Any] | None = None
    folds: list[dict[str, Any]] | None = None
    seeds: dict[str, Any] | None = None
    search: dict[str, Any] | None = None
    trials: list[dict[str, Any]] | None = None
    baselines: dict[str, Any] | None = None
    distillation: dict[str, Any] | None = None
    test_metrics: dict[str, float] | None = None
    intervals: dict[str, list[float]] | None = None  # These five are of the headline split.
    confidence: dict[str, Any] | None = None
    slices: dict[str, list[dict[str, Any]]] | None = None
    weak_slices: dict[str, Any] | None = None
    chance: float | None = None
    beats_baselines: bool | None = None
    error: str | None = None

    @property
    def scored_on(self) -> str:
        """What `metrics` are, as a message names them."""
        return "out-of-fold" if self.folds else "validation"

    @property
    def headline_split(self) -> str:
        return "test" if self.test_metrics else self.scored_on

    @property
    def headline_metrics(self) -> dict[str, float]:
        return self.test_metrics or self.metrics

    @property
    def headline_baselines(self) -> dict[str, dict[str, float]]:
        """Each baseline's scores on the same rows."""
        key = "test_metrics" if self.test_metrics else "metrics"
        return {name: scores.get(key, {}) for name, scores in (self.baselines or {}).items()}

    @property
    def held_out_title(self) -> str:
        """`scored_on`, to head a column."""
        return self.scored_on.replace("-", " ")

    def score_title(self, metric: str, split: str) -> str:
        is_agreement = ("test" if split == "test" else "validation") in (self.model_labelled or ())
        return f"agreement ({metric})" if is_agreement else metric

    def scored_rows(self, split: str) -> int:
        """How many `validation` or `test` rows were scored. Folds score training rows."""
        if self.folds and split == "validation":
            return sum(fold["rows"]["validation"] for fold in self.folds)
        return self.rows[split]

    def baseline_title(self, name: str) -> str:
        """Without labels there is no majority, only one answer for every row."""
        if name == "majority" and not (self.schema or {}).get("labels"):
            return "constant baseline"
        return BASELINES.get(name, name)

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> Self:
        result = cls(**{key: record[key] for key in record.keys() & cls.__dataclass_fields__})
        pruned = result.ended_by == "searcher" and not result.search
        if result.status == "stopped" and not pruned:
            return dataclasses.replace(result, status="interrupted")
        return result

    def to_json(self) -> dict[str, Any]:
        record = {k: v for k, v in vars(self).items() if v is not None or k in _NULLABLE}
        if self.search and not self.search["best_trial"]:
            record = {key: record[key] for key in _OF_A_SEARCH if key in record}
        if self.status == "interrupted":
            record["status"] = "stopped"
            if not self.search:  # So that it is never read as pruned.
                record["ended_by"] = None
        return {"format": FORMAT, **record}

    def cut_short(self, error: BaseException) -> Self:
        if isinstance(error, KeyboardInterrupt):
            return dataclasses.replace(self, status="interrupted")
        return dataclasses.replace(self, status="failed", error=str(error))
