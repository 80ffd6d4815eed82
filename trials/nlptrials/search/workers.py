"""Runs trials side by side, on any engine, and offers a dead worker's trial to the others."""

import dataclasses
import functools
import signal

import torch

from nlptrials.console import say, warn
from nlptrials.engines.base import MAX_RESTARTS, Engine, Exit, Work, start_missing, supervise
from nlptrials.engines.processes import Processes
from nlptrials.engines.remote import RemoteEngine
from nlptrials.errors import Interrupted, UserError
from nlptrials.models.devices import choose_device, using_threads
from nlptrials.search.job import Job
from nlptrials.search.ledger import editing, trainings
from nlptrials.search.queue import is_done
from nlptrials.search.trials import finish, work
from nlptrials.training.signals import catching_signals


def count_workers(job: Job, workers: int) -> int:
    """No more than there can be work for."""
    if workers < 1 or (job.slots is not None and job.slots < 1):
        raise UserError("--workers and --slots count from 1. Give each a larger number.")
    limit = job.experiment.searcher.max_concurrent_trials
    if limit and workers > limit:
        say(f"searcher.max_concurrent_trials is {limit}, so the {job.noun} uses {limit} workers.")
    return min(workers, limit or workers, job.max_trials * (job.folds or 1))


def share_devices(job: Job, workers: int) -> list[Job]:
    """One job for each worker on this machine. With too few GPUs, they take them in turn."""
    workers, device = count_workers(job, workers), choose_device(job.device)
    first = device.index or 0
    present = torch.cuda.device_count() - first if device.type == "cuda" else workers
    wanted = max(job.experiment.harness.slots_per_trial, 1)
    slots = job.slots or max(min(wanted, present // workers), 1)
    if job.slots is None and slots < wanted:
        say(f"resources.slots_per_trial is {wanted}, and each trial has {slots} here. See --slots.")
    if device.type != "cuda":
        return [dataclasses.replace(job, slots=slots)] * workers
    if slots > present:
        raise UserError(
            f"A trial with {slots} slots needs {slots} GPUs, and {job.device} offers {present}. "
            "Lower --slots, or use --device cpu."
        )
    groups = present // slots
    if workers > groups:
        say(f"Up to {-(-workers // groups)} workers share each GPU, and its memory.")
    starts = (first + worker % groups * slots for worker in range(workers))
    return [dataclasses.replace(job, device=f"cuda:{start}", slots=slots) for start in starts]


def run_here(jobs: list[Job]) -> None:
    every = torch.get_num_threads()
    threads = 1 if jobs[0].on_one_thread else max(every // len(jobs), 1)
    if len(jobs) > 1:
        say(f"Starting {len(jobs)} workers.")
        return _supervise(Processes(threads), jobs)
    with using_threads(threads):
        work(jobs[0], 0)


def run_on(engine: RemoteEngine, job: Job, workers: int) -> bool:
    """Return whether the work is done, as it is not when the command detaches."""
    jobs = [dataclasses.replace(job, device=engine.device, slots=engine.cluster.slots)] * workers
    if engine.cluster.detach and not is_done(job):
        start_missing(engine, workers, functools.partial(_work_of, jobs))
        return False
    _supervise(engine, jobs)
    return True


def _supervise(engine: Engine, jobs: list[Job]) -> None:
    job, work_of = jobs[0], functools.partial(_work_of, jobs)
    release, done = functools.partial(_release, job), functools.partial(is_done, job)
    supervise(engine, len(jobs), work_of, release, done, watches_clock=bool(job.time_limit))


def _work_of(jobs: list[Job], worker: int) -> Work:
    # An earlier command, whose workers this one has picked up, may have started more of them.
    return functools.partial(_work_apart, jobs[worker % len(jobs)], worker)


def _work_apart(job: Job, worker: int) -> None:
    """In a process of its own, which closes its callbacks even if it is told to stop."""
    if not (job.events and job.events.callbacks.names):
        return work(job, worker, quiet=True)

    def interrupt() -> None:
        raise Interrupted(signal.SIGTERM)

    with catching_signals():
        try:
            with catching_signals(interrupt):
                work(job, worker, quiet=True)
        finally:
            job.events.callbacks.close()


def _release(job: Job, worker: int, ended: Exit) -> bool:
    """Offer a dead worker's trial to the others. Return whether it had one."""
    with editing(job.out) as ledger:
        trial = next((trial for trial in trainings(ledger) if trial.worker == worker), None)
        if trial is None:
            return False
        trial.worker, trial.restarts = None, trial.restarts + (not ended.asked)
        if trial.restarts > MAX_RESTARTS:
            advice = f"If memory ran out, use fewer --workers or a smaller batch.{ended.see_log()}"
            reason = f"Its worker {ended.death}, {trial.restarts} times. {advice}"
            finish(job, ledger, trial, reason)
        else:
            name = f"Trial {trial.number}" if trial.fold is None else job.name_of(trial)
            resumes = f"It resumes from its last checkpoint.{ended.see_log()}"
            warn(f"{name}'s worker {ended.death}. {resumes}")
    return True
