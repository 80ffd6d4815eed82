"""Determined's ASHA stopping rule, as an Optuna pruner."""

import dataclasses
import math
from collections.abc import Mapping
from pathlib import Path

import optuna
from optuna.trial import FrozenTrial, TrialState, create_trial

from nlptrials.config.searcher import Searcher
from nlptrials.search.draws import new_study
from nlptrials.search.ledger import Ledger, Trial, editing


class RungPruner(optuna.pruners.BasePruner):
    """Stops a trial outside the best 1/divisor of those that have reached its rung.

    A study is one bracket, and a step is a rung's index. Optuna's own SuccessiveHalvingPruner
    counts rungs up from the first, and Determined down from the last, so the two disagree.
    """

    def __init__(self, divisor: float) -> None:
        self.divisor = divisor

    def prune(self, study: optuna.Study, trial: FrozenTrial) -> bool:
        rung = trial.last_step
        assert rung is not None, "the trial has reached no rung"
        reports = (peer.intermediate_values for peer in study.get_trials(deepcopy=False))
        seen = [scores[rung] for scores in reports if rung in scores]
        better = sum(score < trial.intermediate_values[rung] for score in seen)
        return better >= max(int(len(seen) / self.divisor), 1)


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
            trial = ledger.trial(self.number)
            assert trial.bracket is not None
            rungs = self.searcher.brackets()[trial.bracket].rungs[:-1]
            # A resumed trial validates some steps again. Each rung is judged only the first time.
            for rung in rungs[len(trial.rung_scores) :]:
                if time < rung or trial.stop_step is not None:
                    break
                trial.rung_scores.append(score)
                if self._prunes(ledger, trial):
                    trial.stop_step = step
        return trial.stop_step is None or step < trial.stop_step

    def _prunes(self, ledger: Ledger, trial: Trial) -> bool:
        peers = [_reports(peer) for peer in ledger.trials if peer.bracket == trial.bracket]
        return RungPruner(self.searcher.divisor).prune(new_study(peers), _reports(trial))


def _reports(trial: Trial) -> FrozenTrial:
    # Determined ranks a failed trial last at the rung that it was heading for.
    scores = [*trial.rung_scores, *([math.inf] if trial.status == "failed" else [])]
    return create_trial(state=TrialState.RUNNING, intermediate_values=dict(enumerate(scores)))
