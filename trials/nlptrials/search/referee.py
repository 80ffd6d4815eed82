"""Answers a trial's questions from the ledger. It may run in another process."""

import dataclasses
from collections.abc import Mapping

from nlptrials.search.asha import Pruner
from nlptrials.search.job import Job
from nlptrials.search.ledger import Trial, read_ledger


@dataclasses.dataclass(frozen=True)
class LedgerReferee:
    job: Job
    trial: Trial

    def goes_on(self, step: int, metrics: Mapping[str, float]) -> bool:
        if self.trial.bracket is None:
            return True
        job = self.job
        pruner = Pruner(job.out, self.trial.number, job.experiment.searcher, job.metric, job.sign)
        return pruner(step, metrics)

    def can_win(self, metrics: Mapping[str, float]) -> bool:
        """Its rivals only gain, so a score that would lose now will never win."""
        ledger = read_ledger(self.job.out)
        own = ledger[self.trial.number - 1]
        own.status, own.score = "completed", self.job.sign * metrics[self.job.metric]
        return own.number in self.job.keeping_models(ledger)

    def is_time_up(self, seconds_per_row: float = 0.0) -> bool:
        ledger = read_ledger(self.job.out) if self.job.time_limit else []
        return self.job.is_time_up(ledger, seconds_per_row)
