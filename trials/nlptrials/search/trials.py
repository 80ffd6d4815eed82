"""One worker's loop: take a trial, train it, and record how it went."""

import contextlib
import dataclasses
import glob
import traceback
from pathlib import Path
from typing import cast

from nlptrials.analysis.intervals import Units, intervals
from nlptrials.config.experiment import FAMILY_KEYS
from nlptrials.console import muted, say
from nlptrials.engines import local
from nlptrials.engines.worker import Assignment
from nlptrials.errors import Interrupted, RunFailed, UserError
from nlptrials.files import remove
from nlptrials.recipe.plan import prepare
from nlptrials.runs import layout
from nlptrials.runs.folder import RunFolder
from nlptrials.runs.predictions import read_logits
from nlptrials.runs.result import Result, Status
from nlptrials.search import folds
from nlptrials.search.job import Job
from nlptrials.search.ledger import FINAL, Trial, editing, entry_of, holding, outcome_of, trainings
from nlptrials.search.queue import take, waiting
from nlptrials.search.record import write_standing
from nlptrials.search.referee import LedgerReferee
from nlptrials.search.standings import winner
from nlptrials.search.wording import describe, progress_line
from nlptrials.training.signals import catching_signals

# Only these can make one trial fail to load or to run on this machine, and not another.
START_KEYS = {*FAMILY_KEYS, "backend", "precision", "kernel", "embeddings"}


def work(job: Job, worker: int, quiet: bool = False) -> None:
    """Run trials until none is left to take. It raises only errors that every trial would have."""
    while trial := take(job, worker):
        values = describe(trial.values) + (" (the recipe)" if job.is_recipe(trial) else "")
        say(": ".join(filter(None, [job.name_of(trial), values])))
        if (error := _train(job, trial, quiet)) and Assignment.log:
            error += f" The worker's log: {Assignment.log}"
        # Once the last trial is recorded, every worker is told to stop.
        with catching_signals() as caught:
            has_ended = _record(job, trial, error)
        if caught:
            raise Interrupted(caught[0])
        standing = tidy(job)
        if standing.trials and trial.fold != FINAL and has_ended:
            say(progress_line(standing))


def _record(job: Job, trial: Trial, error: str | None) -> bool:
    """Put how it went in the ledger, and tell the callbacks. Return whether a whole trial ended."""
    with editing(job.out) as ledger:
        entry, whole = entry_of(ledger, trial), ledger[trial.number - 1]
        result = RunFolder(job.folder_of(entry)).result()
        if error is None and result and result.status == "running":
            entry.worker = None
            say(f"{job.name_of(entry)} is paused at step {result.steps:,}, as the time is up.")
            return False
        finish(job, ledger, entry, error)
        last_fold = job.searching and trial.fold and whole.status != "running"
        ended = [entry, whole] if last_fold else [entry]
        results = [_result_of(job, each) for each in ended]  # Before another worker tidies.
    for each, result in zip(ended, results, strict=True):
        if events := job.events_of(each):
            events.trial_end(result)
    return whole.status != "running"


def _result_of(job: Job, trial: Trial) -> Result:
    result = RunFolder(job.folder_of(trial)).result() or Result()
    return dataclasses.replace(result, status=cast(Status, trial.status), error=trial.error)


def _train(job: Job, trial: Trial, quiet: bool) -> str | None:
    """Return why the trial failed, if it did."""
    try:
        with muted() if quiet else contextlib.nullcontext():
            train = _train_whole if trial.fold is None else folds.train_part
            digests = train(job, trial)
    except OSError:
        raise  # A full disk is not the trial's fault. It is resumed with the search.
    except UserError as error:
        if _fails_every_trial(job, trial):
            raise
        return str(error)
    except RunFailed as error:
        return str(error)
    except Exception as error:
        say(traceback.format_exc())
        return f"{type(error).__name__}: {error}"
    if digests != job.digests:
        remove(job.folder_of(trial))
        raise UserError(
            f"The data changed before trial {trial.number}, whose score would not be comparable. "
            "Restore the data and repeat the command, or choose another folder with --out."
        )
    return None


def _train_whole(job: Job, trial: Trial) -> dict[str, str] | None:
    """Return the digests of the rows that it used."""
    plan, folder = job.plan_of(trial), job.folder_of(trial)
    plan.say_remarks()
    result = local.train(
        plan,
        folder,
        device=job.device,
        slots=job.slots,
        referee=LedgerReferee(job, trial),
        extras=False,
        events=job.events_of(trial),
    )
    return result.digests if result else None


def _fails_every_trial(job: Job, trial: Trial) -> bool:
    """Whether the error has a cause other than the values drawn for this trial."""
    try:
        job.plan_of(trial)
    except UserError:
        try:
            prepare(job.experiment.trial(job.sound_values))
        except UserError:
            return True  # What passed when the search began no longer does: the data is gone.
        return False
    return not START_KEYS & job.experiment.space.keys()


def finish(job: Job, ledger: list[Trial], trial: Trial, error: str | None) -> None:
    """Record how a trial or a part went. A trial's last fold finishes the trial too."""
    if trial.fold is None:
        return _score(job, trial, error)
    trial.worker, trial.status, trial.error = None, "failed" if error else "completed", error
    if error:
        say(f"{job.name_of(trial)} failed.")
    if trial.fold == FINAL:
        return
    whole = ledger[trial.number - 1]
    errors = [f"In fold {part.fold}: {part.error}" for part in whole.parts if part.error]
    for part in waiting([whole]) if errors else ():
        part.status = "stopped"
    folds.pass_on_stop(job, trial, waiting([whole]))
    if all(part.status != "running" for part in whole.parts):
        _score(job, whole, errors[0] if errors else folds.pool(job, whole))
        if job.tests_recipe and job.is_recipe(whole) and whole.score is not None:
            folds.add_final(whole)


def _score(job: Job, trial: Trial, error: str | None) -> None:
    result = RunFolder(job.folder_of(trial)).result()
    trial.outcome = outcome_of(result)
    trial.worker, name = None, job.name_of(trial)
    if result and error is None:
        value = result.metrics[job.metric]
        trial.status, trial.score = result.status, job.sign * value
        score = f"{'out-of-fold ' if result.folds else ''}{job.metric} {value:.4f}"
        step = f" at step {result.steps:,}" if result.steps else ""
        if job.long_shot and trial.values["pairs"] == job.long_shot:
            trial.outcome["handicap"] = handicap = _handicap(job, trial)
            trial.score += handicap
            score += f". To be kept, it needs a lead of {handicap:.4f}"
        say(f"{name} {trial.status}{step}: best {score}")
    else:
        trial.status, trial.error = "failed", error
        say(f"{name} failed: {error}")


def _handicap(job: Job, trial: Trial) -> float:
    """Half the interval of a trial's score. A long shot would otherwise often win by luck."""
    plan = job.plan_of(trial)
    rows, logits = plan.corpus.validation, read_logits(job.folder_of(trial), plan.task)
    ends = intervals(plan.task, logits, rows.gold, Units.of(rows)).get(plan.metric)
    return (ends[1] - ends[0]) / 2 if ends else 0.0


def tidy(job: Job) -> Result:
    """Delete the weights that can no longer matter. Bring result.json and the report up to date."""
    with holding(job.out) as ledger:
        finished = {trial.number for trial in ledger if trial.status != "running"}
        beaten = finished - job.keeping_models(ledger)
        _remove_from_trials(job.out, layout.CHECKPOINTS, finished)
        best = winner(job.experiment, ledger)
        if best is None or job.model_of(best).exists():  # Or the time may be up before it has one.
            _remove_from_trials(job.out, layout.MODEL, beaten)
        _remove_folds(job, ledger)
        return write_standing(job, ledger)


def _remove_folds(job: Job, ledger: list[Trial]) -> None:
    """A finished fold needs only its logits, and those only until they are pooled."""
    ended = {"completed", "failed"} if job.searching else {"completed"}  # A single run is retried.
    _remove_from_trials(job.out, layout.FOLDS, {t.number for t in ledger if t.status in ended})
    for part in trainings(t for t in ledger if t.parts):
        is_kept = ledger[part.number - 1].status not in ended or part.fold == FINAL
        if is_kept and part.status != "running":
            remove(job.folder_of(part) / layout.CHECKPOINTS)


def _remove_from_trials(out: Path, name: str, numbers: set[int]) -> None:
    # This follows every trial, so it visits only the few that still have the folder.
    folders = set(map(str, numbers))
    for found in map(Path, glob.glob(f"*/{name}", root_dir=out / layout.TRIALS)):
        if found.parent.name in folders:
            remove(out / layout.TRIALS / found)
