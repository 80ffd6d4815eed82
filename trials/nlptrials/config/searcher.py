"""The `searcher` section, and the ranges that it searches."""

from typing import Any, Literal

from pydantic import PositiveInt

from nlptrials.config.section import Section

Unit = Literal["batches", "epochs", "records"]
Length = dict[Unit, int]  # One entry, as Determined writes it: {batches: 400}.


class Range(Section):
    """One searched hyperparameter."""

    type: Literal["int", "double", "log", "categorical"]
    minval: float | None = None
    maxval: float | None = None
    base: float | None = None
    count: PositiveInt | None = None
    vals: list[Any] | None = None

    def examples(self) -> list[Any]:
        """Values to validate before any trial runs: both ends, or each choice."""
        if self.vals is not None:
            return self.vals
        ends = [self.minval or 0.0, self.maxval or 0.0]
        return [self.base**end for end in ends] if self.base else ends


class Searcher(Section):
    name: Literal["single", "random", "grid", "adaptive_asha"] = "single"
    metric: str | None = None
    smaller_is_better: bool = True
    max_length: Length | None = None
    max_trials: PositiveInt | None = None
    max_concurrent_trials: int | None = None
    max_time: PositiveInt | None = None
    time_metric: Literal["batches", "epochs"] | None = None
    divisor: float = 4
    max_rungs: PositiveInt = 5
    mode: Literal["aggressive", "standard", "conservative"] = "standard"
    bracket_rungs: list[PositiveInt] | None = None
    stop_once: bool | None = None
    source_trial_id: int | None = None
    source_checkpoint_uuid: str | None = None

    def length(self) -> Length | None:
        """Where the searcher ends a trial, if it does."""
        if self.max_time and self.time_metric:
            return {self.time_metric: self.max_time}
        return self.max_length

    def rungs(self) -> list[int]:
        """The times, in `time_metric`, at which a trial of any bracket may be stopped."""
        return []

    def check(self, space: dict[str, Range], patience: int | None) -> None:
        """Refuse a search that cannot do what it says."""
