"""The one way in which a command writes to the path that its user gave to --out.

output = Output.file(out, keep=inputs)  # Before the work, as it may refuse.
with output.writing() as draft:
    draft.write_text(...)
"""

import contextlib
import dataclasses
import errno
import os
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Self

from nlptrials.errors import UserError
from nlptrials.files import draft_name, drafts, expanded, flush, naming, remove
from nlptrials.runs import layout

_LOCK = ".lock"
_TAKEN = (errno.EEXIST, errno.ENOTEMPTY, errno.ENOTDIR, errno.EISDIR)


@dataclasses.dataclass(frozen=True)
class Kept:
    """A file, or a folder's files, that an output must not replace."""

    path: Path | int  # Or an open file's descriptor.
    what: str  # Completes "--out is FILE, ...".
    size: int | None = None  # If given, it is known by its name and size after a move too.

    def covers(self, file: Path) -> bool:
        name = self.path.name if isinstance(self.path, Path) else None
        moved = (name, self.size) == (file.name, file.stat().st_size)
        return moved or any(_same(self.path, place) for place in (file, *file.parents))


@dataclasses.dataclass(frozen=True)
class Output:
    """A path that is safe to write."""

    path: Path
    is_new: bool = False  # No file was there before the work, so one that came later must stay.

    @classmethod
    def file(cls, out: Path, keep: Iterable[Kept] = ()) -> Self:
        """A file. It may replace an earlier one, unless that is kept, a run's or read-only."""
        output = cls(expanded(out))
        target, run = output.target, _run_of(output.target)
        if os.path.isdir(target):
            raise output._refusal("a folder")
        if run:
            raise output._refusal(f"a file of the run in {run}")
        if not os.path.isfile(target):
            return cls(output.path, is_new=True)._in_a_writable_folder()
        if kept := next((kept for kept in keep if kept.covers(target)), None):
            raise output._refusal(kept.what)
        # Root may write to any file, so the mode counts too.
        if not (target.stat().st_mode & 0o222 and os.access(target, os.W_OK)):
            raise output._refusal("which is read-only")
        return output._in_a_writable_folder()

    @classmethod
    def new_file(cls, out: Path) -> Self:
        if os.path.exists(path := expanded(out)):
            raise UserError(f"{path} exists already. Remove it, or give --out another name.")
        return cls.file(path)

    @classmethod
    def new_folder(cls, out: Path, what: str) -> Self:
        """A folder that is missing or empty. `what` fills it: "an export"."""
        path = expanded(out)
        if os.path.exists(path) and (not path.is_dir() or any(path.iterdir()) or _same(".", path)):
            raise UserError(f"{path} is in use, and {what} overwrites nothing. Name a new folder.")
        return cls(path)._in_a_writable_folder()

    @property
    def target(self) -> Path:
        """Where the bytes go. A symlink stays, and what it points to is replaced."""
        return Path(os.path.realpath(self.path))

    @contextlib.contextmanager
    def writing(self) -> Iterator[Path]:
        """Yield a path to make the file or folder at. It is put in place if the block succeeds."""
        target = self.target
        with naming(self.path):
            if self._is_a_stream():
                yield self.path
                return
            with _parents_made(target), _scratch(target) as folder:
                draft = folder / f"draft{target.suffix}"
                yield draft
                flush(draft)
                if target.exists():
                    with contextlib.suppress(PermissionError):  # Only a member can give the group.
                        os.chown(draft, -1, target.stat().st_gid)
                    shutil.copymode(target, draft)
                self._put_in_place(draft, target)

    def _put_in_place(self, draft: Path, target: Path) -> None:
        try:
            if self.is_new:
                target.touch(exist_ok=False)  # Takes the name, as a rename would not ask.
            draft.replace(target)  # A folder can replace only an empty one.
        except OSError as error:
            if error.errno not in _TAKEN:
                raise
            raise self._refusal("which appeared while the command ran, and was kept") from None

    def _is_a_stream(self) -> bool:
        """A pipe, a device, or the file that /dev/stdout stands for: none can be replaced."""
        special = not (os.path.isfile(self.path) or os.path.isdir(self.path))
        return os.path.exists(self.path) and (special or _same(1, self.path))

    def _in_a_writable_folder(self) -> Self:
        folder = next(parent for parent in self.target.parents if os.path.exists(parent))
        if not folder.is_dir():
            raise self._refusal(f"and {folder} is not a folder")
        if not (os.access(folder, os.W_OK) or self._is_a_stream()):
            raise self._refusal(f"and {folder} is read-only")
        return self

    def _refusal(self, reason: str) -> UserError:
        return UserError(f"--out is {self.path}, {reason}. Name another path.")


def _same(one: Path | str | int, other: Path) -> bool:
    try:
        return os.path.samestat(os.stat(one), os.stat(other))
    except (OSError, ValueError):  # It is missing, or is no path at all.
        return False


def _run_of(path: Path) -> Path | None:
    """The run folder that `path` is a part of. A user's own file may lie beside a run's."""
    for part in (path, *path.parents):
        is_ours = part.name in (*layout.FILES, layout.MARK, layout.LOCK)
        if is_ours and os.path.exists(part.parent / layout.MARK):
            return part.parent
    return None


@contextlib.contextmanager
def _parents_made(target: Path) -> Iterator[None]:
    missing = [folder for folder in target.parents if not folder.exists()]
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        yield
    except BaseException:
        for folder in missing:
            with contextlib.suppress(OSError):  # Another program has put something in it.
                folder.rmdir()
        raise


@contextlib.contextmanager
def _scratch(target: Path) -> Iterator[Path]:
    """A private folder beside the target. Its lock tells a live writer's from a killed one's."""
    from filelock import FileLock, Timeout  # Imports asyncio, and --help should be quick.

    for earlier in drafts(target.parent, [target.name]):
        with contextlib.suppress(Timeout, PermissionError):
            if earlier.is_dir():
                FileLock(earlier / _LOCK).acquire(timeout=0).lock.release()
            remove(earlier)
    folder = draft_name(target)
    folder.mkdir(0o700)
    try:
        with FileLock(folder / _LOCK):
            yield folder
    finally:
        remove(folder)
