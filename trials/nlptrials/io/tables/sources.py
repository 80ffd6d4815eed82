"""Turns a path, a URL, a hub data set or standard input into plain local files."""

import contextlib
import fnmatch
import gzip
import os
import re
import shutil
import sys
import tempfile
import zlib
from pathlib import Path, PurePath
from typing import IO

from nlptrials.errors import CannotOpen, UserError
from nlptrials.io.cache import Cache
from nlptrials.io.download import download, shown_url
from nlptrials.io.hub import dataset_file, dataset_files
from nlptrials.io.tables import limits
from nlptrials.io.tables.cells import listing

STDIN = "-"
FRAMES, FRAME_FILE = "frames", "frame.parquet"  # Where the cache keeps a table from Python.
_HUB = re.compile(r"hf://datasets/([^/@]+/[^/@]+)(?:@([^/]+))?(?:/(.*))?")


def is_remote(location: str) -> bool:
    return location.lower().startswith(("http://", "https://", "hf://"))


def display_name(location: str, split: str | None = None) -> str:
    """The name in messages: relative to the working folder, or a URL without its secrets."""
    if PurePath(location).match(f"{FRAMES}/*/{FRAME_FILE}"):
        return f"the frame in data.{split}" if split else "the frame"
    if location == STDIN:
        return "standard input"
    if location.lower().startswith("http") and is_remote(location):
        with contextlib.suppress(ValueError):
            return shown_url(location)
    return location.removeprefix(os.getcwd() + os.sep).encode(errors="replace").decode()


def fetch(location: str, cache: Cache, stack: contextlib.ExitStack) -> list[Path]:
    """One folder, one uncompressed file that can be read twice, or the shards of one table."""
    source = display_name(location)
    if location.startswith("hf://"):
        paths = _hub_files(location, cache)
    elif is_remote(location):
        paths = [download(location, cache)]
    elif location == STDIN:
        paths = [_spooled(sys.stdin.buffer, stack)]
    else:
        paths = [Path(os.path.expanduser(location))]
    if len(paths) > 1 or os.path.isdir(paths[0]):
        return paths
    path = paths[0]
    try:
        with path.open("rb") as file:
            path = path if path.is_file() else _spooled(file, stack)
    except (OSError, ValueError) as error:
        raise CannotOpen(
            f"{source}: {getattr(error, 'strerror', error)}. Name a file, a folder, an https:// "
            "URL or hf://datasets/OWNER/NAME/FILE."
        ) from None
    with path.open("rb") as file:
        return [_unzipped(path, source, stack) if file.read(2) == b"\x1f\x8b" else path]


def _hub_files(location: str, cache: Cache) -> list[Path]:
    match = _HUB.fullmatch(location)
    if not match:
        raise UserError(
            f"{location} is not a data set's address. Write hf://datasets/OWNER/NAME/FILE."
        )
    repo, revision, pattern = match.groups()
    files = dataset_files(repo, cache, revision)
    shards = sorted(file for file in files if file.endswith(".parquet"))
    chosen = [pattern] if pattern in files else fnmatch.filter(shards, pattern or "")
    if not chosen:
        tables = dict.fromkeys(
            re.sub(r"-\d+-of-\d+[^/]*\.parquet$", "-*.parquet", s) for s in shards
        )
        raise UserError(
            f"{location} does not name a file of {repo}. After {repo}/, write one of: "
            f"{listing(tables or files)}."
        )
    return [dataset_file(repo, file, cache, revision) for file in chosen]


def scratch(stack: contextlib.ExitStack) -> Path:
    return Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="nlptrials-"))) / "input"


def _spooled(stream: IO[bytes], stack: contextlib.ExitStack) -> Path:
    path = scratch(stack)
    with path.open("wb") as file:
        shutil.copyfileobj(stream, file)
    return path


def _unzipped(packed: Path, source: str, stack: contextlib.ExitStack) -> Path:
    path = scratch(stack)
    try:
        with gzip.open(packed) as stream, path.open("wb") as file:
            while block := stream.read(1 << 20):
                limits.check_expansion(source, packed.stat().st_size, file.tell() + len(block))
                file.write(block)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UserError(f"{source} is a damaged gzip file ({error}). Copy it again.") from None
    return path
