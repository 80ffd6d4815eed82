"""The Slurm engine: each worker is a job, with one task for each rank.

submitit submits the jobs. squeue tells their states, as submitit's own come from sacct, which a
cluster may lack. A job's name says whose worker it is, so a later command finds it.
"""

import contextlib
import os
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from unittest import mock

import submitit
from submitit.core.utils import FailedJobError

from nlptrials import console
from nlptrials.engines.base import Exit, Work
from nlptrials.engines.private import private_folder
from nlptrials.engines.remote import Cluster, RemoteEngine
from nlptrials.engines.slurm_task import outcome_file, run_task
from nlptrials.engines.storage import SHARE_IT
from nlptrials.engines.worker import Outcome
from nlptrials.errors import RunFailed, UserError
from nlptrials.files import read_record

ENDED = (
    *("BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY"),
    *("PREEMPTED", "TIMEOUT"),
)
SECONDS_BETWEEN_POLLS = 0.25  # Of the logs. squeue is asked ever more rarely while nothing ends:
SECONDS_BETWEEN_QUERIES = (1.0, 30.0)
SECONDS_TO_CANCEL = 120.0
# A shell's defaults for Slurm's commands that would make us lose sight of a job, or of its log.
IGNORED_VARIABLES = (
    *("SBATCH_JOB_NAME", "SBATCH_ARRAY_INX", "SBATCH_OUTPUT", "SBATCH_ERROR"),
    *("SQUEUE_", "SINFO_", "SCANCEL_"),
)


class SlurmEngine(RemoteEngine):
    _asked: float  # When squeue was last asked.
    _pause: float

    @classmethod
    def check(cls, cluster: Cluster) -> None:
        if not shutil.which("sbatch"):
            raise UserError("--engine slurm finds no sbatch. Run it on the cluster's login node.")
        if cluster.slots % _slots_per_node(cluster):
            raise UserError(
                f"A trial has {cluster.slots} slots, and slurm.slots_per_node is "
                f"{cluster.slurm.slots_per_node}. Make the first a multiple of the second."
            )

    @contextlib.contextmanager
    def connected(self) -> Iterator[None]:
        self.folder = self.out / "logs" / "slurm"
        self.folder.mkdir(exist_ok=True)
        self.jobs: dict[int, str] = {}
        for job, (name, state) in self._queue().items():
            if state not in ENDED:
                self.jobs[int(name.rpartition("-")[2])] = job
                console.say(f"Picking up Slurm job {job}, which is {state.lower()}.")
        asked = self.cluster.device
        self.gpus = self._partition_has_gpus() if asked == "auto" else asked == "cuda"
        self._outcomes = 0
        self._ask_soon()
        yield

    def running(self) -> set[int]:
        return set(self.jobs)

    def start(self, worker: int, work: Work) -> None:
        # submitit appends its own module, which would open the pickle before any check.
        task = [sys.executable, "-P", "-m", run_task.__module__, str(self.folder)]
        executor = submitit.SlurmExecutor(private_folder(self.out), python=shlex.join(task))
        executor.update_parameters(job_name=f"{self.name}-{worker}", **self._parameters())
        try:
            with _outside_any_job():
                job = executor.submit(run_task, self.assignment(worker, work), self.folder)
        except FailedJobError as error:
            raise UserError(
                f"Slurm refused the job: {str(error).strip()}\nCorrect slurm.sbatch_args, "
                "--sbatch or --slots."
            ) from None
        self.jobs[worker] = job.job_id
        self.announce(worker, f"Slurm job {job.job_id}")
        self._ask_soon()

    def wait(self) -> dict[int, Exit]:
        time.sleep(SECONDS_BETWEEN_POLLS)
        self.show_logs()
        if (outcomes := len(list(self.folder.glob("*.json")))) != self._outcomes:
            self._outcomes = outcomes
            self._ask_soon()
        if time.monotonic() < self._asked + self._pause:
            return {}
        self._asked = time.monotonic()
        self._pause = min(self._pause * 1.2, SECONDS_BETWEEN_QUERIES[1])
        try:
            queue = self._queue()
        except RunFailed as error:  # The jobs go on while the controller is away.
            console.warn(f"{error} Trying again.")
            return {}
        self.show_logs()
        # Slurm forgets a job some minutes after its end.
        states = {w: queue.get(job, ("", "COMPLETED"))[1] for w, job in self.jobs.items()}
        return {w: self._exit(w, self.jobs.pop(w), s) for w, s in states.items() if s in ENDED}

    def stop(self) -> None:
        if self.jobs:  # Slurm sends SIGTERM, and waits a while before it kills.
            command = ["scancel", "--quiet", *self.jobs.values()]
            subprocess.run(command, check=False, env=_environment())
            self._ask_soon()

    def cancel(self) -> None:
        self.stop()
        deadline = time.monotonic() + SECONDS_TO_CANCEL
        while self.jobs and time.monotonic() < deadline:
            self.wait()
        if self.jobs:
            console.warn(f"Some jobs have not ended. Run: scancel {' '.join(self.jobs.values())}")

    def _ask_soon(self) -> None:
        self._asked, self._pause = time.monotonic(), SECONDS_BETWEEN_QUERIES[0]

    def _queue(self) -> dict[str, tuple[str, str]]:
        """The name and state of each of this run's jobs, by its id."""
        user = f"--user={os.getuid()}"
        lines = _ask("squeue", "--noheader", "--all", "--states=all", user, "--format=%i %T %j")
        rows = (line.split(maxsplit=2) for line in lines if f" {self.name}-" in line)
        return {job: (name, state) for job, state, name in rows}

    def _partition_has_gpus(self) -> bool:
        # sbatch lets its variables override a script's options.
        chosen = os.environ.get("SBATCH_PARTITION") or self.cluster.slurm.partition()
        for line in _ask("sinfo", "--noheader", "--all", "--format=%P %G"):
            name, _, resources = line.partition(" ")
            used = name.rstrip("*") in chosen.split(",") if chosen else name.endswith("*")
            if used and "gpu" in resources:
                return True
        return False

    def _parameters(self) -> dict[str, object]:
        slurm, per_node = self.cluster.slurm, _slots_per_node(self.cluster)
        gpus = ":".join(filter(None, ["gpu", slurm.gpu_type, str(per_node)]))
        path = os.pathsep.join(map(os.path.abspath, sys.path))
        return {
            "nodes": self.cluster.slots // per_node,
            "ntasks_per_node": per_node,
            "gres": gpus if self.gpus else None,
            "time": None,  # The partition's own, where submitit would ask for five minutes.
            "wckey": None,
            "stderr_to_stdout": True,
            "additional_parameters": {"requeue": True, "output": str(self.folder / "%j_0_log.out")},
            "srun_args": ["--kill-on-bad-exit=1", "--output", str(self.folder / "%j_%t_log.out")],
            "setup": [
                # These come after submitit's own, and so override them.
                *(f"#SBATCH {options}" for options in slurm.sbatch_args),
                f"export PYTHONPATH={shlex.quote(path)}",
                'export SRUN_CPUS_PER_TASK="${SLURM_CPUS_PER_TASK:-1}"',
                'export OMP_NUM_THREADS="${OMP_NUM_THREADS:-$SRUN_CPUS_PER_TASK}"',
            ],
        }

    def _exit(self, worker: int, job: str, state: str) -> Exit:
        files = (outcome_file(self.folder, job, rank) for rank in range(self.cluster.slots))
        outcomes = [Outcome(**read_record(file)["outcome"]) for file in files if file.exists()]
        log = self.folder / f"{job}_0_log.out"
        if state == "FAILED" and not log.exists():
            return Exit(UserError(f"Slurm job {job} failed, and wrote no {log}. {SHARE_IT}."))
        lines = log.read_text(errors="replace").strip().splitlines() if log.exists() else []
        said = f": {lines[-1]}" if lines and state == "FAILED" else ""
        death = f"ended as {state} (Slurm job {job}{said})"
        asked = state in ("CANCELLED", "PREEMPTED")
        return self.exit_of(worker, outcomes, Exit(death=death, asked=asked, log=log))


@contextlib.contextmanager
def _outside_any_job() -> Iterator[None]:
    """If this command is itself in a job, its workers must not inherit that job's size."""
    own = ("SLURM_CONF", "SLURM_CLUSTERS", "SBATCH_")
    kept = {k: v for k, v in _environment().items() if k.startswith(own)}
    with submitit.helpers.clean_env(), mock.patch.dict(os.environ, kept):
        yield


def _environment() -> dict[str, str]:
    return {k: v for k, v in os.environ.items() if not k.startswith(IGNORED_VARIABLES)}


def _slots_per_node(cluster: Cluster) -> int:
    return min(cluster.slurm.slots_per_node or cluster.slots, cluster.slots)


def _ask(*command: str) -> list[str]:
    done = subprocess.run(
        command, capture_output=True, text=True, errors="replace", env=_environment()
    )
    if done.returncode:
        raise RunFailed(f"{command[0]} failed: {done.stderr.strip()}.")
    return done.stdout.splitlines()


ENGINE = SlurmEngine
