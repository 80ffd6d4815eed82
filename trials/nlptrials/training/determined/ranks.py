"""Joins the process group that torchrun, Determined or our own launcher has set up."""

import contextlib
import datetime
import os
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch
import torch.distributed as dist
from determined import core
from torch.distributed import PrefixStore  # type: ignore[attr-defined]
from torch.distributed.rendezvous import rendezvous

from nlptrials.environment import world_size
from nlptrials.errors import Interrupted
from nlptrials.training.determined.network import interface_variables

TIMEOUT = datetime.timedelta(hours=3)  # Ranks wait while the chief uploads a checkpoint.


class Ranks(core.DistributedContext):
    """Sends messages over gloo. Determined's class listens on fixed ports of every interface."""

    def __init__(self, local_rank: int, local_size: int, node: int, group: Any) -> None:
        self.rank, self.size = dist.get_rank(), dist.get_world_size()
        self.local_rank, self.local_size, self.cross_rank = local_rank, local_size, node
        self._group = group
        self.cross_size = len(set(self.allgather(node)))

    def allgather(self, stuff: Any) -> list[Any]:
        gathered = [None] * self.size
        dist.all_gather_object(gathered, stuff, self._group)
        return gathered

    def allgather_local(self, stuff: Any) -> list[Any]:
        gathered = self.allgather((self.cross_rank, stuff))
        return [item for node, item in gathered if node == self.cross_rank]

    def gather(self, stuff: Any) -> list[Any] | None:
        gathered = self.allgather(stuff)
        return gathered if self.rank == 0 else None

    def gather_local(self, stuff: Any) -> list[Any] | None:
        gathered = self.allgather_local(stuff)
        return gathered if self.local_rank == 0 else None

    def broadcast(self, stuff: Any) -> Any:
        return self.allgather(stuff if self.rank == 0 else None)[0]

    def broadcast_local(self, stuff: Any = None) -> Any:
        return self.allgather_local(stuff if self.local_rank == 0 else None)[0]

    def close(self) -> None:
        """Whoever made the process group ends it."""


@contextlib.contextmanager
def joined(device: torch.device, init_method: str = "env://") -> Iterator[core.DistributedContext]:
    if world_size() == 1:
        yield core.DummyDistributedContext()
        return
    rank, local_rank = int(os.environ["RANK"]), int(os.environ["LOCAL_RANK"])
    backend = "nccl" if device.type == "cuda" else "gloo"
    store, *_ = next(rendezvous(init_method, rank, world_size(), timeout=TIMEOUT))
    store.set_timeout(TIMEOUT)
    local_size, node = (int(os.environ[name]) for name in ("LOCAL_WORLD_SIZE", "GROUP_RANK"))
    # With USE_TORCH_DISTRIBUTED, Determined wraps the model in DDP.
    with mock.patch.dict(os.environ, interface_variables(store), USE_TORCH_DISTRIBUTED="1"):
        ours = PrefixStore("nlptrials", store)  # torchrun keeps its own keys there too.
        dist.init_process_group(backend, None, TIMEOUT, world_size(), rank, ours)
        group = dist.new_group(backend="gloo", timeout=TIMEOUT)  # Keeps messages off the GPUs.
        try:
            yield Ranks(local_rank, local_size, node, group)
        except Interrupted:  # It reaches every rank between the same two steps.
            dist.destroy_process_group()
            raise
    # Not after another error: NCCL would wait for the ranks that are still in a step.
    dist.destroy_process_group()
