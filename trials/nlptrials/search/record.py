"""A search's result so far, for result.json and the report."""

import statistics
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from nlptrials.analysis.report import write_report
from nlptrials.runs.folder import RunFolder
from nlptrials.runs.result import Result
from nlptrials.search.clock import seconds_left
from nlptrials.search.job import Job
from nlptrials.search.ledger import Trial, outcome_of
from nlptrials.search.standings import seed_summary, winner

# A report takes longer with each trial. Where trials are quick, it does not follow every one.
SECONDS_BETWEEN_REPORTS = 2.0
MORE_FOR_EACH_TRIAL = 0.05


def result_so_far(job: Job, trials: Sequence[Trial], best: Trial | None = None) -> Result:
    """The leading trial's own result, with an entry for every trial."""
    experiment, best = job.experiment, best or winner(job.experiment, trials)
    entries = [_entry(job, trial) for trial in trials]
    leader = RunFolder(job.out).trial(best.number).result() if best else None
    name = experiment.document.get("name")
    result = replace(leader or Result(), name=name, status="running", metric=job.metric)
    if not job.searching:
        return result
    return replace(
        result,
        seeds=seed_summary(best, trials) if best else None,
        search={
            "name": experiment.searcher.name,
            "space": {n: r.model_dump(exclude_none=True) for n, r in experiment.space.items()},
            "max_trials": job.max_trials,
            "best_trial": best and best.number,
            "steps": sum(entry["steps"] for entry in entries),
            "train_seconds": sum(entry["train_seconds"] for entry in entries),
        },
        trials=entries,
    )


def _entry(job: Job, trial: Trial) -> dict[str, Any]:
    unstarted: dict[str, Any] = {"steps": 0, "best_step": None, "metrics": {}, "train_seconds": 0.0}
    outcome = trial.outcome
    if trial.status == "running":  # As of its last checkpoint.
        outcome = outcome_of(RunFolder(job.folder_of(trial)).result())
    entry = {"number": trial.number, "status": trial.status, **unstarted, **outcome}
    entry["hyperparameters"] = {**outcome.get("hyperparameters", {}), **trial.values}
    return entry | ({"error": trial.error} if trial.error else {})


def write_standing(job: Job, ledger: Sequence[Trial]) -> Result:
    folder, result = RunFolder(job.out), result_so_far(job, ledger)
    if result.search and job.has_trials_left(ledger):
        result.search["seconds_left"] = _seconds_left(job, ledger)
    folder.write_standing(result)
    if result.search and job.has_trials_left(ledger) and _report_is_due(folder, ledger):
        write_report(job.out)
    return result


def _seconds_left(job: Job, ledger: Sequence[Trial]) -> float | None:
    seconds = seconds_left(ledger, job.undrawn(ledger), job.workers, job.folds)
    if job.time_limit is None:
        return seconds
    return max(min(job.time_limit.ends - time.time(), seconds or job.time_limit.seconds), 0.0)


def _report_is_due(folder: RunFolder, ledger: Sequence[Trial]) -> bool:
    if not folder.report.exists():
        return True
    seconds = [trial.outcome.get("train_seconds", 0.0) for trial in ledger if trial.outcome]
    age = time.time() - folder.report.stat().st_mtime
    wait = SECONDS_BETWEEN_REPORTS + MORE_FOR_EACH_TRIAL * len(ledger)
    return max(age, statistics.fmean(seconds or [0.0])) >= wait
