"""Unpacks the one data file of a zip archive."""

import re
import shutil
import zipfile
import zlib
from pathlib import Path, PurePosixPath

from nlptrials.errors import UserError
from nlptrials.io.tables import limits
from nlptrials.io.tables.cells import listing
from nlptrials.io.tables.folders import is_visible

_ABOUT = re.compile(r"(readme|licen[sc]e)(\.\w+)?", re.IGNORECASE)


def is_archive(path: Path) -> bool:
    """False for an xlsx workbook, which is a zip file too, and for one that cannot be opened."""
    try:
        with zipfile.ZipFile(path) as archive:
            return not any(name.endswith("workbook.xml") for name in archive.namelist())
    except (zipfile.BadZipFile, OSError, ValueError, NotImplementedError):
        return False


def unpack(packed: Path, target: Path, source: str) -> str:
    """Writes the file to `target`, and returns its name in the archive."""
    with zipfile.ZipFile(packed) as archive:
        files = [member for member in archive.infolist() if _is_data(member)]
        if len(files) != 1:
            names = listing(file.filename for file in files) or "none"
            raise UserError(
                f"{source} is a zip archive of {len(files):,} files ({names}), and not an xlsx "
                "workbook. Unpack it and name one file or folder, or save the table as xlsx or CSV."
            )
        (file,) = files
        # zipfile stops at the stated size, but inflates bzip2 and LZMA blocks whole.
        limits.check_expansion(source, packed.stat().st_size, file.file_size)
        if file.flag_bits & 1 or file.compress_type > zipfile.ZIP_DEFLATED:
            raise UserError(f"{source} has a password, or an unusual compression. Unpack it.")
        try:
            with archive.open(file) as stream, target.open("wb") as copy:
                shutil.copyfileobj(stream, copy)
        except (zipfile.BadZipFile, EOFError, zlib.error, NotImplementedError) as error:
            raise UserError(f"{source} is a damaged zip file ({error}). Copy it again.") from None
        return listing([file.filename])


def _is_data(member: zipfile.ZipInfo) -> bool:
    path = PurePosixPath(member.filename)
    return not member.is_dir() and is_visible(path) and not _ABOUT.fullmatch(path.name)
