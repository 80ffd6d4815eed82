"""Runs trials side by side, each worker on its own devices, and replaces a worker that dies."""

import dataclasses
import functools
import signal
import time
from collections import Counter

import torch

from nlptrials.console import say, warn
from nlptrials.engines.child import Child
from nlptrials.errors import Interrupted, RunFailed, UserError
from nlptrials.models.devices import choose_device
from nlptrials.search.job import Job
from nlptrials.search.ledger import editing, trainings
from nlptrials.search.trials import finish, work
from nlptrials.training.signals import catching_signals

MAX_RESTARTS = 2  # Of one trial, or of a worker that dies with none.
SECONDS_BETWEEN_POLLS = 0.05


def share_devices(job: Job, workers: int) -> list[Job]:
    """One job for each worker."""
    if workers < 1 or (job.slots is not None and job.slots < 1):
        raise UserError("--workers and --slots count from 1. Give each a larger number.")
    limit = job.experiment.searcher.max_concurrent_trials
    if limit and workers > limit:
        say(f"searcher.max_concurrent_trials is {limit}, so the {job.noun} uses {limit} workers.")
    most = job.max_trials * (job.experiment.data.folds or 1)
    workers, device = min(workers, limit or workers, most), choose_device(job.device)
    first = device.index or 0
    present = torch.cuda.device_count() - first if device.type == "cuda" else workers
    wanted = max(job.experiment.harness.slots_per_trial, 1)
    slots = job.slots or max(min(wanted, present // workers), 1)
    if job.slots is None and slots < wanted:
        say(f"resources.slots_per_trial is {wanted}, and each trial has {slots} here. See --slots.")
    if device.type != "cuda":
        return [dataclasses.replace(job, slots=slots)] * workers
    if workers * slots > present:
        raise UserError(
            f"{workers} workers with {slots} slots each need {workers * slots} GPUs, and "
            f"{job.device} offers {present}. Lower --workers or --slots, or use --device cpu."
        )
    starts = range(first, first + workers * slots, slots)
    return [dataclasses.replace(job, device=f"cuda:{start}", slots=slots) for start in starts]


def run_workers(jobs: list[Job]) -> None:
    if len(jobs) == 1:
        return work(jobs[0], 0)
    threads = max(torch.get_num_threads() // len(jobs), 1)
    children: dict[int, Child] = {}
    idle_deaths = Counter[int]()

    def start(worker: int) -> None:
        children[worker] = Child(functools.partial(work, jobs[worker], worker, True), threads)

    def stop() -> None:
        for child in children.values():
            child.process.send_signal(signal.SIGTERM)  # Its trial saves a checkpoint first.

    say(f"Starting {len(jobs)} workers.")
    with catching_signals(stop) as caught:
        try:
            for worker in range(len(jobs)):
                start(worker)
            while children:
                time.sleep(SECONDS_BETWEEN_POLLS)
                for worker in [w for w, c in children.items() if c.process.poll() is not None]:
                    child = children.pop(worker)
                    _, error = child.failure() or (None, None)
                    child.close()
                    if caught or child.process.returncode == 0:
                        continue
                    if error and not isinstance(error, Interrupted):
                        raise error
                    idle_deaths[worker] += not _release(jobs[worker], worker, child.death())
                    if idle_deaths[worker] > MAX_RESTARTS:
                        raise RunFailed(f"A worker {child.death()} again. Use fewer --workers.")
                    start(worker)
        finally:
            for child in children.values():
                child.close()
    if caught:
        raise Interrupted(caught[0])


def _release(job: Job, worker: int, death: str) -> bool:
    """Offer a dead worker's trial to the others. Return whether it had one."""
    with editing(job.out) as ledger:
        trial = next((trial for trial in trainings(ledger) if trial.worker == worker), None)
        if trial is None:
            return False
        trial.worker, trial.restarts = None, trial.restarts + 1
        if trial.restarts > MAX_RESTARTS:
            advice = "If memory ran out, use fewer --workers or a smaller batch."
            finish(job, ledger, trial, f"Its worker {death}, {trial.restarts} times. {advice}")
        else:
            name = f"Trial {trial.number}" if trial.fold is None else job.name_of(trial)
            warn(f"{name}'s worker {death}. It resumes from its last checkpoint.")
    return True
