"""Decides where each of a bundle's files goes: in the upload, or in the folder to bind-mount."""

import shutil
from collections.abc import Mapping
from pathlib import Path

from nlptrials.errors import UserError

OFFLINE = "offline"
# Determined takes 95 MiB. The last one is left for the config, the hook and the files' names.
UPLOAD_BYTES = 94 << 20

Files = Mapping[str, Path]  # By their names inside one folder.


class Stage:
    """Each method takes a folder's files, and returns the path at which a trial finds it."""

    def __init__(self, target: Path, offline: bool) -> None:
        self.offline = offline
        self.mount = target / OFFLINE  # The same on the host and in the container.
        self.upload_bytes = 0
        self._copies: dict[Path, Path] = {}

    def upload(self, folder: str, files: Files) -> str:
        size = sum(file.stat().st_size for file in files.values())
        if self.upload_bytes + size > UPLOAD_BYTES:
            if self.offline:
                return self.bulky(folder, files)
            largest = max(files.values(), key=lambda file: file.stat().st_size)
            raise UserError(
                f"With {largest}, the upload would be {(self.upload_bytes + size) / 2**20:,.0f} "
                "MiB, and Determined takes 95 at most. Add --offline, which puts large files in "
                "a folder to bind-mount, or name a path under one of your own bind_mounts."
            )
        self.upload_bytes += size
        self._copies |= {Path(folder, name): file for name, file in files.items()}
        return folder

    def bulky(self, folder: str, files: Files) -> str:
        """Put in the mount if there is one, as every checkpoint holds a copy of the upload."""
        if not self.offline:
            return self.upload(folder, files)
        self._copies |= {Path(OFFLINE, folder, name): file for name, file in files.items()}
        return str(self.mount / folder)

    def write(self, draft: Path) -> None:
        for name, file in self._copies.items():
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, draft / name)
