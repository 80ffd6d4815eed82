"""Starts one process for each rank on this machine, and ends them all if one fails."""

import contextlib
import functools
import signal
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from nlptrials.engines.child import Child
from nlptrials.engines.group import Group
from nlptrials.errors import Interrupted, RunFailed
from nlptrials.training.signals import catching_signals


def launch(work: Callable[[str], None], ranks: int, threads: int) -> None:
    """Call the picklable `work` in each rank, with torch.distributed's `init_method`."""
    if Group.current:  # A cluster has started the ranks.
        return Group.current.call(work)
    children: list[Child] = []

    def forward() -> None:
        for child in children:
            child.process.send_signal(signal.SIGTERM)

    with contextlib.ExitStack() as stack:
        # Ranks find each other in a file, so no port is fixed, and none is open beyond loopback.
        init_method = Path(stack.enter_context(tempfile.TemporaryDirectory()), "store").as_uri()
        caught = stack.enter_context(catching_signals(forward))
        for rank in range(ranks):
            children.append(
                Child(functools.partial(work, init_method), threads, _variables(rank, ranks))
            )
            stack.callback(children[-1].close)
        while None in (codes := [child.process.poll() for child in children]) and not any(codes):
            time.sleep(0.02)
        if caught:
            raise Interrupted(caught[0])
        if any(codes):
            raise _cause({rank: children[rank] for rank, code in enumerate(codes) if code})


def _variables(rank: int, ranks: int) -> dict[str, str]:
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    return {
        **dict.fromkeys(("RANK", "LOCAL_RANK"), str(rank)),
        **dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE"), str(ranks)),
        **dict.fromkeys(("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"), loopback),
        "GROUP_RANK": "0",
    }


def _cause(failed: dict[int, Child]) -> BaseException:
    """The error of the rank that failed first. The others only see their connections close."""
    failures = []
    for rank, child in failed.items():
        if (failure := child.failure()) is None:
            return RunFailed(f"Rank {rank} {child.death()}. If memory ran out, use fewer slots.")
        failures.append(failure)
    return min(failures, key=lambda failure: failure[0])[1]
