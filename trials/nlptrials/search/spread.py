"""Whether a search that names no `--workers` gets a worker of one thread for each core."""

import psutil
import torch

from nlptrials.config.experiment import FAMILY_KEYS
from nlptrials.models.devices import choose_device
from nlptrials.recipe.plan import Plan
from nlptrials.search.job import Job

WIDEST = 256  # Up to it, a step is so many small operations that a second thread adds little.
FEWEST_ROWS = 2000  # That a trial trains on, over all its steps. Fewer do not repay a process.
MOST_WORKERS = 8
BYTES_FOR_A_WORKER = 2 * 2**30


def suits_one_thread(job: Job, plan: Plan) -> bool:
    """It does not depend on the number of trials, so a grown search rounds as a whole one does."""
    experiment = job.experiment
    # With ASHA or TPE, the order in which trials end would change the result.
    is_independent = experiment.searcher.name in ("grid", "random") and job.sampler == "random"
    if not is_independent or torch.get_num_threads() == 1 or job.slots not in (None, 1):
        return False
    if experiment.objects or plan.settings.plugins:  # A user's code may count on one process.
        return False
    if experiment.space.keys() & FAMILY_KEYS or choose_device(job.device).type != "cpu":
        return False
    return _is_narrow(plan) and plan.schedule.steps * plan.settings.global_batch_size >= FEWEST_ROWS


def _is_narrow(plan: Plan) -> bool:
    width = plan.source.width
    return width is not None and width <= WIDEST and not plan.settings.teacher


def workers_that_fit(job: Job) -> int:
    fitting = int(psutil.virtual_memory().available) // BYTES_FOR_A_WORKER
    limit = job.experiment.searcher.max_concurrent_trials or MOST_WORKERS
    return max(min(torch.get_num_threads(), fitting, limit, MOST_WORKERS), 1)
