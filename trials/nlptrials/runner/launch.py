"""Starts one process for each rank on this machine, and ends them all if one fails."""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from nlptrials.errors import Interrupted, RunFailed, UserError
from nlptrials.runner.signals import catching_signals


def launch(work: Callable[[str], None], ranks: int, threads: int) -> None:
    """Call the picklable `work` in each rank, with the address at which the ranks meet."""
    children: list[subprocess.Popen[bytes]] = []

    def forward(_: int) -> None:
        for child in children:
            child.send_signal(signal.SIGTERM)

    with tempfile.TemporaryDirectory() as private, catching_signals(forward) as caught:
        folder = Path(private)
        (folder / "work").write_bytes(pickle.dumps(work))
        try:
            for rank in range(ranks):
                children.append(_start(folder, rank, ranks, threads))
            while None in (codes := [child.poll() for child in children]) and not any(codes):
                time.sleep(0.05)
        finally:
            for child in children:
                child.kill()
                child.communicate()
        if caught:
            raise Interrupted(caught[0])
        if any(codes):
            raise _first_error(folder, codes)


def _start(folder: Path, rank: int, ranks: int, threads: int) -> "subprocess.Popen[bytes]":
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    settings = {
        **dict.fromkeys(("RANK", "LOCAL_RANK"), rank),
        **dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE"), ranks),
        **dict.fromkeys(("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"), loopback),
        "GROUP_RANK": 0,
        "OMP_NUM_THREADS": threads,
        "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
    }
    return subprocess.Popen(
        [sys.executable, "-P", "-m", __name__, str(folder)],
        env=os.environ | {name: str(value) for name, value in settings.items()},
        stdin=subprocess.PIPE,  # It closes when we die, however we die.
        start_new_session=True,  # Ctrl-C comes to us alone, and we pass it on once.
    )


def _first_error(folder: Path, codes: list[int | None]) -> BaseException:
    """The other ranks only see their connections close."""
    for rank, code in enumerate(codes):
        if code and not (folder / f"failure-{rank}").exists():
            how = (
                f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with {code}"
            )
            return RunFailed(f"Rank {rank} {how}. If memory ran out, use fewer slots.")
    failures = [pickle.loads(path.read_bytes()) for path in folder.glob("failure-*")]
    first: BaseException = min(failures, key=lambda failure: failure[0])[1]
    return first


def _run_rank(folder: Path) -> NoReturn:
    def exit_with_parent() -> None:
        while os.read(0, 1):
            pass
        os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()
    rank, code = os.environ["RANK"], 0
    try:
        pickle.loads((folder / "work").read_bytes())((folder / "store").as_uri())
    except BaseException as error:
        code, known = 1, isinstance(error, UserError | RunFailed | Interrupted)
        told = error if known else RunFailed(f"Rank {rank} failed.\n{traceback.format_exc()}")
        with contextlib.suppress(OSError):
            (folder / f"draft-{rank}").write_bytes(pickle.dumps((time.time(), told)))
            (folder / f"draft-{rank}").rename(folder / f"failure-{rank}")
    sys.stderr.flush()
    os._exit(code)


if __name__ == "__main__":
    _run_rank(Path(sys.argv[1]))
