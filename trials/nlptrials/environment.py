"""Where a launcher, such as torchrun, has put this process."""

import os


def world_size() -> int:
    """A launcher sets RANK too. WORLD_SIZE alone may be left over from a job script."""
    if "RANK" not in os.environ:
        return 1
    return int(os.environ.get("WORLD_SIZE", "1"))


def is_chief() -> bool:
    return os.environ.get("RANK", "0") == "0"
