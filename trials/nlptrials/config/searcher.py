"""The `searcher` section: how many trials, and where ASHA may stop them."""

import dataclasses
import math
from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt

from nlptrials.config.ranges import Range
from nlptrials.config.section import LARGEST, Section
from nlptrials.errors import UserError

Unit = Literal["batches", "epochs", "records"]
# One entry, as Determined writes it: {batches: 400}.
Length = dict[Unit, Annotated[int, Field(ge=0, le=LARGEST)]]
Rungs = Annotated[int, Field(ge=1, le=64)]

MAX_TRIALS = 100_000
METRIC_ALIASES = {"acc": "accuracy"}  # From bert_glue_pytorch.


def smaller_is_better(metric: str) -> bool:
    return metric.startswith(("loss", "perplexity", "error"))


def gain(metric: str, score: float, other: float) -> float:
    """How much better `score` is than `other`. It is negative if it is worse."""
    return other - score if smaller_is_better(metric) else score - other


def beats(metric: str, score: float, other: float) -> bool:
    return gain(metric, score, other) > 0


@dataclasses.dataclass(frozen=True)
class Bracket:
    """A share of an ASHA search's trials, which are ranked only against each other."""

    trials: int
    rungs: tuple[int, ...]  # In `time_metric`. The last is `max_time`, where every trial ends.


class Searcher(Section):
    name: Literal["single", "random", "grid", "adaptive_asha"] = "single"
    metric: str | None = None
    smaller_is_better: bool = True
    max_length: Length | None = None
    max_trials: PositiveInt | None = None
    max_concurrent_trials: NonNegativeInt | None = None
    max_time: PositiveInt | None = None
    time_metric: Literal["batches", "epochs"] | None = None
    divisor: Annotated[float, Field(gt=1, le=1000)] = 4
    max_rungs: Rungs = 5
    mode: Literal["aggressive", "standard", "conservative"] = "standard"
    bracket_rungs: list[Rungs] | None = None
    stop_once: bool | None = None
    source_trial_id: int | None = None
    source_checkpoint_uuid: str | None = None

    @property
    def is_search(self) -> bool:
        return self.name != "single"

    @property
    def metric_name(self) -> str:
        """Our name for the metric. A master looks it up as the config spells it."""
        return METRIC_ALIASES.get(str(self.metric), str(self.metric))

    def length(self) -> Length | None:
        """Where the searcher ends a trial, if it does."""
        if self.max_time and self.time_metric:
            return {self.time_metric: self.max_time}
        return self.max_length

    def with_metric(self, metric: str) -> Self:
        """Fill in the metric, if the user named none."""
        chosen = {"metric": metric, "smaller_is_better": smaller_is_better(metric)}
        return self if self.metric else self.model_copy(update=chosen)

    def trial_count(self, space: dict[str, Range]) -> int:
        if self.name == "grid":
            return math.prod(len(searched.grid()) for searched in space.values())
        return self.max_trials or 1

    def brackets(self) -> list[Bracket]:
        """Determined's brackets, the one that stops soonest first. Empty unless this is ASHA."""
        if self.name != "adaptive_asha" or not (self.max_time and self.max_trials):
            return []
        d, limit = self.divisor, min(self.max_time, self.max_trials)
        most = sum(d**power <= limit for power in range(self.max_rungs))
        fewest = {"aggressive": most, "standard": (most - 1) // 2 + 1, "conservative": 1}[self.mode]
        sizes = sorted(self.bracket_rungs or range(fewest, most + 1), reverse=True)
        weights = [d ** (size - 1) / size for size in sizes]
        trials = [max(int(weight / sum(weights) * self.max_trials), 1) for weight in weights]
        trials[0] += max(self.max_trials - sum(trials), 0)
        return [
            Bracket(count, tuple(max(int(self.max_time / d**i), 1) for i in reversed(range(size))))
            for count, size in zip(trials, sizes, strict=True)
        ]

    def bracket_sizes(self) -> list[int]:
        """How many rungs each has, as `bracket_rungs` would say it."""
        return [len(bracket.rungs) for bracket in self.brackets()]

    def rungs(self) -> list[int]:
        """The times, in `time_metric`, at which a trial of any bracket may be stopped."""
        return sorted({time for bracket in self.brackets() for time in bracket.rungs})

    def check_direction(self) -> None:
        wanted = smaller_is_better(str(self.metric))
        if self.smaller_is_better != wanted:
            raise UserError(
                f"searcher.metric is {self.metric}, where {'lower' if wanted else 'higher'} is "
                f"better, but searcher.smaller_is_better is "
                f"{'false' if wanted else 'true, its default'}: the worst model would be kept. "
                f"Set searcher.smaller_is_better: {str(wanted).lower()}."
            )

    def check_trial(self, stops_early: bool) -> None:
        """Refuse what even one trial on a cluster, which sees no ranges, can tell is wrong."""
        if stops_early and self.name == "adaptive_asha":
            raise UserError(
                "hyperparameters.patience would end the search short of max_trials: Determined "
                "does not replace a trial that stops by itself. Remove it; ASHA stops poor trials."
            )
        if self.source_trial_id is not None or self.source_checkpoint_uuid is not None:
            raise UserError(
                "searcher.source_trial_id and source_checkpoint_uuid would resume another trial's "
                "run. To start from its weights, download its checkpoint and name that folder in "
                "hyperparameters.model_name_or_path."
            )

    def check(self, space: dict[str, Range]) -> None:
        """Refuse a search that cannot do what it says."""
        if self.name == "single":
            if space:
                raise UserError(
                    f"hyperparameters.{next(iter(space))} is a range, but searcher.name is single. "
                    "Give it one value, or set searcher.name to grid, random or adaptive_asha."
                )
            return
        if not space:
            raise UserError(
                f"searcher.name is {self.name}, but no hyperparameter is a range, so every trial "
                "would be the same. Write one like seed: {type: categorical, vals: [0, 1, 2]}, "
                "or set searcher.name to single."
            )
        if self.name == "grid":
            _check_counts(space)
        elif self.max_trials is None:
            raise UserError(f"searcher.max_trials is missing. A {self.name} search needs it.")
        if self.trial_count(space) > MAX_TRIALS:
            raise UserError(
                f"searcher: {self.trial_count(space):,} trials are more than {MAX_TRIALS:,}. "
                "Lower max_trials, or each range's count."
            )
        if self.name == "adaptive_asha":
            self._check_asha()

    def _check_asha(self) -> None:
        if not (self.max_time and self.time_metric):
            raise UserError(
                "searcher: adaptive_asha needs the length of a full trial. "
                "Set time_metric: batches, and max_time to its number of steps."
            )
        if not any(b.trials > 1 and b.rungs[0] < self.max_time for b in self.brackets()):
            raise UserError(f"searcher: this search could never stop a trial. {self._remedy()}")

    def _remedy(self) -> str:
        assert self.max_time and self.max_trials
        if self.max_time < self.divisor:
            return (
                f"max_time ({self.max_time} {self.time_metric}) is less than the divisor "
                f"({self.divisor:g}), so the only rung is a trial's end. "
                "Set time_metric: batches, and max_time to a full trial's steps."
            )
        if self.max_trials < self.divisor:
            return (
                f"max_trials ({self.max_trials}) is less than the divisor ({self.divisor:g}). "
                "Raise max_trials, or set searcher.name to random."
            )
        return (
            "No bracket has both two rungs and two trials. "
            "Raise max_rungs, bracket_rungs or max_trials, or set mode: aggressive."
        )


def _check_counts(space: dict[str, Range]) -> None:
    for name, searched in space.items():
        if searched.vals is None and searched.count is None:
            raise UserError(
                f"hyperparameters.{name} has no count, and a grid search needs one. "
                "Add count: N, the number of evenly spaced values to try."
            )
