"""Cross-validation. A trial's folds, and then the winner's final model, are parts in the ledger.

Each fold keeps its logits at every validation. One step is chosen for all of them, on their
pooled rows, and the final model trains up to that step.
"""

import contextlib
import statistics
import time
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from nlptrials.console import muted
from nlptrials.data.examples import FINAL, Schema
from nlptrials.engines import local
from nlptrials.errors import RunFailed, UserError
from nlptrials.models.devices import choose_device
from nlptrials.search.job import Job
from nlptrials.search.ledger import Trial
from nlptrials.search.standings import winner
from nlptrials.tasks.base import Array
from nlptrials.tasks.outputs import in_row_order
from nlptrials.training.folds import Part, load_fold_logits, save_fold_logits, saved_steps
from nlptrials.training.history import History
from nlptrials.training.plan import Plan, prepare
from nlptrials.training.predictions import write_predictions
from nlptrials.training.probe import Probe
from nlptrials.training.recorder import result_so_far
from nlptrials.training.result import Result
from nlptrials.training.run_folder import RunFolder
from nlptrials.training.saved import trial_folder


def folds_of(job: Job, trial: Trial) -> list[Trial]:
    numbers = range(1, (job.experiment.data.folds or 0) + 1)
    return [Trial(trial.number, {}, trial.values, fold=number) for number in numbers]


def add_final(job: Job, ledger: Sequence[Trial]) -> None:
    """Once every trial is scored, give the winner one more part."""
    if any(trial.status == "running" for trial in ledger):
        return
    best = winner(job.experiment, ledger)
    if best and best.parts and best.parts[-1].fold != FINAL:
        step = best.outcome["best_step"]
        best.parts.append(Trial(best.number, {}, best.values, fold=FINAL, stop_step=step))


def retry_failures(job: Job, ledger: Sequence[Trial]) -> None:
    """A search goes on without a failed trial. A single run, or a final model, is tried again."""
    for trial in ledger:
        for part in trial.parts:
            if part.status in ("failed", "stopped") and (part.fold == FINAL or not job.searching):
                part.status, part.error, part.restarts = "running", None, 0
                if part.fold != FINAL:
                    trial.status, trial.error = "running", None


def train_part(job: Job, trial: Trial) -> dict[str, str]:
    """Train a fold or the final model. Return the digests of all the rows."""
    assert trial.fold is not None
    experiment, folder = job.experiment.trial(trial.values), job.folder_of(trial)
    with muted():
        plan = prepare(experiment)
    if plan.schedule.steps == 0 and trial.fold != FINAL:
        _fit_probe(plan, trial.fold, folder, job.device)
    else:
        schema = _pooled_schema(job, trial) if trial.fold == FINAL else None
        part = Part(trial.fold, trial.stop_step, schema=schema)
        local.train(
            experiment,
            folder,
            device=job.device,
            slots=job.slots,
            part=part,
            extras=False,
            events=job.events_of(trial),
        )
    return plan.corpus.digests()


def pass_on_stop(job: Job, fold: Trial, waiting: Sequence[Trial]) -> None:
    """Where a callback has stopped one fold, the later steps of the others would be of no use."""
    result = RunFolder(job.folder_of(fold)).result()
    if result and result.ended_by == "callback":
        for part in waiting:
            if not job.folder_of(part).exists():  # One that has begun may be past that step.
                part.stop_step = result.steps


def _pooled_schema(job: Job, final: Trial) -> Schema:
    result = RunFolder(trial_folder(job.out, final.number)).result()
    assert result and result.schema
    return Schema(**result.schema)


def _fit_probe(plan: Plan, fold: int, folder: Path, device: str) -> None:
    """With no fine-tuning, the folds share one embedding of all the rows, and need no trial."""
    assert plan.corpus.folds
    started = time.monotonic()
    with muted() if fold > 1 else contextlib.nullcontext():  # Each fold would say the same.
        probe = Probe(plan, choose_device(device))
    logits = probe.held_out_logits(*plan.corpus.folds.split(fold))
    save_fold_logits(folder, 0, logits)
    RunFolder(folder).write_result(Result(train_seconds=time.monotonic() - started))


def pool(job: Job, trial: Trial) -> str | None:
    """Write the trial's result and predictions, at its folds' best step. Or return why not."""
    with muted():
        plan = prepare(job.experiment.trial(trial.values))
    if plan.corpus.digests() != job.digests:
        raise UserError("The data changed while the folds trained. Restore it, and run again.")
    folds, rows = plan.corpus.folds, plan.corpus.validation
    assert folds
    folders = [job.folder_of(part) for part in trial.parts]
    held_out = [folds.split(number)[1] for number in folds.numbers]
    steps = sorted(set.intersection(*map(saved_steps, folders)))
    if not steps:
        return "The trial class stopped the folds before any validation that they all share."

    def pooled(step: int) -> Array:
        return in_row_order(held_out, [load_fold_logits(folder, step) for folder in folders])

    def scores(logits: Array) -> dict[str, float]:
        task, logits = plan.task.held_out(plan.settings, logits, rows)
        return task.metrics(logits, rows.gold)

    curve = {step: scores(pooled(step)) for step in steps}
    best = min(steps, key=lambda step: job.sign * curve[step][job.metric])  # The earliest of a tie.
    task, logits = plan.task.held_out(plan.settings, pooled(best), rows)
    out, numbers = job.folder_of(trial), folds.of_rows[folds.of_rows > 0]
    write_predictions(out / "predictions.jsonl", rows, logits, task, folds=numbers)
    each = [
        sizes | {"metrics": task.metrics(logits[numbers == n], rows.gold[numbers == n])}
        for n, sizes in zip(folds.numbers, folds.sizes(), strict=True)
    ]
    result = replace(
        _training_of(plan, folders),
        steps=steps[-1],
        best_step=best,
        metrics=curve[best],
        history=[{"step": step, "metrics": metrics} for step, metrics in curve.items()],
        schema=asdict(task.schema),
        folds=each,
    )
    RunFolder(out).write_result(result)
    return None


def _training_of(plan: Plan, folders: Sequence[Path]) -> Result:
    """A result with the folds' total time, and the mean of their training losses."""
    results = [result for folder in folders if (result := RunFolder(folder).result())]
    points: list[dict[str, Any]] = [
        same_step[0] | {"loss": statistics.fmean(point["loss"] for point in same_step)}
        for same_step in zip(*(result.train_loss or () for result in results), strict=False)
    ]
    stopped = any(result.ended_by == "callback" for result in results)
    return replace(
        result_so_far(plan, History(ended_by="callback" if stopped else "length")),
        status="completed",
        train_seconds=sum(result.train_seconds for result in results),
        train_loss=points,
    )


def publish_final(job: Job, final: Trial, result: Result) -> Result:
    """Move the final model to the run's folder, and count its training. It can be repeated."""
    if final.error:
        raise RunFailed(f"The final model failed: {final.error}")
    folder = job.folder_of(final)
    trained = RunFolder(folder).result()
    assert trained
    for name in ("model", "tensorboard"):
        if (folder / name).exists():
            (folder / name).rename(job.out / name)
    return replace(
        result,
        train_seconds=result.train_seconds + trained.train_seconds,
        rows_per_second=trained.rows_per_second,
        compute=trained.compute,
    )
