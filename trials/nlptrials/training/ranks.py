"""Joins the process group that torchrun, Determined or our own launcher has set up."""

import contextlib
import datetime
import os
from collections.abc import Iterator
from unittest import mock

import torch
import torch.distributed as dist
from determined import core

from nlptrials.errors import Interrupted
from nlptrials.training.determined.harness import Ranks

PATIENCE = datetime.timedelta(hours=3)  # Ranks wait while the chief uploads a checkpoint.


def world_size() -> int:
    return int(os.environ.get("WORLD_SIZE", "1")) if "RANK" in os.environ else 1


@contextlib.contextmanager
def joined(device: torch.device, init_method: str = "env://") -> Iterator[core.DistributedContext]:
    if world_size() == 1:
        yield core.DummyDistributedContext()
        return
    rank, local_rank = int(os.environ["RANK"]), int(os.environ["LOCAL_RANK"])
    backend = "nccl" if device.type == "cuda" else "gloo"
    dist.init_process_group(backend, init_method, PATIENCE, world_size(), rank)
    group = dist.new_group(backend="gloo", timeout=PATIENCE)  # Keeps messages off the GPUs.
    local_size, node = (int(os.environ[name]) for name in ("LOCAL_WORLD_SIZE", "GROUP_RANK"))
    with mock.patch.dict(os.environ, USE_TORCH_DISTRIBUTED="1"):  # Determined then wraps in DDP.
        try:
            yield Ranks(local_rank, local_size, node, group)
        except Interrupted:  # It reaches every rank between the same two steps.
            dist.destroy_process_group()
            raise
    # Not after another error: NCCL would wait for the ranks that are still in a step.
    dist.destroy_process_group()
