"""The Ray engine: each worker is a placement group, with one task for each rank.

Ray ends both when the submitting command ends, however it does.
"""

import contextlib
import dataclasses
import logging
import os
import sys
import time
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from nlptrials import console
from nlptrials.engines.base import Exit, Work
from nlptrials.engines.group import Place
from nlptrials.engines.remote import Cluster, RemoteEngine
from nlptrials.engines.worker import Assignment, Outcome, log_of, serve
from nlptrials.errors import UserError, first_line

PACKAGE = Path(__file__).parents[1]
SENT_VARIABLES = (
    *("NLPTRIALS_", "HF_HOME", "HF_HUB_", "HF_ENDPOINT", "MLFLOW_EXPERIMENT_"),
    *("WANDB_PROJECT", "WANDB_ENTITY", "WANDB_MODE", "WANDB_BASE_URL"),
)
SECRETS = ("_KEY", "_TOKEN")  # Ray shows what is sent to whoever can see its dashboard.
SECONDS_BETWEEN_POLLS = 0.25


@dataclasses.dataclass(frozen=True)
class _Worker:
    group: Any
    tasks: list[Any]  # By rank.


class RayEngine(RemoteEngine):
    @classmethod
    def check(cls, cluster: Cluster) -> None:
        if not os.environ.get("RAY_ADDRESS"):
            raise UserError("--engine ray needs RAY_ADDRESS. Set it to the head node's HOST:PORT.")
        if ray.is_initialized():
            raise UserError("nlptrials connects to Ray itself. Call ray.shutdown() first.")

    @contextlib.contextmanager
    def connected(self) -> Iterator[None]:
        self.workers: dict[int, _Worker] = {}
        self.threads = int(os.environ.get("OMP_NUM_THREADS") or 1)
        sent = (k for k in os.environ if k.startswith(SENT_VARIABLES) and not k.endswith(SECRETS))
        variables = {name: os.environ[name] for name in sent}
        environment = {
            "py_modules": [str(PACKAGE), *_own_modules(self.plugins)],
            "env_vars": variables | {"OMP_NUM_THREADS": str(self.threads)},
        }
        address = os.environ["RAY_ADDRESS"]
        try:
            ray.init(
                address, runtime_env=environment, log_to_driver=False, logging_level=logging.WARNING
            )
        except (ConnectionError, RuntimeError, ValueError) as error:
            ray.shutdown()
            raise UserError(
                f"Ray at {address} cannot be used: {str(error).strip()}\nCheck RAY_ADDRESS."
            ) from None
        try:
            asked, has = self.cluster.device, ray.cluster_resources()
            self.gpus = has.get("GPU", 0) > 0 if asked == "auto" else asked == "cuda"
            for name, count in self._bundle().items():
                if has.get(name, 0) < (needed := count * self.cluster.slots):
                    console.warn(
                        f"A worker needs {needed} {name}s, and Ray has {has.get(name, 0):g}. "
                        "It waits until the cluster grows."
                    )
            yield
        finally:
            ray.shutdown()

    def running(self) -> set[int]:
        return set(self.workers)

    def start(self, worker: int, work: Work) -> None:
        bundle, ranks = self._bundle(), self.cluster.slots
        group = ray.util.placement_group([bundle] * ranks, strategy="PACK")
        # Each task has a process of its own. Ray must not retry one rank without the others.
        task = ray.remote(
            num_cpus=bundle["CPU"], num_gpus=bundle["GPU"], max_calls=1, max_retries=0
        )(_run_task)
        assignment, start = self.assignment(worker, work), uuid.uuid4().hex
        places = (PlacementGroupSchedulingStrategy(group, rank) for rank in range(ranks))
        tasks = [
            task.options(scheduling_strategy=place).remote(assignment, rank, ranks, start)
            for rank, place in enumerate(places)
        ]
        self.workers[worker] = _Worker(group, tasks)
        self.announce(worker, "submitted to Ray")

    def wait(self) -> dict[int, Exit]:
        time.sleep(SECONDS_BETWEEN_POLLS)
        exits = {worker: self._exit(worker) for worker in self.workers}
        self.show_logs()
        ended = {worker: how for worker, how in exits.items() if how}
        for worker in ended:
            ray.util.remove_placement_group(self.workers.pop(worker).group)  # With its tasks.
        return ended

    def stop(self) -> None:
        for worker in self.workers.values():
            ray.cancel(worker.tasks[0])  # A running chief gets Ctrl-C, and tells the other ranks.

    def cancel(self) -> None:
        while self.workers:
            ray.util.remove_placement_group(self.workers.popitem()[1].group)

    def _bundle(self) -> dict[str, int]:
        return {"CPU": self.threads, "GPU": int(self.gpus)}

    def _exit(self, worker: int) -> Exit | None:
        """None while the chief runs and no rank has failed."""
        tasks, log = self.workers[worker].tasks, log_of(self.out, worker)
        ready, _ = ray.wait(tasks, num_returns=len(tasks), timeout=0)
        try:
            outcomes: list[Outcome] = ray.get(ready)
        except ray.exceptions.RayTaskError as error:  # It never came to `serve`.
            advice = "Install nlptrials' requirements on every node, in the same versions."
            return Exit(UserError(f"A Ray worker cannot start: {error}\n{advice}"))
        except ray.exceptions.RayError as error:
            return Exit(death=f"was lost ({first_line(error)})", log=log if log.exists() else None)
        if any(each.rank == 0 or each.kind not in ("done", "stopped") for each in outcomes):
            return self.exit_of(worker, outcomes, Exit())
        return None


def _run_task(assignment: Assignment, rank: int, ranks: int, start: str) -> Outcome:
    group = ray.util.placement_group_table(ray.util.get_current_placement_group())
    addresses = {node["NodeID"]: node["NodeManagerAddress"] for node in ray.nodes()}
    chief = addresses[group["bundles_to_node_id"][0]]
    # Ray shows a task only its own GPU, so each rank counts as a node.
    return serve(assignment, Place(rank, ranks, 0, 1, rank, chief, start))


def _own_modules(plugins: Sequence[str]) -> list[str]:
    """The files or folders of the plug-in modules that pip has not installed."""
    modules = [sys.modules[name.partition(".")[0]] for name in plugins if not name.endswith(".py")]
    paths = (next(iter(getattr(module, "__path__", [module.__file__]))) for module in modules)
    return [path for path in paths if "site-packages" not in Path(path).parts]


ENGINE = RayEngine
