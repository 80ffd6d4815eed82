import dataclasses
import io
import json
import os
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from nlptrials.config.data import DataConfig
from nlptrials.data.benchmarks import BENCHMARKS, load_benchmark, load_dev, load_test
from nlptrials.errors import UserError
from support.loopback import sha256
from support.made_up import MRPC, SST2, write

REAL_DATA = os.environ.get("NLPTRIALS_DATA")
RANK = """
import json, sys
from nlptrials.config.data import DataConfig
from nlptrials.data.benchmarks import BENCHMARKS, load_benchmark
from nlptrials.io.cache import Cache
BENCHMARKS["mrpc"].urls.update(json.loads(sys.argv[1]))
print("ready", flush=True)
sys.stdin.read()
print(*load_benchmark(DataConfig(task="mrpc"), Cache.open()).rows().values())
"""


@pytest.fixture(autouse=True)
def no_local_copies(tmp_path, monkeypatch, loopback_only):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("NLPTRIALS_DATA", raising=False)
    monkeypatch.delenv("NLPTRIALS_MIRROR", raising=False)


@pytest.fixture
def host(server, monkeypatch):
    """Make `server` the publisher of a benchmark's one archive."""

    def serve(task, name, content):
        server.files[f"official/{name}"] = content
        urls = {f"{server.url}/official/{name}": sha256(content)}
        monkeypatch.setitem(BENCHMARKS, task, dataclasses.replace(BENCHMARKS[task], urls=urls))

    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, text in (SST2 | {"original/notes.txt": "unused"}).items():
            archive.writestr(f"SST-2/{name}", text)
    serve("sst2", "SST-2.zip", packed.getvalue())
    return serve


def parquet(**columns):
    buffer = io.BytesIO()
    pq.write_table(pa.table(columns), buffer)
    return buffer.getvalue()


def test_the_search_goes_from_root_to_the_environment_to_data(tmp_path, cold_cache, monkeypatch):
    for root in "named", "environment", "data":
        write(tmp_path / root / "glue/SST-2", {"dev.tsv": f"sentence\tlabel\n{root}\t1\n"})

    def found(**keys):
        return load_dev(DataConfig(task="sst2", **keys), cold_cache)[1][""].texts[0][0].as_py()

    assert found() == "data"
    monkeypatch.setenv("NLPTRIALS_DATA", str(tmp_path / "environment"))
    assert found() == found(root="absent") == "environment"
    assert (
        found(root="named") == found(root="named/glue") == found(root="named/glue/SST-2") == "named"
    )


def test_a_download_is_kept_for_runs_that_may_not_download(host, server, cold_cache):
    assert load_benchmark(DataConfig(task="sst2"), cold_cache).rows() == {
        "train": 4,
        "validation": 2,
    }
    assert (
        len(load_test(DataConfig(task="sst2", download_data=False), cold_cache)["SST-2.tsv"]) == 1
    )
    assert len(server.gets) == 1


def test_imdb_is_downloaded_as_a_tar_file(host, tmp_path, cold_cache):
    write(tmp_path / "made", {f"{split}/pos/1_9.txt": "Grand." for split in ("train", "test")})
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        archive.add(tmp_path / "made", "aclImdb")
    host("imdb", "aclImdb_v1.tar.gz", packed.getvalue())
    corpus = load_benchmark(DataConfig(task="imdb"), cold_cache)
    assert corpus.preview == [{"text": "Grand.", "label": "positive"}]


def test_with_no_copy_and_no_download_the_folder_to_fill_is_named(
    host, server, tmp_path, cold_cache
):
    with pytest.raises(UserError, match=f"train.tsv and dev.tsv in {tmp_path}/data/glue/SST-2"):
        load_benchmark(DataConfig(task="sst2", download_data=False), cold_cache)
    assert not server.gets


def test_the_hub_stands_in_for_a_dead_url(host, server, publish, cold_cache):
    del server.files["official/SST-2.zip"]
    with pytest.raises(UserError, match=r"(?s)SST-2\.zip: .*404.*nyu-mll/glue.*Put train\.tsv"):
        load_benchmark(DataConfig(task="sst2"), cold_cache)
    files = {
        "sst2/train-00000-of-00001.parquet": parquet(sentence=["fine", "poor"], label=[1, 0]),
        "sst2/validation-00000-of-00001.parquet": parquet(sentence=["good"], label=[1]),
        "sst2/test-00000-of-00001.parquet": parquet(
            sentence=["b", "a"], label=[-1, -1], idx=[1, 0]
        ),
    }
    publish("nyu-mll/glue", files, "dataset", BENCHMARKS["sst2"].hub.revision)
    corpus = load_benchmark(DataConfig(task="sst2"), cold_cache)
    assert [row["label"] for row in corpus.preview] == ["positive", "negative"]
    server.gets.clear()
    test = load_test(DataConfig(task="sst2"), cold_cache)["SST-2.tsv"]
    assert (test.texts[0].to_pylist(), test.targets, server.gets) == (["a", "b"], None, [])


def test_a_mirror_is_the_only_source_tried(host, server, publish, cold_cache, monkeypatch):
    monkeypatch.setenv("NLPTRIALS_MIRROR", f"{server.url}/mirror/")
    with pytest.raises(UserError, match="404") as raised:
        load_benchmark(DataConfig(task="sst2"), cold_cache)
    assert server.gets == [("mirror/SST-2.zip", 0)] and "hub" not in str(raised.value).split()


@pytest.mark.parametrize("real", [False, pytest.param(True, marks=pytest.mark.real_data)])
def test_four_processes_on_a_cold_cache_fetch_each_file_once(server, cold_cache, monkeypatch, real):
    monkeypatch.setenv("NLPTRIALS_MIRROR", server.url)
    if real:  # The published checksums stand.
        folder = Path(__file__).parents[2] / REAL_DATA / "glue/MRPC"
        server.files = {name: (folder / name.removeprefix("mrpc_")).read_bytes() for name in MRPC}
        checksums = {}
    else:
        server.files = {name: text.encode() for name, text in MRPC.items()}
        checksums = {u: sha256(server.files[u.rpartition("/")[2]]) for u in BENCHMARKS["mrpc"].urls}
    ranks = [
        subprocess.Popen(
            [sys.executable, "-c", RANK, json.dumps(checksums)],
            env=os.environ | {"RANK": str(rank)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        for rank in range(4)
    ]
    assert [rank.stdout.readline() for rank in ranks] == ["ready\n"] * 4
    for rank in ranks:
        rank.stdin.close()
    assert [rank.stdout.read() for rank in ranks] == ["3668 408\n" if real else "3 1\n"] * 4
    assert [rank.wait() for rank in ranks] == [0] * 4
    assert sorted(server.gets) == sorted((name, 0) for name in MRPC)
