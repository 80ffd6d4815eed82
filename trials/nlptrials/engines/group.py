"""The ranks of a cluster's worker, which the cluster has started and which serve many trials.

Only the chief does the worker's work. The others wait for the training calls that it sends them.
"""

import dataclasses
import datetime
import os
import pickle
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import ClassVar
from unittest import mock

import torch.distributed as dist
from torch.distributed import FileStore  # type: ignore[attr-defined]

from nlptrials.errors import Diverged, UserError

SECONDS_BETWEEN_POLLS = 0.1
TIME_TO_AGREE = datetime.timedelta(seconds=60)


class Broken(BaseException):
    """The ranks are out of step, so the worker must be replaced. No trial's handler catches it."""


@dataclasses.dataclass(frozen=True)
class Place:
    """Where the cluster has put one rank."""

    rank: int
    size: int
    local_rank: int
    local_size: int
    node: int
    chief: str  # Its node's address.
    start: str  # The same on every rank, and different each time that a worker starts.

    def variables(self) -> dict[str, str]:
        numbers = {"RANK": self.rank, "WORLD_SIZE": self.size, "GROUP_RANK": self.node}
        numbers |= {"LOCAL_RANK": self.local_rank, "LOCAL_WORLD_SIZE": self.local_size}
        one_node = {"GLOO_SOCKET_IFNAME": "lo"} if self.local_size == self.size else {}
        return (
            {name: str(n) for name, n in numbers.items()} | one_node | {"MASTER_ADDR": self.chief}
        )


class Group:
    current: ClassVar["Group | None"] = None  # The one that this process is the chief of.

    def __init__(self, place: Place, folder: Path) -> None:
        """The ranks find each other in `folder`, so no port has to be agreed on."""
        folder.mkdir(exist_ok=True)
        self.place, self.folder, self.calls = place, folder, 0
        self.store = FileStore(str(folder / "calls"), -1)

    def lead(self, work: Callable[[], object]) -> None:
        Group.current = self
        try:
            work()
        finally:
            Group.current = None
        self._send(None)

    def follow(self) -> None:
        while True:
            while not self.store.check([str(self.calls)]):
                time.sleep(SECONDS_BETWEEN_POLLS)
            if (work := pickle.loads(self.store.get(str(self.calls)))) is None:
                return
            try:
                self._run(work)
            except (UserError, Diverged):
                continue  # The chief has had an error too, and deals with it.

    def call(self, work: Callable[[str], None]) -> None:
        """Call `work` on every rank, with torch.distributed's `init_method`."""
        self._send(work)
        self._run(work)

    def _send(self, work: Callable[[str], None] | None) -> None:
        self.store.set(str(self.calls), pickle.dumps(work))  # type: ignore[arg-type]

    def _run(self, work: Callable[[str], None]) -> None:
        self.calls += 1
        try:
            with mock.patch.dict(os.environ, self.place.variables()):
                work((self.folder / str(self.calls)).as_uri())
        except (UserError, Diverged) as error:
            self._agree_on(error)
            raise
        except Exception as error:
            traceback.print_exc()
            raise Broken(f"{type(error).__name__}: {error}") from error

    def _agree_on(self, error: Exception) -> None:
        """The worker can go on to another trial only if every rank has left this one."""
        keys = [f"{self.calls}/left/{rank}" for rank in range(self.place.size)]
        self.store.set(keys[self.place.rank], "")
        try:
            self.store.wait(keys, TIME_TO_AGREE)
        except RuntimeError:
            raise Broken(str(error)) from error
        if dist.is_initialized():
            dist.destroy_process_group()
