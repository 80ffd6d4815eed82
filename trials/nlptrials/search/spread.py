"""The threads and the workers of a search that names no `--workers`.

A very small model's step on short texts is many small operations, and a second thread adds little.
Such trials get one thread each, and run side by side.
"""

import contextlib
from pathlib import Path

import psutil
import torch

from nlptrials.config.experiment import FAMILY_KEYS
from nlptrials.models.devices import choose_device
from nlptrials.recipe.plan import Plan
from nlptrials.search.job import Job

WIDEST = 256
LONGEST_MEAN_BYTES = 400  # Of a row.
LEAST_BYTES = 500_000  # Of the training rows. With less, a search is over too soon to gain.
BYTES_TO_REPAY_A_START = 1_500_000  # Training on them takes as long as a process's imports.
SHORTEST_TIME_LIMIT = 60.0
MOST_WORKERS = 8
MEMORY_OF_A_WORKER = 2 * 2**30
CONTAINERS_MEMORY = Path("/sys/fs/cgroup/memory.max")


def suits_one_thread(job: Job, plan: Plan) -> bool:
    """It reads no searched value, nor `max_trials`: a grown search must round as a whole one."""
    experiment, searcher = job.experiment, job.experiment.searcher
    # With ASHA or TPE, the order in which trials end would change the result.
    is_independent = searcher.name in ("grid", "random") and job.sampler == "random"
    if not is_independent or searcher.max_concurrent_trials == 1 or job.slots not in (None, 1):
        return False
    if experiment.objects or plan.settings.plugins:  # A user's code may count on one process.
        return False
    if experiment.space.keys() & FAMILY_KEYS or plan.settings.teacher:  # Another model may be wide.
        return False
    if plan.source.width is None or plan.source.width > WIDEST:
        return False
    rows = plan.training
    has_many_short_rows = LEAST_BYTES <= rows.text_bytes <= LONGEST_MEAN_BYTES * len(rows)
    return has_many_short_rows and choose_device(job.device).type == "cpu"


def workers_that_pay(job: Job, plan: Plan) -> int:
    """One for each core, as far as there is memory, and work to repay its start."""
    if job.time_limit and job.time_limit.seconds < SHORTEST_TIME_LIMIT:
        return 1
    epochs = plan.schedule.steps / plan.schedule.steps_per_epoch
    work = plan.training.text_bytes * epochs * job.max_trials * (job.folds or 1)
    limits = (
        torch.get_num_threads(),
        int(work / BYTES_TO_REPAY_A_START),
        _free_memory() // MEMORY_OF_A_WORKER,
        job.experiment.searcher.max_concurrent_trials or MOST_WORKERS,
    )
    return max(min(*limits, MOST_WORKERS), 1)


def _free_memory() -> int:
    free = int(psutil.virtual_memory().available)
    with contextlib.suppress(OSError, ValueError):  # There is no container, or it has no limit.
        free = min(free, int(CONTAINERS_MEMORY.read_text()))
    return free
