"""Models and data files from the Hugging Face hub. What is already cached needs no network."""

import contextlib
import fnmatch
import functools
import json
import os
from collections.abc import Iterator
from pathlib import Path

from nlptrials.config.section import suggest
from nlptrials.errors import UserError, first_line
from nlptrials.io.cache import Cache
from nlptrials.io.download import DownloadFailed

SETTINGS = ("config.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json")
# Files are fetched in this order, and weights last. So a cached vocabulary means that the other
# tokenizer files are there, even if the download was killed or another rank is still at it.
TOKENIZER_PARTS = ("merges.txt", "bpe.codes")
VOCABULARIES = ("tokenizer.json", "vocab.txt", "vocab.json", "*.model")
# What sentence-transformers saves beside a model, to say how it is read. The list of modules is
# fetched last, so where it is cached the others are too.
ENCODER_FILES = (
    *("*_Pooling/config.json", "sentence_bert_config.json", "config_sentence_transformers.json"),
    *("README.md", "modules.json"),
)
WEIGHTS = ("model.safetensors", "pytorch_model.bin")  # Best first. Either may be in shards.
SECONDS_TO_ASK = 3.0  # About a model that is cached, and so can be used without an answer.
LOG_IN = "set HF_TOKEN to an access token (a cluster's containers do not see `hf auth login`)"


def model_folder(name_or_path: str, cache: Cache, weights: bool = True) -> Path:
    """A local folder as it is, or a hub model's config, tokenizer and weights. Never its code."""
    path = Path(os.path.expanduser(name_or_path))
    if name_or_path and os.path.isdir(path):
        return path
    if os.path.exists(path) or not is_hub_name(name_or_path):
        raise UserError(
            f"{name_or_path!r} is neither a folder nor a hub name. Name the folder that holds "
            "config.json, or a model such as distilbert/distilbert-base-uncased."
        )
    repo = _Repo(name_or_path, "model", cache)
    cached = repo.cached_folder()
    if cached and not _is_usable(cached, weights):
        cached = None
    held = _names(cached)
    if cached and "config.json" in held and _matching(held, VOCABULARIES):
        if "modules.json" not in held:
            _complete_encoder(name_or_path, cached, cache)
        return cached
    try:
        return _fetch_model(repo, weights)
    except DownloadFailed as error:
        if cached:  # It may be a model that has no tokenizer.
            return cached
        raise DownloadFailed(f"{_near_miss(path)}{error}") from error


def _near_miss(path: Path) -> str:
    """Suggest a nearby folder, since a mistyped runs/NAME looks like a hub name."""
    beside = [str(each) for each in path.parent.glob("*/") if path.parent != Path()]
    return f"There is no folder {path}. {suggest(path, sorted(beside)[:50])} " if beside else ""


def model_files(folder: Path, weights: bool = True) -> list[str]:
    """The files of a hub snapshot that a trial reads."""
    return _needed(_names(folder), weights)


def dataset_file(repo: str, path: str, cache: Cache, revision: str | None = None) -> Path:
    return _Repo(repo, "dataset", cache).fetch(path, revision)


def dataset_files(repo: str, cache: Cache, revision: str | None = None) -> list[str]:
    """The paths in a data set's repository; with no network, those already downloaded."""
    source = _Repo(repo, "dataset", cache)
    try:
        return source.files(revision)
    except DownloadFailed:
        if held := _names(source.cached_folder(revision)):
            return held
        raise


class _Repo:
    """A model's or a data set's repository, through huggingface_hub's own calls."""

    def __init__(self, name: str, kind: str, cache: Cache) -> None:
        from huggingface_hub import HfApi

        self.name, self.kind, self.cache, self.api = name, kind, cache, HfApi()
        self.store = None if cache.shared else cache.root / "hub"

    def files(self, revision: str | None = None) -> list[str]:
        with self.explained():
            return self.api.list_repo_files(self.name, repo_type=self.kind, revision=revision)

    def has(self, path: str, revision: str) -> bool:
        """Asks in one request, which a silent network cannot hold up for long."""
        from huggingface_hub import errors, hf_hub_url

        url = hf_hub_url(self.name, path, repo_type=self.kind, revision=revision)
        with self.explained():
            try:
                self.api.get_hf_file_metadata(url=url, timeout=SECONDS_TO_ASK)
            except errors.HfHubHTTPError as error:
                if error.response.status_code == 404:
                    return False
                raise
        return True

    def cached_folder(self, revision: str | None = None) -> Path | None:
        try:
            folder = self.api.snapshot_download(
                self.name,
                repo_type=self.kind,
                revision=revision,
                cache_dir=self.store,
                local_files_only=True,
                ignore_patterns="*",  # A part of the repository will do.
            )
        except (OSError, ValueError):
            return None
        return Path(folder)

    def fetch(self, path: str, revision: str | None = None) -> Path:
        with self.explained():
            file = self.api.hf_hub_download(
                self.name, path, repo_type=self.kind, revision=revision, cache_dir=self.store
            )
        return Path(file)

    @contextlib.contextmanager
    def explained(self) -> Iterator[None]:
        from huggingface_hub import errors

        try:
            yield
        # The hub's HTTP library, and so the classes of its errors, change between releases.
        except Exception as error:
            answered = error if hasattr(error, "response") else error.__cause__
            status = getattr(getattr(answered, "response", None), "status_code", None)
            if isinstance(error, errors.GatedRepoError):
                cause = f"it is gated. Accept its terms on its page, and {LOG_IN}"
            elif status in (401, 403, 404):
                cause = f"the hub answered {status}. Check the spelling; if it is private, {LOG_IN}"
            elif isinstance(error, OSError) and error.filename:
                cause = f"{error}. Set HF_HOME to a folder that you can write and that has room"
            else:
                reason = first_line(error).partition(". ")[0].rstrip(".")
                cause = f"{reason or type(error).__name__}. Check the network and HF_HUB_OFFLINE"
            raise DownloadFailed(
                f"Cannot get the {self.kind} {self.name} from the Hugging Face hub: {cause}, "
                "or name a local copy."
            ) from error


def _fetch_model(repo: _Repo, weights: bool) -> Path:
    listed = repo.files()
    if "adapter_config.json" in listed and not _weight_files(listed):
        raise UserError(
            f"{repo.name} on the hub holds adapters, which open only from a folder. Run "
            f"`hf download {repo.name} --local-dir adapters`, and name that folder."
        )
    needed = _needed(listed, weights)
    if not needed or (weights and not _weight_files(listed)):
        raise UserError(
            f"{repo.name} on the hub has no {' or '.join(WEIGHTS if needed else SETTINGS[:2])}. "
            "Name a model in the format of transformers."
        )
    paths = [*_encoder_files(listed), *needed]
    folders = {repo.fetch(path).parents[path.count("/")] for path in paths}
    if len(folders) > 1:  # They are of two commits: the model was updated during the download.
        return _fetch_model(repo, weights)
    folder = folders.pop()
    repo.cache.entry("listed", str(folder), lambda _: None)
    return folder


@functools.cache
def _complete_encoder(name: str, snapshot: Path, cache: Cache) -> None:
    """transformers caches a model without sentence-transformers' files, so the hub is asked once.

    With no network the snapshot serves as it is, and this process does not ask again.
    """
    repo, commit = _Repo(name, "model", cache), snapshot.name

    def fetch(_: Path) -> None:
        if repo.has("modules.json", commit):
            for path in _encoder_files(repo.files(commit)):
                repo.fetch(path, commit)

    with contextlib.suppress(DownloadFailed):
        cache.entry("listed", str(snapshot), fetch)


def _encoder_files(names: list[str]) -> list[str]:
    if "modules.json" not in names:
        return []
    return [name for pattern in ENCODER_FILES for name in fnmatch.filter(names, pattern)]


def is_hub_name(name: str) -> bool:
    from huggingface_hub.utils import validate_repo_id  # type: ignore[attr-defined]

    try:
        validate_repo_id(name)
    except ValueError:
        return False
    return True


def _names(folder: Path | None) -> list[str]:
    if folder is None:
        return []
    return sorted(f.relative_to(folder).as_posix() for f in folder.rglob("*") if f.is_file())


def _matching(names: list[str], patterns: tuple[str, ...]) -> list[str]:
    top = [name for name in names if "/" not in name]
    return [name for pattern in patterns for name in fnmatch.filter(top, pattern)]


def _needed(names: list[str], weights: bool) -> list[str]:
    small = _matching(names, (*SETTINGS, *TOKENIZER_PARTS, *VOCABULARIES))
    return small + _weight_files(names) if weights else small


def _weight_files(names: list[str]) -> list[str]:
    for whole in WEIGHTS:
        if whole in names:
            return [whole]
        if f"{whole}.index.json" in names:
            return _matching(names, (whole.replace(".", "-*-of-*."), f"{whole}.index.json"))
    return []


def _is_usable(folder: Path, weights: bool) -> bool:
    """Whether a cached model has files, and all the shards of any weights that are needed."""
    held = model_files(folder, weights)
    if not held:
        return False
    files = _weight_files(held)
    if not files or not files[-1].endswith(".json"):
        return bool(files) or not weights
    try:
        return set(json.loads((folder / files[-1]).read_bytes())["weight_map"].values()) <= {*held}
    except (ValueError, KeyError):
        return False
