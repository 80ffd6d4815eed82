"""Whether a benchmark may be downloaded, and from where."""

import os

from nlptrials.config.data import DataConfig
from nlptrials.io.download import DownloadFailed


def allow_download(data: DataConfig) -> None:
    if not data.download_data:
        raise DownloadFailed("data.download_data is false, so nothing is downloaded.")


def mirror() -> str:
    return os.environ.get("NLPTRIALS_MIRROR", "")


def mirrored(url: str) -> str:
    return f"{mirror().rstrip('/')}/{url.rpartition('/')[2]}" if mirror() else url
