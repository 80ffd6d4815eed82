"""Determined's ASHA stopping rule."""

import dataclasses
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from nlptrials.config.searcher import Searcher
from nlptrials.search.ledger import Trial, editing

FEWEST_TIED = 3


@dataclasses.dataclass(frozen=True)
class Pruner:
    """Says after each validation whether a trial goes on. It may run in another process."""

    out: Path
    number: int
    searcher: Searcher
    metric: str
    sign: int  # Multiplies the metric, so that smaller is better.

    def __call__(self, step: int, metrics: Mapping[str, float]) -> bool:
        assert self.searcher.time_metric
        time, score = metrics[self.searcher.time_metric], self.sign * metrics[self.metric]
        with editing(self.out) as ledger:
            trial = ledger[self.number - 1]
            assert trial.bracket is not None
            rungs = self.searcher.brackets()[trial.bracket].rungs[:-1]
            # A resumed trial validates some steps again. Only its first score at a rung counts.
            for rung in rungs[len(trial.rung_scores) :]:
                if time < rung or trial.stop_step is not None:
                    break
                trial.rung_scores.append(score)
                if self._prunes(ledger, trial):
                    trial.stop_step = step
        return trial.stop_step is None or step < trial.stop_step

    def _prunes(self, ledger: list[Trial], trial: Trial) -> bool:
        """Whether it is outside the best 1/divisor of its bracket at its latest rung."""
        rung = len(trial.rung_scores) - 1
        peers = [_scores(peer) for peer in ledger if peer.bracket == trial.bracket]
        seen = [scores[rung] for scores in peers if rung < len(scores)]
        better = sum(score < trial.rung_scores[rung] for score in seen)
        return better >= max(int(len(seen) / self.searcher.divisor), 1)


def _scores(trial: Trial) -> list[float]:
    # Determined ranks a failed trial last at the rung that it was heading for.
    return [*trial.rung_scores, math.inf] if trial.status == "failed" else trial.rung_scores


def tie_warnings(searcher: Searcher, ledger: Sequence[Trial]) -> list[str]:
    """A rung at which most trials have one score has not told the good ones from the rest."""
    for number, bracket in enumerate(searcher.brackets()):
        peers = [trial.rung_scores for trial in ledger if trial.bracket == number]
        for index, rung in enumerate(bracket.rungs[:-1]):
            seen = Counter(scores[index] for scores in peers if index < len(scores))
            tied = max(seen.values(), default=0)
            if tied >= FEWEST_TIED and tied > seen.total() / 2:
                return [
                    f"At the rung of {rung:,} {searcher.time_metric}, {tied} of {seen.total()} "
                    "trials tie, so ASHA may have stopped the best one. Move the first rung "
                    "later with a lower searcher.max_rungs, or set searcher.metric to loss."
                ]
    return []
