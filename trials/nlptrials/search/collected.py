"""What a Determined master recorded of a trial, as our own result and ledger entry."""

from nlptrials.config.searcher import Searcher
from nlptrials.engines.experiments import ClusterTrial, Report
from nlptrials.runs.result import Result, Status
from nlptrials.search.job import Job
from nlptrials.search.ledger import OUTCOME, Trial

TIMES = ("batches", "epochs")  # The harness adds them to each report.


def result_of(job: Job, trial: ClusterTrial) -> Result:
    def scores(report: Report) -> dict[str, float]:
        return {name: value for name, value in report.metrics.items() if name not in TIMES}

    def rank(report: Report) -> tuple[float, bool]:
        # A tie keeps the earlier step, unless the master has kept only the later one's checkpoint.
        return job.sign * report.metrics[job.metric], report.step not in trial.checkpoints

    # Only a probe is a model at step 0. Any other is validated there only on request, and never
    # saved there.
    on_request = job.experiment.harness.perform_initial_validation
    first = 1 if on_request and 0 not in trial.checkpoints else 0
    scored = (e for e in trial.validations if e.step >= first and job.metric in e.metrics)
    best, status = min(scored, key=rank, default=None), _status(job.experiment.searcher, trial)
    return Result(
        name=job.experiment.document.get("name"),
        status=status,
        ended_by="searcher" if status == "stopped" else None,
        steps=max((each.step for each in (*trial.training, *trial.validations)), default=0),
        best_step=best.step if best else None,
        metric=job.metric,
        metrics=scores(best) if best else {},
        history=[{"step": each.step, "metrics": scores(each)} for each in trial.validations],
        hyperparameters=trial.settings,
        train_seconds=trial.seconds,
        train_loss=[
            {"step": each.step, "loss": loss, "learning_rate": each.metrics.get("learning_rate", 0)}
            for each in trial.training
            if (loss := each.metrics.get("loss")) is not None
        ],
        error=trial.error,
    )


def _status(searcher: Searcher, trial: ClusterTrial) -> Status:
    if trial.error:
        return "failed"
    if not trial.state.endswith("COMPLETED"):
        return "running"
    if not searcher.brackets():
        return "completed"
    # A pruned trial is COMPLETED too.
    reached = (each.metrics.get(str(searcher.time_metric), 0) for each in trial.validations)
    return "completed" if max(reached, default=0) >= (searcher.max_time or 0) else "stopped"


def ledger_entry(job: Job, number: int, trial: ClusterTrial, result: Result) -> Trial:
    searcher, outcome = job.experiment.searcher, {key: getattr(result, key) for key in OUTCOME}
    at_time = {
        each.metrics.get(str(searcher.time_metric)): job.sign * each.metrics[job.metric]
        for each in reversed(trial.validations)
        if job.metric in each.metrics
    }
    return Trial(
        number=number,
        positions={},
        values={name: trial.settings[name] for name in job.experiment.space},
        bracket=0 if searcher.brackets() else None,  # The master does not say. This has every rung.
        status=result.status,
        rung_scores=[at_time[rung] for rung in searcher.rungs()[:-1] if rung in at_time],
        score=job.sign * result.metrics[job.metric]
        if result.metrics and not result.error
        else None,
        outcome=outcome | {"determined_id": trial.id},
        error=result.error,
    )
