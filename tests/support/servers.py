import hashlib
import json
import socket

import pytest

from nlptrials.io import download
from nlptrials.io.cache import Cache
from support.loopback import serving


@pytest.fixture
def cold_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("NLPTRIALS_CACHE", str(tmp_path / "cache"))
    return Cache.open()


@pytest.fixture
def loopback_only(monkeypatch):
    """Fail the test if it looks up any host but this machine."""
    resolve = socket.getaddrinfo

    def checked(host, *args, **kwargs):
        if host != "127.0.0.1":
            pytest.fail(f"the test reached for {host}")
        return resolve(host, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", checked)
    monkeypatch.setenv("no_proxy", "*")


@pytest.fixture
def server(loopback_only, monkeypatch):
    monkeypatch.setattr(download, "BACKOFF_SECONDS", (0.0,) * len(download.BACKOFF_SECONDS))
    with serving() as running:
        yield running


@pytest.fixture
def publish(server, tmp_path, monkeypatch):
    """Make `server` the Hugging Face hub. `publish(repo, files)` adds a repository to it."""
    from huggingface_hub import constants

    template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "ENDPOINT", server.url)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)

    def add(repo, files, kind="model", commit="c" * 40):
        listing = [
            {"type": "file", "path": name, "size": len(data), "oid": hashlib.sha1(data).hexdigest()}
            for name, data in files.items()
        ]
        prefix = "" if kind == "model" else f"{kind}s/"
        for revision in ("main", commit):
            server.files[f"api/{kind}s/{repo}/tree/{revision}"] = json.dumps(listing).encode()
            for name, data in files.items():
                path = f"{prefix}{repo}/resolve/{revision}/{name}"
                server.files[path] = data
                server.headers[path]["X-Repo-Commit"] = commit

    return add
