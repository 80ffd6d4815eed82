"""The part of a run folder that holds workers' pickles, which only their owner may reach.

Opening a pickle runs code, and a team's run folder can often be written by the whole team.
"""

import contextlib
import os
import socket
import stat
import sys
from collections.abc import Iterator
from pathlib import Path

from nlptrials.engines.storage import ENGINE
from nlptrials.errors import UserError

OWNER_ONLY = 0o700


def private_folder(out: Path) -> Path:
    """This user's, which is made if it is missing."""
    folder = out / ENGINE / f"private-{os.getuid()}"
    with contextlib.suppress(FileExistsError):
        folder.mkdir(OWNER_ONLY)
    _check(folder, folder.lstat())
    return folder


@contextlib.contextmanager
def entering(folder: Path) -> Iterator[Path]:
    """Check a private folder, and yield a path that leads to that very folder, in this process.

    Whoever can write to the run folder could put another in its place after the check.
    """
    if sys.platform != "linux":  # Only /proc gives an open folder a path.
        _check(folder, folder.lstat())
        yield folder
        return
    descriptor = os.open(folder, os.O_PATH | os.O_NOFOLLOW)
    try:
        _check(folder, os.fstat(descriptor))
        yield Path(f"/proc/self/fd/{descriptor}")
    finally:
        os.close(descriptor)


def _check(folder: Path, status: os.stat_result) -> None:
    if not stat.S_ISDIR(status.st_mode):
        fault = "is a link or a file"
    elif status.st_uid != os.getuid():
        fault = "belongs to another user"
    elif status.st_mode & (stat.S_IRWXG | stat.S_IRWXO):
        fault = f"is open to other users ({stat.filemode(status.st_mode)})"
    else:
        return
    raise UserError(
        f"On {socket.gethostname()}, {folder} {fault}, and workers would run the code that lies "
        "there. Delete it, and repeat the command. If that does not help, put --out on a file "
        "system that keeps owners and permissions."
    )
