"""Cross-validation. A trial's folds, and then the winner's final model, are parts in the ledger.

Each fold keeps its logits at every validation. One step is chosen for all of them, on their
pooled rows, and the final model trains up to that step.
"""

import functools
import statistics
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from nlptrials.data.decision import Decision
from nlptrials.data.examples import Schema
from nlptrials.engines import local
from nlptrials.errors import RunFailed, UserError
from nlptrials.files import remove
from nlptrials.models.devices import choose_device
from nlptrials.probe.model import Probe
from nlptrials.recipe.plan import Plan
from nlptrials.runs import layout
from nlptrials.runs.folder import RunFolder
from nlptrials.runs.predictions import load_step_logits, saved_steps, write_predictions
from nlptrials.runs.result import Result
from nlptrials.search.job import Job
from nlptrials.search.ledger import FINAL, Trial
from nlptrials.search.referee import LedgerReferee
from nlptrials.tasks.held_out import HeldOut
from nlptrials.training.history import History
from nlptrials.training.summary import summarise, with_fold_scores


def folds_of(job: Job, trial: Trial) -> list[Trial]:
    numbers = range(1, job.folds + 1)
    return [Trial(trial.number, {}, trial.values, fold=number) for number in numbers]


def add_final(trial: Trial) -> None:
    """Give a scored trial one more part, unless it has it."""
    if trial.parts[-1].fold != FINAL:
        step = trial.outcome["best_step"]
        trial.parts.append(Trial(trial.number, {}, trial.values, fold=FINAL, stop_step=step))


def drop_final(job: Job, ledger: Sequence[Trial]) -> None:
    """With trials still to come, another may win."""
    for trial in ledger:
        if trial.parts and trial.parts[-1].fold == FINAL and not job.is_recipe(trial):
            remove(job.folder_of(trial.parts.pop()))


def retry_failures(job: Job, ledger: Sequence[Trial]) -> None:
    """A search goes on without a failed trial. A single run, or a final model, is tried again."""
    for trial in ledger:
        for part in trial.parts:
            if part.status in ("failed", "stopped") and (part.fold == FINAL or not job.searching):
                part.status, part.error, part.restarts = "running", None, 0
                if part.fold != FINAL:
                    trial.status, trial.error = "running", None


def fold_plan(
    whole: Plan, number: int, stop_step: int | None = None, max_rows: int | None = None
) -> Plan:
    """It follows the schedule of all the rows, so that a step means the same in each fold.

    `max_rows` limits both sides, for a test run.
    """
    corpus = whole.corpus
    assert corpus.folds
    train, scored = (corpus.train.take(rows[:max_rows]) for rows in corpus.folds.split(number))
    own_rows = replace(corpus, train=train, validation=scored, folds=None)
    plan = _following(whole, _without_patience(whole).on_rows(own_rows), stop_step)
    again = functools.partial(_again, fold_plan, whole.again, number, stop_step, max_rows)
    return replace(plan, picks_step=False, again=again)


def final_plan(whole: Plan, stop_step: int | None, decision: Decision) -> Plan:
    """It trains on all the rows, up to the folds' best step, and has their decision."""
    plan = _following(whole, _without_patience(whole), stop_step)
    again = functools.partial(_again, final_plan, whole.again, stop_step, decision)
    return replace(plan, task=plan.task.with_decision(decision), validation={}, again=again)


def _without_patience(plan: Plan) -> Plan:
    """Patience would stop each fold by its own rows."""
    return replace(plan, experiment=plan.experiment.with_settings({"patience": None}))


def _following(whole: Plan, part: Plan, stop_step: int | None) -> Plan:
    steps = whole.schedule.steps if stop_step is None else stop_step
    return replace(part, schedule=replace(whole.schedule, steps=steps))


def _again(part: Callable[..., Plan], whole: Callable[[], Plan], *arguments: Any) -> Plan:
    return part(whole(), *arguments)


def train_part(job: Job, trial: Trial) -> dict[str, str]:
    """Train a fold or the final model. Return the digests of all the rows."""
    assert trial.fold is not None
    whole = job.plan_of(trial)
    if trial.fold == FINAL:
        plan = final_plan(whole, trial.stop_step, _pooled_decision(job, trial))
    else:
        plan = fold_plan(whole, trial.fold, trial.stop_step)
        if whole.settings.probe and whole.task.labels_whole_texts:
            # All the rows are embedded in one call. An embedding's last bits depend on its batch,
            # and would otherwise depend on which fold came first.
            device = choose_device(job.device)
            Probe(whole.source, whole.task, whole.settings, whole.corpus, whole.cache, device)
    folder, events = job.folder_of(trial), job.events_of(trial)
    referee = None if trial.fold == FINAL else LedgerReferee(job, trial)
    local.train(
        plan,
        folder,
        device=job.device,
        slots=job.slots,
        referee=referee,
        extras=False,
        events=events,
    )
    return whole.corpus.digests()


def pass_on_stop(job: Job, fold: Trial, waiting: Sequence[Trial]) -> None:
    """Where a callback has stopped one fold, the later steps of the others would be of no use."""
    result = RunFolder(job.folder_of(fold)).result()
    if result and result.ended_by == "callback":
        for part in waiting:
            if not job.folder_of(part).exists():  # One that has begun may be past that step.
                part.stop_step = result.steps


def _pooled_decision(job: Job, final: Trial) -> Decision:
    result = RunFolder(job.out).trial(final.number).result()
    assert result and result.schema
    return Schema.from_json(result.schema).decision


def pool(job: Job, trial: Trial) -> str | None:
    """Write the trial's result and predictions, at its folds' best step. Or return why not."""
    plan = job.plan_of(trial)
    if plan.corpus.digests() != job.digests:
        raise UserError("The data changed while the folds trained. Restore it, and run again.")
    folds = plan.corpus.folds
    assert folds
    folders = [job.folder_of(part) for part in trial.parts]
    steps = sorted(set.intersection(*map(saved_steps, folders)))
    if not steps:
        return "The trial class stopped the folds before any validation that they all share."

    def pooled(step: int) -> HeldOut:
        logits = [load_step_logits(folder, step) for folder in folders]
        return HeldOut.of_folds(plan.corpus.train, folds, logits)

    curve = {step: pooled(step).scored(plan.task, plan.settings).metrics() for step in steps}
    best = min(steps, key=lambda step: job.sign * curve[step][job.metric])  # The earliest of a tie.
    held_out, folder = pooled(best), RunFolder(job.folder_of(trial))
    scored = held_out.scored(plan.task, plan.settings)
    write_predictions(folder.predictions, scored, plan.truncated(scored.rows), fold=held_out.fold)
    result = replace(
        _training_of(plan, folders),
        steps=steps[-1],
        best_step=best,
        metrics=curve[best],
        history=[{"step": step, "metrics": metrics} for step, metrics in curve.items()],
    )
    folder.write_result(with_fold_scores(result, scored, folds))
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
        summarise(plan, History(ended_by="callback" if stopped else "length")),
        status="completed",
        train_seconds=sum(result.train_seconds for result in results),
        train_loss=points,
    )


def publish_final(job: Job, final: Trial, result: Result) -> Result:
    """Move the final model's curves to the run's folder, and count its training."""
    if final.error:
        raise RunFailed(f"The final model failed: {final.error}")
    folder = job.folder_of(final)
    trained = RunFolder(folder).result()
    assert trained
    if (folder / layout.TENSORBOARD).exists():
        remove(job.out / layout.TENSORBOARD)
        (folder / layout.TENSORBOARD).rename(job.out / layout.TENSORBOARD)
    return replace(
        result,
        train_seconds=result.train_seconds + trained.train_seconds,
        rows_per_second=trained.rows_per_second,
        compute=trained.compute,
    )
