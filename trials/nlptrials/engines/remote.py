"""What the Slurm and Ray engines have in common, on the side of the submitting command."""

import abc
import contextlib
import dataclasses
import functools
import importlib
import importlib.util
import pickle
import socket
from collections.abc import Iterator, Sequence
from pathlib import Path

from filelock import FileLock, Timeout

from nlptrials import console
from nlptrials.config.cluster import Slurm
from nlptrials.config.experiment import Experiment
from nlptrials.config.section import suggest
from nlptrials.engines import storage
from nlptrials.engines.base import Engine, Exit, Work
from nlptrials.engines.worker import Assignment, Outcome, log_of
from nlptrials.errors import RunFailed, UserError
from nlptrials.files import remove
from nlptrials.recipe.plan import Plan, prepare

LIBRARIES = {"slurm": "submitit", "ray": "ray"}  # Each engine is an extra of the same name.
SECONDS_TO_DIE = 20.0  # For the workers of a command that was killed.


@dataclasses.dataclass(frozen=True)
class Cluster:
    """The options of `run` that choose a cluster."""

    engine: str
    device: str
    slots: int
    slurm: Slurm
    detach: bool

    def engine_class(self) -> type["RemoteEngine"]:
        found: type[RemoteEngine] = importlib.import_module(f"{__package__}.{self.engine}").ENGINE
        return found

    @property
    def own_device(self) -> str:
        """For the submitting command's own scoring. A login node seldom has a GPU."""
        return "cpu" if self.device == "cpu" else "auto"


def choose_cluster(
    experiment: Experiment,
    engine: str,
    device: str,
    slots: int | None,
    sbatch: Sequence[str],
    detach: bool,
) -> Cluster | None:
    """Check the options. None is the local engine."""
    if engine not in (known := ("local", *LIBRARIES)):
        raise UserError(f"--engine {engine} is not an engine. {suggest(engine, known)}")
    if (sbatch or detach) and engine != "slurm":
        raise UserError("--sbatch and --detach are for Slurm. Add --engine slurm, or remove them.")
    if engine == "local":
        return None
    if importlib.util.find_spec(LIBRARIES[engine]) is None:
        raise UserError(
            f"--engine {engine} needs {LIBRARIES[engine]}: pip install 'nlptrials[{engine}]'."
        )
    if device not in ("auto", "cpu", "cuda"):
        raise UserError(f"On a cluster, --device is auto, cpu or cuda, not {device}.")
    slots = max(experiment.harness.slots_per_trial, 1) if slots is None else slots
    if slots < 1:
        raise UserError(f"--slots is {slots}. Choose a number from 1 up.")
    experiment.hyperparameters.check_ranks(slots)
    section = experiment.document.get("slurm") if engine == "slurm" else None
    slurm = Slurm.parse("slurm", section or {})
    options = [*slurm.sbatch_args, *([sbatch] if isinstance(sbatch, str) else sbatch)]
    slurm = Slurm.parse("slurm", slurm.model_dump() | {"sbatch_args": options})
    cluster = Cluster(engine, device, slots, slurm, detach)
    cluster.engine_class().check(cluster)
    return cluster


class RemoteEngine(Engine, abc.ABC):
    """Its workers run on other nodes, and share the run folder with this command."""

    gpus: bool  # Whether each rank is given one. It is known once connected.

    def __init__(self, cluster: Cluster, out: Path, plan: Plan) -> None:
        self.cluster, self.out, self.name = cluster, out, storage.mark_folder(out)
        self.plugins = plan.settings.plugins or []
        self._sources = {n: Path(n).read_bytes() for n in self.plugins if n.endswith(".py")}
        self._check = functools.partial(_check_inputs, plan.experiment, plan.digests())
        (out / "logs").mkdir(exist_ok=True)
        self._shown = {log: log.stat().st_size for log in (out / "logs").glob("worker-*.log")}

    @classmethod
    @abc.abstractmethod
    def check(cls, cluster: Cluster) -> None:
        """Refuse what can be known to fail, before anything is written."""

    @abc.abstractmethod
    def connected(self) -> contextlib.AbstractContextManager[None]: ...

    @property
    def device(self) -> str:
        return "cuda" if self.gpus else "cpu"

    def assignment(self, worker: int, work: Work) -> Assignment:
        calls = pickle.dumps((self._check, work))
        return Assignment(self.out, self.name, worker, self._sources, calls)

    def announce(self, worker: int, what: str) -> None:
        ranks = f"{self.cluster.slots} {'GPU' if self.gpus else 'CPU'} rank"
        ranks += "s" * (self.cluster.slots > 1)
        console.say(f"Worker {worker} is {what}, with {ranks}. Log: {log_of(self.out, worker)}")

    def show_logs(self) -> None:
        """Print the lines that the running workers have logged since the last call."""
        for log in (log_of(self.out, worker) for worker in sorted(self.running())):
            with contextlib.suppress(OSError), log.open("rb") as file:
                file.seek(self._shown.get(log, 0))
                lines, end, _ = file.read().rpartition(b"\n")
                self._shown[log] = self._shown.get(log, 0) + len(lines + end)
                console.say(*lines.decode(errors="replace").splitlines())

    def exit_of(self, worker: int, outcomes: Sequence[Outcome], death: Exit) -> Exit:
        """Judge a worker by what its ranks said. `death` is the cluster's account of it."""
        if not outcomes:
            return death
        first = min(outcomes, key=lambda outcome: (outcome.kind == "done", outcome.time))
        log = log_of(self.out, worker, first.rank)
        if first.kind in ("refused", "failed"):
            kind = UserError if first.kind == "refused" else RunFailed
            where = f"\nThe worker's log: {log}" if log.exists() else ""
            return Exit(kind(first.message + where))
        if first.kind == "broken":
            return Exit(death=f"failed on rank {first.rank} ({first.message})", log=log)
        if first.kind == "stopped":
            return Exit(death="was stopped", asked=True, log=log)
        return Exit() if any(outcome.rank == 0 for outcome in outcomes) else death


@contextlib.contextmanager
def connect(cluster: Cluster, out: Path, plan: Plan) -> Iterator[RemoteEngine]:
    """Be the one command that drives this run's workers."""
    engine = cluster.engine_class()(cluster, out, plan)
    try:
        lock = FileLock(out / storage.ENGINE / "command").acquire(timeout=0)
    except Timeout:
        raise UserError(f"{out} is in use by another command. Wait for it to end.") from None
    with lock, engine.connected():
        if not engine.running():
            storage.refuse_other_workers(out, SECONDS_TO_DIE)
        try:
            with storage.present(out):
                yield engine
        finally:
            if not engine.running():
                for folder in (out / storage.ENGINE).glob("private-*/ranks-*"):
                    remove(folder)


def _check_inputs(experiment: Experiment, digests: dict[str, str]) -> None:
    """On a worker: it must read the data and the model that the submitting command did."""
    advice = "Every node must see the data, and any local model, at the same path."
    try:
        found = prepare(experiment).digests()
    except UserError as error:
        raise UserError(f"On the node {socket.gethostname()}: {error} {advice}") from error
    if changed := [name for name in digests if found.get(name) != digests[name]]:
        raise UserError(
            f"On the node {socket.gethostname()}, `{changed[0]}` is not what was submitted. "
            f"{advice} If it has been edited since, restore it."
        )
