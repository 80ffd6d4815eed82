"""Runs or resumes a search or folds: checks it, locks its folder, and starts its workers."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path

from nlptrials.analysis.outcome import say_new_warnings
from nlptrials.analysis.report import write_report
from nlptrials.config.document import dump_document
from nlptrials.config.experiment import FAMILY_KEYS, Experiment
from nlptrials.config.section import suggest
from nlptrials.console import say, warn
from nlptrials.engines.remote import Cluster, RemoteEngine, connect
from nlptrials.engines.storage import holders, refuse_other_workers
from nlptrials.errors import UserError
from nlptrials.files import remove, write_text
from nlptrials.search.draws import SAMPLERS
from nlptrials.search.folds import retry_failures
from nlptrials.search.job import Job
from nlptrials.search.ledger import editing, holding, read_ledger, trainings
from nlptrials.search.record import publish_best, result_so_far
from nlptrials.search.space import sound_trials
from nlptrials.search.trials import tidy
from nlptrials.search.workers import count_workers, run_here, run_on, share_devices
from nlptrials.training.callbacks import Callback, Events
from nlptrials.training.determined.ranks import world_size
from nlptrials.training.plan import Plan
from nlptrials.training.result import Result
from nlptrials.training.run_folder import RunFolder


def search(
    experiment: Experiment,
    out: Path,
    *,
    device: str = "auto",
    slots: int | None = None,
    workers: int = 1,
    sampler: str | None = None,
    cluster: Cluster | None = None,
    callbacks: Sequence[Callback] = (),
) -> Result:
    _check_options(experiment, sampler)
    values, plan = next(sound_trials(experiment, []))
    folder, digests = RunFolder(out.resolve()), plan.corpus.digests()
    device = cluster.own_device if cluster else device
    job = Job(
        experiment, folder.path, plan.metric, sampler or "random", device, slots, digests, values
    )
    jobs = [job] * count_workers(job, workers) if cluster else share_devices(job, workers)
    with _claim(folder, experiment, plan) as filled:
        if (result := folder.result()) and result.status == "completed":
            say(f"The {job.noun} in {out} has finished already.")
            if not any((out / "model").glob("*")):
                again = out / ("best.yaml" if job.searching else "experiment.yaml")
                raise UserError(
                    f"{out / 'model'} is gone, and a finished {job.noun} keeps no checkpoint. "
                    f"Restore it, or train it again: nlptrials run {again}"
                )
        else:
            plan.corpus.say_remarks()
            events = Events.of(filled, folder.id, folder.path, plan.metric, callbacks)
            jobs = [dataclasses.replace(each, events=events) for each in jobs]
            job = dataclasses.replace(job, events=events)
            with (
                _connected(cluster, job, plan) as engine,
                events.whole_run(folder.result),
                _recording_failure(job),
            ):
                _resume(job, engine.running() if engine else set())
                if engine is None:
                    run_here(jobs)
                elif not run_on(engine, job, len(jobs)):
                    return result_so_far(job, read_ledger(job.out))
                tidy(job)
                result = folder.write_result(publish_best(job, read_ledger(job.out)))
            say_new_warnings(plan, result)
        remove(job.out / "trials" / "final")
        write_report(folder.path)
        return result


def _check_options(experiment: Experiment, sampler: str | None) -> None:
    searcher = experiment.searcher
    if world_size() > 1:
        what = "A run with data.folds" if searcher.name == "single" else "A search"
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
    if experiment.data.folds and experiment.hyperparameters.patience:
        warn("Every fold trains to the end, so hyperparameters.patience is ignored.")


@contextlib.contextmanager
def _claim(folder: RunFolder, experiment: Experiment, plan: Plan) -> Iterator[Experiment]:
    # Defaults depend on the model. When that is searched, each trial fills in its own.
    one_family = not FAMILY_KEYS & experiment.space.keys()
    filled = dataclasses.replace(
        experiment,
        hyperparameters=plan.settings if one_family else experiment.hyperparameters,
        searcher=plan.experiment.searcher,
    )
    digests = plan.digests()
    if "teacher" in experiment.space:
        digests.pop("teacher", None)
    with contextlib.ExitStack() as held:
        # A claim removes drafts, and a cluster's workers write theirs under the ledger's lock.
        with holding(folder.path) if holders(folder.path) else contextlib.nullcontext():
            held.enter_context(folder.claim(filled, digests))
        if not one_family:
            given = {"hyperparameters": experiment.document["hyperparameters"]}
            write_text(folder.path / "experiment.yaml", dump_document(filled.filled() | given))
        yield filled


def _connected(
    cluster: Cluster | None, job: Job, plan: Plan
) -> contextlib.AbstractContextManager[RemoteEngine | None]:
    if cluster:
        return connect(cluster, job.out, plan)
    refuse_other_workers(job.out)
    return contextlib.nullcontext()


def _resume(job: Job, running: set[int]) -> None:
    """`running` are the workers that an earlier command has left on a cluster."""
    with editing(job.out) as ledger:
        retry_failures(job, ledger)
        for trial in trainings(ledger):
            trial.worker = trial.worker if trial.worker in running else None
    if ledger and not job.searching:
        done = sum(part.status == "completed" for part in ledger[0].parts if part.fold)
        say(f"Resuming the run, with {done} of {job.experiment.data.folds} folds done.")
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
            kept = ("trials/*/checkpoints/*", "trials/*/folds/*/logits/*")
            saved = scored or any(any(job.out.glob(pattern)) for pattern in kept)
            if result.status == "failed" and not saved:
                remove(job.out / "trials")  # The folder is free for a corrected config.
        raise
