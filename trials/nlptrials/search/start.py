"""Runs or resumes a search or folds: checks it, locks its folder, and starts its workers."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from nlptrials.analysis.baselines import score_baselines
from nlptrials.analysis.outcome import say_new_warnings
from nlptrials.analysis.report import write_report
from nlptrials.analysis.report.shading import Shading
from nlptrials.config.experiment import Experiment
from nlptrials.config.section import suggest
from nlptrials.console import say, warn
from nlptrials.engines.remote import Cluster, RemoteEngine, connect
from nlptrials.engines.storage import holders, refuse_other_workers
from nlptrials.environment import world_size
from nlptrials.errors import UserError
from nlptrials.files import remove, remove_drafts_under
from nlptrials.recipe.plan import Plan
from nlptrials.runs import layout
from nlptrials.runs.folder import RunFolder
from nlptrials.runs.identity import Identity
from nlptrials.runs.result import Result
from nlptrials.search.clock import TIME_IS_UP, TimeLimit
from nlptrials.search.draws import SAMPLERS
from nlptrials.search.folds import drop_final, retry_failures
from nlptrials.search.job import Job
from nlptrials.search.ledger import editing, holding, read_ledger, trainings
from nlptrials.search.publish import publish_best, remove_spare_model, reopen
from nlptrials.search.record import result_so_far
from nlptrials.search.space import Checked
from nlptrials.search.spread import suits_one_thread, workers_that_pay
from nlptrials.search.trials import tidy
from nlptrials.search.workers import count_workers, run_here, run_on, share_devices
from nlptrials.training.callbacks import NO_MORE_TRIALS, Callback, Events


def search(
    checked: Checked,
    out: Path,
    *,
    device: str = "auto",
    slots: int | None = None,
    workers: int | None = None,
    sampler: str | None = None,
    cluster: Cluster | None = None,
    callbacks: Sequence[Callback] = (),
    time_limit: TimeLimit | None = None,
) -> Result:
    experiment, plan, identity = checked.experiment, checked.plan, checked.identity()
    _check_options(experiment, sampler)
    folder = RunFolder(out.resolve())
    job = Job(
        experiment=experiment,
        out=folder.path,
        metric=plan.metric,
        sampler=sampler or "random",
        device=cluster.own_device if cluster else device,
        slots=slots,
        digests=plan.corpus.digests(),
        sound_values=checked.values,
        folds=checked.trained_folds,
        long_shot=checked.long_shot,
        recipe_values=checked.recipe_values,
        time_limit=time_limit and time_limit.for_rows(plan.corpus),
        rows=checked.rows,
    )
    if workers is None:
        spreads = not (cluster or callbacks) and suits_one_thread(job, plan)
        job = dataclasses.replace(job, on_one_thread=spreads)
        workers = workers_that_pay(job, plan) if spreads else 1
    jobs = [job] * count_workers(job, workers) if cluster else share_devices(job, workers)
    with _claim(folder, identity):
        result = folder.result()
        if result and _is_finished(job, result):
            _say_finished(job, out)
        else:
            if result and result.status == "completed":
                reopen(job, result, read_ledger(job.out))
            plan.corpus.say_remarks()
            if job.folds:  # Otherwise each trial says its own.
                plan.say_remarks()
            events = Events.of(identity.experiment, folder.id, folder.path, plan.metric, callbacks)
            jobs = [dataclasses.replace(each, events=events, workers=len(jobs)) for each in jobs]
            job = dataclasses.replace(job, events=events, workers=len(jobs))
            with _connected(cluster, job, plan) as engine:
                running = engine.running() if engine else set()
                _grow(folder, identity, running)
                with events.whole_run(folder.result), _recording_failure(job):
                    _resume(job, running)
                    baselines = _baselines_ahead(job, plan, result)
                    if engine is None:
                        run_here(jobs)
                    elif not run_on(engine, job, len(jobs)):
                        return result_so_far(job, read_ledger(job.out))
                    tidy(job)
                    result = publish_best(job, read_ledger(job.out), baselines=baselines)
                    result = folder.write_result(result)
            say_new_warnings(plan, result)
        remove_spare_model(job, result)
        remove(job.out / TIME_IS_UP)
        remove_drafts_under(folder.trials)  # A worker may have been killed while the run went on.
        write_report(folder.path, Shading(plan, job.device) if job.has_time_to_spare else None)
        return result


def _is_finished(job: Job, result: Result) -> bool:
    if result.status != "completed" or not result.search:
        return result.status == "completed"
    return result.search["max_trials"] == job.max_trials and "ended_by" not in result.search


def _say_finished(job: Job, out: Path) -> None:
    say(f"The {job.noun} in {out} has finished already.")
    if not RunFolder(job.out).has_model:
        again = out / (layout.BEST_EXPERIMENT if job.searching else layout.EXPERIMENT)
        raise UserError(
            f"{out / layout.MODEL} is gone, and a finished {job.noun} keeps no checkpoint. "
            f"Restore it, or train it again: nlptrials run {again}"
        )


def _grow(folder: RunFolder, identity: Identity, running: set[int]) -> None:
    if not folder.has_grown(identity):
        return
    if running:
        raise UserError(
            f"Jobs are still at work on the smaller search in {folder.path}. Let them end, or "
            "cancel them, and repeat this command."
        )
    remove(folder.path / NO_MORE_TRIALS)
    folder.grow(identity)


def _baselines_ahead(job: Job, plan: Plan, earlier: Result | None) -> dict[str, Any] | None:
    """They can take minutes, which a time limit could not foresee. Most trials share them."""
    if job.time_limit is None or job.experiment.space.keys() & {"calibrate", "target_precision"}:
        return None
    if earlier and earlier.baselines:
        return {name: scores for name, scores in earlier.baselines.items() if name != "probe"}
    return score_baselines(plan.corpus, plan.task, plan.settings)


def _check_options(experiment: Experiment, sampler: str | None) -> None:
    searcher = experiment.searcher
    if world_size() > 1:
        what = "A search" if searcher.is_search else "A run with data.folds"
        raise UserError(f"{what} starts its own ranks. Run it without torchrun, with --slots.")
    if sampler and sampler not in SAMPLERS:
        raise UserError(f"--sampler {sampler} is not a sampler. {suggest(sampler, SAMPLERS)}")
    if sampler and searcher.name == "grid":
        raise UserError(
            "A grid search visits every point, and draws nothing. "
            "Leave out --sampler, or set searcher.name to random or adaptive_asha."
        )
    if searcher.name == "grid" and searcher.max_trials:
        warn("A grid search visits every point, so searcher.max_trials is ignored.")
    if experiment.data.fold_count and experiment.hyperparameters.patience:
        warn("Every fold trains to the end, so hyperparameters.patience is ignored.")


@contextlib.contextmanager
def _claim(folder: RunFolder, identity: Identity) -> Iterator[None]:
    with contextlib.ExitStack() as held:
        # A claim removes drafts, and a cluster's workers write theirs under the ledger's lock.
        with holding(folder.path) if holders(folder.path) else contextlib.nullcontext():
            held.enter_context(folder.claim(identity))
        yield


def _connected(
    cluster: Cluster | None, job: Job, plan: Plan
) -> contextlib.AbstractContextManager[RemoteEngine | None]:
    if cluster:
        return connect(cluster, job.out, plan)
    refuse_other_workers(job.out)
    return contextlib.nullcontext()


def _resume(job: Job, running: set[int]) -> None:
    """`running` are the workers that an earlier command has left on a cluster."""
    if not running:
        remove_drafts_under(job.out / layout.TRIALS)
    remove(job.out / TIME_IS_UP)
    with editing(job.out) as ledger:
        if job.has_trials_left(ledger) and not running:
            drop_final(job, ledger)
        retry_failures(job, ledger)
        for trial in trainings(ledger):
            trial.worker = trial.worker if trial.worker in running else None
    if ledger and not job.searching:
        done = sum(part.status == "completed" for part in ledger[0].parts if part.fold)
        say(f"Resuming the run, with {done} of {job.folds} folds done.")
    elif ledger:
        done = sum(trial.status != "running" for trial in ledger)
        say(f"Resuming the search, with {done} of {job.max_trials} trials done.")
    tidy(job)


@contextlib.contextmanager
def _recording_failure(job: Job) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        with contextlib.suppress(OSError):  # The disk may be full.
            trials = read_ledger(job.out)
            if isinstance(error, KeyboardInterrupt):
                say(f"The {job.noun} is stopped. The same command resumes it.")
            result = RunFolder(job.out).write_result(result_so_far(job, trials).cut_short(error))
            write_report(job.out)
            scored = any(trial.score is not None for trial in trials)
            kept = (f"*/{layout.CHECKPOINTS}/*", f"*/{layout.FOLDS}/*/{layout.STEP_LOGITS}/*")
            saved = scored or any(any(RunFolder(job.out).trials.glob(pattern)) for pattern in kept)
            if result.status == "failed" and not saved:
                remove(job.out / layout.TRIALS)  # The folder is free for a corrected config.
        raise
