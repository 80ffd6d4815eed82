"""Where a launcher, such as torchrun, has put this process."""

import os


def world_size() -> int:
    return int(os.environ.get("WORLD_SIZE", "1"))


def is_chief() -> bool:
    return os.environ.get("RANK", "0") == "0"
