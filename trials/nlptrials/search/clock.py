"""When a search with a time limit stops its trials, and how long any search has left."""

import dataclasses
import statistics
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from nlptrials.data.examples import Corpus
from nlptrials.runs import layout
from nlptrials.search.ledger import Trial

TIME_IS_UP = Path(layout.TRIALS, "time-is-up")  # Whoever first finds so tells the others by it.
# To stop the workers and write the files: a share of the limit, within these bounds.
MARGIN_SHARE = 0.05
MARGIN_SECONDS = (15.0, 600.0)
MOST_MARGIN_SHARE = 0.25
MOST_ENDING_SHARE = 0.5  # For the scores and a final model. Or no command would get any further.
SPARE_SECONDS = 120.0
FINAL_MODEL_FOLDS = 1.5  # It takes a fold's steps, and also writes a model.


@dataclasses.dataclass(frozen=True)
class TimeLimit:
    seconds: float
    ends: float  # By `time.time()`, which a cluster's nodes share.
    train_rows: int = 1
    scored_rows: int = 0  # What is left at the end: one validation, and the test rows.

    def for_rows(self, corpus: Corpus) -> Self:
        scored = len(corpus.validation) + len(corpus.test or ())
        return dataclasses.replace(self, train_rows=max(len(corpus.train), 1), scored_rows=scored)

    def is_up(self, ledger: Sequence[Trial], folds: int, seconds_per_row: float = 0.0) -> bool:
        """Whether the time that is left is needed to end the search.

        Training on a row takes as long as scoring it three times: for the winner, its probe and
        the recipe.
        """
        whole = 0.0  # What cannot be paused: a final model, or a probe alone.
        for trial in ledger:
            if trial.score is None:
                continue
            steps, seconds = trial.outcome["steps"], trial.outcome["train_seconds"] / (folds or 1)
            rows = steps * trial.outcome["hyperparameters"]["global_batch_size"]
            seconds_per_row = max(seconds_per_row, seconds / max(rows, self.train_rows))
            if folds or not steps:
                whole = max(whole, seconds * FINAL_MODEL_FOLDS)
        least, most = MARGIN_SECONDS
        margin = min(
            max(MARGIN_SHARE * self.seconds, least), most, MOST_MARGIN_SHARE * self.seconds
        )
        ending = min(whole + seconds_per_row * self.scored_rows, MOST_ENDING_SHARE * self.seconds)
        return time.time() + margin + ending >= self.ends


def seconds_left(ledger: Sequence[Trial], undrawn: int, workers: int, folds: int) -> float | None:
    """If the trials to come take as long as those that have ended. None until one has."""
    scored = (trial for trial in ledger if trial.score is not None)
    seconds = [trial.outcome.get("train_seconds", 0.0) for trial in scored]
    if not seconds:
        return None
    each, running = statistics.fmean(seconds), sum(trial.status == "running" for trial in ledger)
    side_by_side = max(min(workers, (undrawn + running) * (folds or 1)), 1)
    final = each / folds if folds else 0.0
    return float(each * (undrawn + running / 2) / side_by_side + final)
