"""Finishes a checkpoint in a thread, while training goes on."""

import contextlib
import copy
from collections.abc import Callable
from concurrent import futures
from typing import Any

import torch
from torch.utils._pytree import tree_leaves


class Background:
    """One job at a time. Its error is raised in the thread that next asks about it."""

    def __init__(self) -> None:
        self._job: futures.Future[None] | None = None

    def start(self, work: Callable[[], None]) -> None:
        self.wait()
        thread = futures.ThreadPoolExecutor(1, "checkpoint")
        self._job = thread.submit(work)
        thread.shutdown(wait=False)

    def check(self) -> None:
        if self._job and self._job.done():
            self.wait()

    def wait(self) -> None:
        """Ctrl-C cannot cut it short: the caller would go on to delete what the job commits."""
        while self._job and not self._job.done():
            with contextlib.suppress(KeyboardInterrupt):
                futures.wait([self._job])
        job, self._job = self._job, None
        if job:
            job.result()


def copy_to_host(state: dict[str, Any]) -> dict[str, Any]:
    """A copy that no later step can change."""
    tensors = (leaf for leaf in tree_leaves(state) if isinstance(leaf, torch.Tensor))
    copies = {id(tensor): tensor.detach().to("cpu", copy=True) for tensor in tensors}
    return copy.deepcopy(state, copies)
