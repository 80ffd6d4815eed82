"""One task of a Slurm job: a rank of a worker. It requeues its job before the time limit."""

import dataclasses
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import submitit
from submitit.core.submission import process_job

from nlptrials.engines.group import Place
from nlptrials.engines.private import entering
from nlptrials.engines.worker import NOT_TRAINING, Assignment, Outcome, serve
from nlptrials.errors import UserError
from nlptrials.files import write_record

SECONDS_TO_START = 120.0


def outcome_file(folder: Path, job: str, rank: int) -> Path:
    """It is JSON, so that no command opens one of submitit's pickles from a run folder."""
    return folder / f"{job}_{rank}_outcome.json"


def run_task(assignment: Assignment, folder: Path) -> None:
    job = submitit.JobEnvironment()
    place = Place(
        rank=job.global_rank,
        size=job.num_tasks,
        local_rank=job.local_rank,
        local_size=job.num_tasks // job.num_nodes,
        node=job.node,
        chief=os.environ["SLURM_LAUNCH_NODE_IPADDR"],  # srun runs on the job's first node.
        start=f"{job.job_id}-{os.environ.get('SLURM_RESTART_COUNT', 0)}",
    )
    file = outcome_file(folder, job.job_id, place.rank)
    file.unlink(missing_ok=True)  # From before a requeue.
    warned = []

    def time_is_up(number: int, _: object) -> None:
        warned.append(number)
        signal.raise_signal(signal.SIGTERM)

    # submitit's own handler would requeue at once, in the middle of a step.
    signal.signal(signal.SIGUSR2, time_is_up)
    signal.signal(signal.SIGCONT, signal.SIG_DFL)  # submitit would warn of each one.
    started = time.monotonic()
    outcome = serve(assignment, place)
    if warned and outcome.message == NOT_TRAINING and time.monotonic() - started < SECONDS_TO_START:
        # A requeued job would get no further.
        outcome = Outcome("broken", "its time ran out before it could train: raise --time")
    write_record(file, {"outcome": dataclasses.asdict(outcome)})
    if outcome.kind == "stopped" and warned and place.rank == 0:
        subprocess.run(["scontrol", "requeue", job.job_id], check=False)
    if outcome.kind not in ("done", "stopped") or (outcome.kind == "stopped" and place.rank == 0):
        os._exit(1)  # srun then ends the other ranks.


def main(logs: Path, private: Path) -> int:
    """Have submitit open the job's pickle, which calls `run_task`, once its folder is checked."""
    try:
        with entering(private) as checked:
            process_job(checked)
    except UserError as error:
        job = submitit.JobEnvironment()
        outcome = Outcome("refused", str(error), job.global_rank)
        file = outcome_file(logs, job.job_id, job.global_rank)
        write_record(file, {"outcome": dataclasses.asdict(outcome)})
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), Path(sys.argv[-1])))
