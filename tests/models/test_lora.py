import json
import shutil
import sys
import threading
from pathlib import Path

import numpy as np
import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import nlptrials
from nlptrials import UserError
from nlptrials.models import merge
from nlptrials.runs.predictions import read_predictions
from support.checkpoints import edit_json
from support.crash import fit_until_a_crash
from support.forward import LOUD, TEXTS
from support.full_disk import no_file_over
from support.gpu_stand_in import as_on_a_gpu
from support.tiny import ROOT, sample_rows, write_csv
from support.training import LSTM, changed, fit, last_checkpoint, losses, make_trial, write_config

TINY_BERT = "google/bert_uncased_L-2_H-128_A-2"


@pytest.fixture
def lora(tiny, config):
    steps = {"num_training_steps": 6, "validation_interval": 6, "global_batch_size": 8}
    data = {"max_train_rows": 27, "max_validation_rows": 8}
    return changed(config, data, model_name_or_path=tiny("bert", **LOUD), lora_rank=2, **steps)


def logits_of(model, texts=TEXTS):
    return [row["logits"] for row in nlptrials.load(model).predict(texts, logits=True)]


def logits_of_peft(network, base):
    inputs = transformers.AutoTokenizer.from_pretrained(base)(TEXTS, padding=True)
    return network.eval()(**inputs.convert_to_tensors("pt")).logits.detach()


@pytest.mark.parametrize("graphs", [False, True])
@pytest.mark.parametrize(
    "name", ["modernbert", pytest.param(TINY_BERT, marks=pytest.mark.hub(TINY_BERT))]
)
def test_twenty_steps_give_pefts_own_losses(lora, tiny, tmp_path, monkeypatch, name, graphs):
    if graphs:
        as_on_a_gpu(monkeypatch)
    base = name if name == TINY_BERT else tiny(name, **LOUD)
    settings = {"dropout": 0, "weight_decay": 0, "schedule": "constant", "warmup_ratio": 0}
    trial = make_trial(lora, tmp_path, model_name_or_path=base, **settings)
    ours = trial.model.train().network
    plain = transformers.AutoModelForSequenceClassification.from_pretrained(
        base, config=ours.config
    )
    layers = r".*\.(layer|layers)\.\d+\..*(query|key|value|dense|Wqkv|Wi|Wo)"
    config = peft.LoraConfig(r=2, lora_alpha=4, target_modules=layers)
    theirs = peft.get_peft_model(plain, config)
    plain.load_state_dict(ours.state_dict())
    for key, weight in plain.named_parameters():
        weight.requires_grad_(
            any(part in key for part in ("lora_", "pooler", "head", "classifier"))
        )
    optimizer = torch.optim.AdamW(theirs.parameters(), 3e-3, weight_decay=0)
    for _, step in zip(range(20), trial.build_training_data_loader(), strict=False):
        (part,) = step.micro_batches
        ids, mask, _ = trial.model.padded_inputs(part.batch)
        expected = theirs(input_ids=ids, attention_mask=mask, labels=trial.targets(part)).loss
        expected.backward()
        torch.nn.utils.clip_grad_norm_(theirs.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        trial.train_batch(step, 0, step.done)
        assert trial.updater.loss.item() == pytest.approx(expected.item(), abs=1e-4)
    assert all(w.abs().max() > 0.01 for key, w in ours.named_parameters() if "lora_B" in key)


def test_a_checkpoint_holds_adapters_and_the_head_and_peft_opens_it(lora, tmp_path):
    fit(lora, tmp_path)
    checkpoint, base = last_checkpoint(tmp_path), lora["hyperparameters"]["model_name_or_path"]
    (state,) = torch.load(checkpoint / "state_dict.pth")["models_state_dict"]
    (file,) = checkpoint.glob("model/*.safetensors")
    for names in (state, load_file(file)):
        assert len(names) == 2 * 6 * 2 + 4
        assert all(
            any(part in name for part in ("lora_", "pooler", "classifier")) for name in names
        )
    kind = transformers.AutoModelForSequenceClassification
    adapted = peft.PeftModel.from_pretrained(kind.from_pretrained(base, num_labels=4), file.parent)
    for network in (adapted, kind.from_pretrained(tmp_path / "model")):
        np.testing.assert_allclose(logits_of_peft(network, base), logits_of(tmp_path), atol=1e-4)


@pytest.mark.parametrize("case", ["bert", "distilbert", "xlnet", "head", "mean", "regression"])
def test_the_merged_model_and_the_adapters_predict_as_training_did(lora, tiny, tmp_path, case):
    rows = [row | {"label": len(row["text"])} for row in sample_rows()[:60]]
    values = {"train": write_csv(tmp_path / "rows.csv", rows), "kind": "regression"}
    config = {
        "head": changed(lora, plugins=[str(ROOT / "examples" / "parts.py")], head="mean"),
        "mean": changed(lora, pooling="mean"),
        "regression": changed(lora, values),
    }.get(case) or changed(lora, model_name_or_path=tiny(case, **LOUD))
    fit(config, tmp_path / "run")
    saved = read_predictions(tmp_path / "run")
    assert not list((tmp_path / "run").glob("model/adapter*"))
    for model in (tmp_path / "run", last_checkpoint(tmp_path / "run")):
        found = logits_of(model, [row["text"] for row in saved])
        np.testing.assert_allclose(found, [row["logits"] for row in saved], rtol=1e-4, atol=1e-4)


def test_lora_resumes_exactly(lora, tmp_path):
    config = changed(lora, validation_interval=3)
    fit_until_a_crash(config, tmp_path / "resumed", 4)
    assert losses(fit(config, tmp_path / "resumed")) == losses(fit(config, tmp_path / "whole"))
    for file in ("checkpoints/*/model/adapter_model.safetensors", "model/model.safetensors"):
        resumed, whole = (next((tmp_path / run).glob(file)) for run in ("resumed", "whole"))
        assert resumed.read_bytes() == whole.read_bytes()


def test_no_step_runs_beside_a_merge_which_draws_from_its_generator(lora, tmp_path, monkeypatch):
    threads, merging = [], merge.merge
    monkeypatch.setattr(
        merge, "merge", lambda *given: threads.append(threading.current_thread()) or merging(*given)
    )
    fit(lora, tmp_path, validation_interval=3)
    assert set(threads) == {threading.current_thread()}


def with_other_weights(base):
    weights = load_file(base / "model.safetensors")
    doubled = {name: 2 * weight for name, weight in weights.items()}
    save_file(doubled, base / "model.safetensors", {"format": "pt"})


def with_another_activation(base):
    edit_json(base / "config.json", hidden_act="relu")


@pytest.mark.parametrize("replace", [with_other_weights, with_another_activation])
def test_a_checkpoint_refuses_a_replaced_base_and_follows_a_moved_one(lora, cli, tmp_path, replace):
    original, run = lora["hyperparameters"]["model_name_or_path"], tmp_path / "run"
    base = shutil.copytree(original, tmp_path / "base")
    fit(lora, run, model_name_or_path=str(base))
    checkpoint = last_checkpoint(run)
    expected = logits_of(checkpoint)
    replace(base)
    refused = cli("predict", checkpoint, lora["data"]["train"])
    assert refused.code == 2 and f"{base}, which has changed" in refused.err
    np.testing.assert_allclose(logits_of(run), expected, atol=1e-6)
    edit_json(checkpoint / "model/adapter_config.json", base_model_name_or_path=original)
    np.testing.assert_allclose(logits_of(checkpoint), expected, atol=1e-6)


def test_a_merged_model_has_the_files_of_any_other_runs(lora, tmp_path):
    fit(lora, tmp_path / "merged")
    fit(lora, tmp_path / "whole", lora_rank=None)
    merged, whole = ({f.name for f in tmp_path.glob(f"{r}/model/*")} for r in ("merged", "whole"))
    assert merged == whole


def test_a_full_disk_in_a_merge_is_named_and_the_run_goes_on(lora, cli, tmp_path):
    weights = Path(lora["hyperparameters"]["model_name_or_path"], "model.safetensors")
    command = ("run", write_config(tmp_path / "lora.yaml", lora), "--out", tmp_path / "run")
    with no_file_over(weights.stat().st_size):  # A checkpoint fits.
        full = cli(*command)
    assert full.code == 1 and f"Could not write {tmp_path}/run/model: File too large" in full.err
    assert not list(tmp_path.rglob("*.partial"))
    assert cli(*command, "--json").json["status"] == "completed"


@pytest.fixture
def foreign(tiny, tmp_path):
    """An adapter folder that PEFT wrote, and its logits."""
    base = tiny("bert", **LOUD)
    plain = transformers.AutoModelForSequenceClassification.from_pretrained(base, num_labels=3)
    config = peft.LoraConfig(r=2, task_type="SEQ_CLS", init_lora_weights=False)
    adapted = peft.get_peft_model(plain, config)
    adapted.save_pretrained(tmp_path / "adapter")
    return tmp_path / "adapter", logits_of_peft(adapted, base)


def test_an_adapter_folder_of_pefts_predicts_and_trains_on(foreign, lora, tmp_path):
    folder, expected = foreign
    np.testing.assert_allclose(logits_of(folder), expected, atol=1e-4)
    assert fit(lora, tmp_path / "run", model_name_or_path=str(folder))["steps"] == 6


def test_a_full_disk_while_an_adapter_folder_opens_is_named(foreign, cold_cache):
    with no_file_over(50_000), pytest.raises(OSError, match=r"Could not write .*Free some space"):
        nlptrials.load(foreign[0])


@pytest.mark.parametrize(
    ("family", "labels", "options"),
    [
        ("bert", None, {"task_type": "SEQ_CLS", "bias": "all"}),
        ("roberta", None, {"task_type": "SEQ_CLS", "bias": "all"}),
        ("bert", None, {"modules_to_save": ["classifier"]}),
        ("roberta", ("a", "b", "c"), {"bias": "all"}),
    ],
)
def test_adapters_with_biases_or_no_task_type_predict_as_in_peft(
    tiny, tmp_path, family, labels, options
):
    base = tiny(family, labels, **LOUD)
    plain = transformers.AutoModelForSequenceClassification.from_pretrained(base, num_labels=3)
    adapted = peft.get_peft_model(plain, peft.LoraConfig(r=2, **options))
    torch.manual_seed(0)
    for weight in adapted.parameters():
        if weight.requires_grad:
            torch.nn.init.normal_(weight, std=0.2)
    adapted.save_pretrained(tmp_path)
    np.testing.assert_allclose(logits_of(tmp_path), logits_of_peft(adapted, base), atol=1e-4)


@pytest.mark.parametrize("layers", [[(0, 2), (1, 2)], [(1, 2), (0, 1)]])
def test_adapters_on_replicated_layers_are_refused(tiny, tmp_path, layers):
    plain = transformers.AutoModelForSequenceClassification.from_pretrained(tiny("bert", **LOUD))
    config = peft.LoraConfig(r=2, task_type="SEQ_CLS", layer_replication=layers)
    peft.get_peft_model(plain, config).save_pretrained(tmp_path)
    with pytest.raises(UserError, match="sets layer_replication"):
        nlptrials.load(tmp_path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"base_model_name_or_path": "/gone"}, "correct base_model_name_or_path"),
        ({"target_modules": ["query"]}, "do not fit their base model"),
        ({"target_modules": ["query", "key", "value"]}, "do not fit their base model"),
        ({"megatron_config": {"a": 1}, "megatron_core": "this"}, "another adapter than plain LoRA"),
    ],
)
def test_adapters_that_cannot_be_merged_are_refused(foreign, change, message):
    file = foreign[0] / "adapter_config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | change))
    with pytest.raises(UserError, match=message):
        nlptrials.load(foreign[0])


def test_adapters_without_their_head_never_predict_with_a_random_one(foreign, tmp_path):
    weights = load_file(shutil.move(foreign[0] / "adapter_model.safetensors", tmp_path / "all"))
    kept = {name: weight for name, weight in weights.items() if "lora_" in name}
    save_file(kept, foreign[0] / "adapter_model.safetensors")
    with pytest.raises(UserError, match="would be random"):
        nlptrials.load(foreign[0])


@pytest.mark.parametrize("settings", [LSTM, {"backend": "lazy"}])
def test_what_takes_no_adapters_is_refused(lora, tmp_path, settings):
    with pytest.raises(UserError, match=r"Remove hyperparameters\.lora_rank"):
        fit(lora, tmp_path, **settings)


def test_a_missing_peft_is_named_before_training(lora, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "peft", None)
    with pytest.raises(UserError, match="pip install peft"):
        fit(lora, tmp_path / "run")
    assert not (tmp_path / "run").exists()
