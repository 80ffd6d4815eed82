"""A search's settings, which are sent to each of its worker processes."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nlptrials.config.experiment import Experiment
from nlptrials.config.searcher import smaller_is_better


@dataclasses.dataclass(frozen=True)
class Job:
    experiment: Experiment
    out: Path
    metric: str
    sampler: str
    device: str
    slots: int | None
    digests: Mapping[str, str]  # Of the rows that the search began with.
    sound_values: Mapping[str, Any]  # A point of the space that passed every check.

    @property
    def max_trials(self) -> int:
        return self.experiment.searcher.trial_count(self.experiment.space)

    @property
    def sign(self) -> int:
        """Multiplies the metric, so that smaller is better."""
        return 1 if smaller_is_better(self.metric) else -1
