import json
import socket

import pytest
from huggingface_hub import HfApi, constants
from huggingface_hub.errors import GatedRepoError

from nlptrials.errors import UserError
from nlptrials.io import hub
from nlptrials.io.cache import Cache
from nlptrials.io.hub import dataset_file, dataset_files, model_folder

SMALL = {"config.json": b"{}", "tokenizer_config.json": b"{ }", "vocab.txt": b"a\nb\n"}
MODEL = SMALL | {"model.safetensors": b"weights"}
UNWANTED = {"pytorch_model.bin": b"pickle", "modeling.py": b"code", "onnx/config.json": b"other"}


def contents(folder):
    return {str(f.relative_to(folder)): f.read_bytes() for f in folder.rglob("*") if f.is_file()}


def test_a_model_comes_without_its_code_and_then_needs_no_hub(publish, server, cold_cache):
    publish("org/model", MODEL | UNWANTED)
    assert contents(model_folder("org/model", cold_cache, weights=False)) == SMALL
    assert contents(model_folder("org/model", cold_cache)) == MODEL
    server.files.clear()
    server.gets.clear()
    assert contents(model_folder("org/model", cold_cache)) == MODEL
    assert not server.gets


def test_older_weights_serve_when_there_are_no_safetensors(publish, cold_cache):
    files = SMALL | {"pytorch_model.bin": b"weights"}
    publish("org/model", files)
    assert contents(model_folder("org/model", cold_cache)) == files


def test_a_missing_shard_is_fetched(publish, cold_cache):
    shards = {f"model-0000{n}-of-00002.safetensors": b"shard %d" % n for n in (1, 2)}
    index = json.dumps({"weight_map": dict(enumerate(shards))}).encode()
    files = SMALL | shards | {"model.safetensors.index.json": index}
    publish("org/model", files)
    (model_folder("org/model", cold_cache) / "model-00002-of-00002.safetensors").unlink()
    assert contents(model_folder("org/model", cold_cache)) == files


ENCODER = {"modules.json": b"[]", "1_Pooling/config.json": b"{}", "sentence_bert_config.json": b"1"}


def test_a_sentence_encoder_comes_with_the_files_that_say_how_it_reads(publish, cold_cache):
    publish("org/model", MODEL | ENCODER | {"2_Dense/model.safetensors": b"unused"})
    assert contents(model_folder("org/model", cold_cache)) == MODEL | ENCODER


def test_an_encoder_that_transformers_has_cached_gets_them_once(publish, server, cold_cache):
    publish("org/model", MODEL | ENCODER)
    publish("org/plain", MODEL)
    for repo in ("org/model", "org/plain"):
        for name in MODEL:
            HfApi().hf_hub_download(repo, name)
    assert contents(model_folder("org/model", cold_cache)) == MODEL | ENCODER
    assert contents(model_folder("org/plain", cold_cache)) == MODEL
    hub._complete_encoder.cache_clear()  # As in a new process.
    server.gets.clear()
    assert contents(model_folder("org/plain", cold_cache)) == MODEL
    assert not server.gets


def test_a_model_that_transformers_has_cached_needs_no_hub(publish, server, cold_cache):
    publish("org/model", MODEL | ENCODER)
    for name in MODEL:
        HfApi().hf_hub_download("org/model", name)
    server.files.clear()
    assert contents(model_folder("org/model", cold_cache)) == MODEL


def test_a_cached_model_does_not_wait_for_a_silent_hub(publish, cold_cache, monkeypatch):
    publish("org/model", MODEL)
    for name in MODEL:
        HfApi().hf_hub_download("org/model", name)
    monkeypatch.setattr(hub, "SECONDS_TO_ASK", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        monkeypatch.setattr(constants, "ENDPOINT", url)
        template = url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        assert contents(model_folder("org/model", cold_cache)) == MODEL


def test_per_rank_models_stay_in_the_ranks_own_cache(publish, cold_cache, monkeypatch):
    publish("org/model", MODEL)
    monkeypatch.setenv("RANK", "3")
    folder = model_folder("org/model", Cache.open("per_rank"))
    assert folder.is_relative_to(cold_cache.root / "rank-3")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("org/misspelt", "org/misspelt .* 404. Check the spelling"),
        ("org/weightless", "has no model.safetensors"),
        ("org/adapters", "hf download org/adapters --local-dir"),
        ("./runs/gone", "neither a folder nor a hub name"),
        ("", "neither a folder nor a hub name"),
    ],
)
def test_a_model_that_is_not_to_be_had_is_the_users_error(publish, cold_cache, name, message):
    publish("org/weightless", SMALL)
    publish("org/adapters", {"adapter_config.json": b"{}", "adapter_model.safetensors": b"0"})
    with pytest.raises(UserError, match=message):
        model_folder(name, cold_cache)


def test_a_data_set_is_listed_from_the_cache_when_the_hub_is_gone(publish, server, cold_cache):
    publish("org/rows", {"data/train.csv": b"a,b", "README.md": b"hi"}, kind="dataset")
    assert dataset_files("org/rows", cold_cache) == ["data/train.csv", "README.md"]
    assert dataset_file("org/rows", "data/train.csv", cold_cache).read_bytes() == b"a,b"
    server.files.clear()
    assert dataset_files("org/rows", cold_cache) == ["data/train.csv"]


def test_a_cache_that_holds_only_the_tokenizer_gets_the_rest(publish, cold_cache):
    publish("org/model", MODEL)
    (model_folder("org/model", cold_cache, weights=False) / "config.json").unlink()
    assert contents(model_folder("org/model", cold_cache, weights=False)) == SMALL


def test_a_mistyped_run_folder_is_named_as_one(publish, cold_cache, tmp_path, monkeypatch):
    (tmp_path / "runs" / "reviews").mkdir(parents=True)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match=r"no folder runs/review\. Did you mean runs/reviews"):
        model_folder("runs/review", cold_cache)


def test_a_private_model_asks_for_a_token_that_a_container_can_see(publish, server, cold_cache):
    server.faults["api/models/org/private/tree/main"] = [401]
    with pytest.raises(UserError, match="if it is private, set HF_TOKEN"):
        model_folder("org/private", cold_cache)


def test_a_gated_model_asks_for_a_token_too(publish, cold_cache, monkeypatch):
    def refuse(*_, **__):
        raise GatedRepoError.__new__(GatedRepoError)

    publish("org/gated", MODEL)
    monkeypatch.setattr(HfApi, "hf_hub_download", refuse)
    with pytest.raises(UserError, match=r"it is gated.* set HF_TOKEN"):
        model_folder("org/gated", cold_cache)
