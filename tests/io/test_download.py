import random
import socket
import subprocess
import sys
import time

import pytest

from nlptrials.errors import UserError
from nlptrials.io import download as download_module
from nlptrials.io.cache import Cache
from nlptrials.io.download import download
from support.loopback import sha256

CONTENT = random.Random(0).randbytes(1 << 19)
HALF, SHA256 = len(CONTENT) // 2, sha256(CONTENT)


@pytest.fixture
def url(server):
    server.files["rows.csv"] = CONTENT
    return f"{server.url}/rows.csv"


def starts(server):
    return [start for _, start in server.gets]


def test_a_verified_file_is_fetched_once_and_keeps_its_name(server, url, cold_cache):
    file = download(url, cold_cache, SHA256)
    assert (file.name, file.read_bytes()) == ("rows.csv", CONTENT)
    assert download(url, cold_cache, SHA256) == file and len(server.gets) == 1


@pytest.mark.parametrize("checksum", [SHA256, None])
@pytest.mark.parametrize(
    ("faults", "expected_starts"),
    [([503, 429], [0, 0, 0]), (["cut"], [0, HALF]), (["cut", "no ranges"], [0, HALF])],
)
def test_a_passing_fault_is_retried_from_the_last_byte(
    server, url, cold_cache, faults, expected_starts, checksum
):
    server.faults["rows.csv"] = list(faults)
    assert download(url, cold_cache, checksum).read_bytes() == CONTENT
    assert starts(server) == expected_starts


def test_a_server_that_stalls_is_timed_out(server, url, cold_cache, monkeypatch):
    monkeypatch.setattr(download_module, "TIMEOUT_SECONDS", (10, 1))
    server.faults["rows.csv"] = ["stall"]
    assert download(url, cold_cache, SHA256).read_bytes() == CONTENT


def test_the_waits_between_tries_grow(server, url, cold_cache, monkeypatch):
    waits = []
    monkeypatch.setattr(download_module, "BACKOFF_SECONDS", (1, 2, 4))
    monkeypatch.setattr(download_module.time, "sleep", waits.append)
    server.faults["rows.csv"] = [503] * 3
    download(url, cold_cache, SHA256)
    assert waits == [1, 2, 4]


@pytest.mark.parametrize(
    ("faults", "message"),
    [([404], "answered 404"), ([503] * 5, "503 .* after 5 tries"), (["wrong"] * 2, "SHA-256 is")],
)
def test_a_lasting_fault_is_an_error_and_poisons_nothing(server, url, cold_cache, faults, message):
    server.faults["rows.csv"] = list(faults)
    with pytest.raises(UserError, match=f"rows.csv: .*{message}"):
        download(url, cold_cache, SHA256)
    assert len(server.gets) == len(faults)
    assert download(url, cold_cache, SHA256).read_bytes() == CONTENT


def test_wrong_bytes_in_a_resumed_file_start_it_again(server, url, cold_cache):
    server.faults["rows.csv"] = ["cut", "wrong"]
    assert download(url, cold_cache, SHA256).read_bytes() == CONTENT
    assert starts(server) == [0, HALF, 0]


def test_an_error_shows_no_password_or_signature(loopback_only, server, cold_cache):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}/rows.csv"
        with pytest.raises(UserError, match=f"http://{address}: the connection failed") as raised:
            download(f"http://me:secret@{address}?signature=secret", cold_cache)
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize("mode", ["shared", "per_rank"])
def test_a_killed_downloader_blocks_and_poisons_nothing(server, url, cold_cache, mode):
    server.faults["rows.csv"] = ["stall"]
    script = (
        "from nlptrials.io.download import Cache, download;"
        f"download({url!r}, Cache.open({mode!r}), {SHA256!r})"
    )
    with subprocess.Popen([sys.executable, "-c", script]) as victim:
        while not any(file.stat().st_size == HALF for file in cold_cache.root.rglob("*")):
            assert victim.poll() is None
            time.sleep(0.02)
        victim.kill()
    assert download(url, Cache.open(mode), SHA256).read_bytes() == CONTENT
    if mode == "shared":
        assert starts(server) == [0, HALF]
        assert not [*cold_cache.root.rglob("*.staging"), *cold_cache.root.rglob("*.part")]


def test_a_url_without_a_checksum_follows_its_server(server, url, cold_cache, capsys):
    download(url, cold_cache)
    download(url, cold_cache)
    assert len(server.gets) == 1
    server.files["rows.csv"] = CONTENT[::-1]
    assert download(url, cold_cache).read_bytes() == CONTENT[::-1]
    del server.files["rows.csv"]
    assert download(url, cold_cache).read_bytes() == CONTENT[::-1]
    assert "cached copy is used" in capsys.readouterr().err


def test_a_file_that_changes_during_a_cut_is_not_spliced(server, url, cold_cache, monkeypatch):
    server.faults["rows.csv"] = ["cut"]
    replace = {"rows.csv": CONTENT[::-1]}
    monkeypatch.setattr(download_module.time, "sleep", lambda _: server.files.update(replace))
    assert download(url, cold_cache).read_bytes() == CONTENT[::-1]
