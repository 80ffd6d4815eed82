"""Fetches a URL into the cache, with timeouts, retries, resumption and a checksum."""

from __future__ import annotations

import hashlib
import re
import time
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlsplit

from nlptrials import console
from nlptrials.errors import UserError
from nlptrials.io.cache import Cache

if TYPE_CHECKING:
    import requests  # Slow to import, and most commands download nothing.

TIMEOUT_SECONDS = (10.0, 60.0)  # To connect, and between two reads.
BACKOFF_SECONDS = (0.5, 1.0, 2.0, 4.0)
MAX_RESUMPTIONS = 100
CHUNK_BYTES = 1 << 16
RETRY_STATUSES = (408, 425, 429, 500, 502, 503, 504)
VERSION = ".version"
_AS_STORED = {"Accept-Encoding": "identity"}  # Ranges and lengths count the bytes on the wire.


class DownloadFailed(UserError):
    """This source cannot supply the file. Another one might."""


class _Retryable(Exception):
    """A failure that may be temporary, so the download is tried again."""


def download(url: str, cache: Cache, sha256: str | None = None) -> Path:
    """Return a local copy, under the URL's own file name.

    With a checksum, a cached copy needs no network. Without one, the server is asked whether the
    file has changed, and the cached copy is used if it cannot say.
    """
    try:
        name = _file_name(url)
    except ValueError as error:
        raise DownloadFailed(f"{url} is not a URL: {error}. Correct it.") from None

    def build(staging: Path) -> None:
        # Resume a killed process's download only if a checksum will verify its bytes, and the
        # lock keeps other processes from writing to them.
        inherits = sha256 and cache.shared
        part = staging.with_name(f".{sha256}-{name}.part") if inherits else staging / name
        version = _Transfer(url, part, sha256).finish()
        part.replace(staging / name)
        (staging / VERSION).write_text(version, encoding="utf-8")

    def current(folder: Path) -> bool:
        return bool(sha256) or _unchanged(url, (folder / VERSION).read_text(encoding="utf-8"))

    return cache.entry("downloads", f"{sha256 or url} {name}", build, current) / name


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _file_name(url: str) -> str:
    last = unquote(urlsplit(url).path.rpartition("/")[2])
    return re.sub(r"[^A-Za-z0-9._-]", "_", last)[-100:].lstrip(".") or "download"


def shown_url(url: str) -> str:
    """The URL without a password or a signed query, which do not belong in logs."""
    parts = urlsplit(url)
    return parts._replace(netloc=parts.netloc.rpartition("@")[2], query="").geturl()


def _version(response: requests.Response) -> str:
    return "\n".join(response.headers.get(name, "") for name in ("ETag", "Last-Modified"))


def _unchanged(url: str, version: str) -> bool:
    import requests

    try:
        response = requests.head(
            url, headers=_AS_STORED, timeout=TIMEOUT_SECONDS, allow_redirects=True
        )
        response.raise_for_status()
    except requests.RequestException:
        version = ""
    if not version.strip():
        console.warn(
            f"Cannot tell whether {shown_url(url)} has changed, so the cached copy is used."
        )
        return True
    return _version(response) == version


class _Transfer:
    """Downloads one file to `part`, and resumes from its last byte after a failure."""

    def __init__(self, url: str, part: Path, sha256: str | None) -> None:
        self.url, self.part, self.sha256 = url, part, sha256
        self.version = ""
        self.mismatches = 0

    def finish(self) -> str:
        """Download the file, and return its ETag and Last-Modified."""
        console.say(f"Downloading {shown_url(self.url)}")
        failures, resumptions, furthest = 0, 0, self._bytes_held()
        while True:
            try:
                self._attempt()
                self._verify()
                return self.version
            except _Retryable as error:
                if self._bytes_held() > furthest and resumptions < MAX_RESUMPTIONS:
                    failures, resumptions, furthest = 0, resumptions + 1, self._bytes_held()
                if failures == len(BACKOFF_SECONDS):
                    raise self._failed(
                        f"{error}, after {failures + 1} tries", "Check the network, and try again"
                    ) from None
                time.sleep(BACKOFF_SECONDS[failures])
                failures += 1

    def _bytes_held(self) -> int:
        return self.part.stat().st_size if self.part.exists() else 0

    def _attempt(self) -> None:
        import requests

        held = self._bytes_held() if self.sha256 or self.version.strip() else 0
        headers = {**_AS_STORED, "Range": f"bytes={held}-"} if held else _AS_STORED
        try:
            with requests.get(
                self.url, headers=headers, stream=True, timeout=TIMEOUT_SECONDS
            ) as response:
                self._receive(response, self._offset(response, held))
        except DownloadFailed:
            raise
        except requests.exceptions.SSLError:
            raise self._failed(
                "no trusted TLS connection could be made",
                "Behind a proxy, set REQUESTS_CA_BUNDLE to its certificate",
            ) from None
        except requests.Timeout:
            raise _Retryable("the server did not answer in time") from None
        except (requests.ConnectionError, requests.exceptions.ChunkedEncodingError):
            raise _Retryable("the connection failed or was cut") from None
        except (requests.RequestException, ValueError) as error:
            raise self._failed(type(error).__name__, "Check the address") from None

    def _offset(self, response: requests.Response, held: int) -> int:
        """Where in the file the response's body starts."""
        status = response.status_code
        answer = f"the server answered {status} {response.reason}"
        if status in RETRY_STATUSES:
            raise _Retryable(answer)
        if status == 200:
            self.version = _version(response)
            return 0
        if not held or status not in (206, 416):
            raise self._failed(answer, "Check the address, and that you may read it")
        follows = response.headers.get("Content-Range", "").startswith(f"bytes {held}-")
        if follows and (self.sha256 or _version(response) == self.version):
            return held
        self.part.unlink()
        raise _Retryable("the server could not resume the file")

    def _receive(self, response: requests.Response, offset: int) -> None:
        length = response.headers.get("Content-Length", "")
        encoded = response.headers.get("Content-Encoding", "identity") != "identity"
        total = offset + int(length) if length.isdecimal() and not encoded else None
        title = _file_name(self.url)
        with (
            self.part.open("ab" if offset else "wb") as file,
            console.progress(title, total and total // 1000, "kB", offset // 1000) as bar,
        ):
            for chunk in response.iter_content(CHUNK_BYTES):
                file.write(chunk)
                file.flush()
                bar.update(file.tell() // 1000 - bar.n)

    def _verify(self) -> None:
        if self.sha256 and (found := file_sha256(self.part)) != self.sha256:
            self.part.unlink()
            self.mismatches += 1
            reason = f"its SHA-256 is {found}, not {self.sha256}"
            if self.mismatches == 1:
                raise _Retryable(reason)
            raise self._failed(reason, "The server holds another file: use another source")

    def _failed(self, reason: str, fix: str) -> DownloadFailed:
        return DownloadFailed(f"Cannot download {shown_url(self.url)}: {reason}. {fix}.")
