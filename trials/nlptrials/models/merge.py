"""Merges a folder of LoRA adapters with its base model, into an ordinary model folder."""

import hashlib
import re
import shutil
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor

from nlptrials.config.hyperparameters import Hyperparameters
from nlptrials.errors import UserError
from nlptrials.io.cache import Cache
from nlptrials.io.download import file_sha256
from nlptrials.models import checkpoint
from nlptrials.models.base import read_weights
from nlptrials.models.folder import Record, digest_of, find_model, open_source, read_model_record
from nlptrials.models.lora import (
    ADAPTER_CONFIG,
    ADAPTER_WEIGHTS,
    PREFIX,
    TASK_TYPES,
    body_of,
    import_peft,
)
from nlptrials.models.padded import quiet_transformers
from nlptrials.models.plugged import HEAD_FILE, HeadedModel
from nlptrials.tasks import task_for


def merged_folder(folder: Path, cache: Cache) -> Path:
    """The merged model, made once in the cache."""
    own = [
        f"{file.name} {file_sha256(file)}" for file in sorted(folder.iterdir()) if file.is_file()
    ]
    key = " ".join([*own, digest_of(_base(folder, _config(folder), cache))])
    key = hashlib.sha256(key.encode()).hexdigest()
    return cache.entry("merged", key, lambda out: merge(folder, out, cache))


def merge(folder: Path, out: Path, cache: Cache) -> None:
    config = _config(folder)
    base, weights = _base(folder, config, cache), read_weights(folder / ADAPTER_WEIGHTS)
    out.mkdir(exist_ok=True)
    with torch.random.fork_rng(devices=[]):  # Building a model draws its new weights.
        if record := read_model_record(folder):
            _merge_ours(folder, out, base, config, weights, record, cache)
        else:
            _merge_others(folder, out, base, config, weights)


def _config(folder: Path) -> Any:
    peft = import_peft()
    with checkpoint.reading("adapter config", folder):
        config = peft.PeftConfig.from_pretrained(str(folder))
    # PEFT would import whatever module a Megatron adapter names.
    if type(config) is not peft.LoraConfig or config.megatron_config:
        raise UserError(
            f"{folder} holds another adapter than plain LoRA. Merge it with PEFT's "
            "merge_and_unload, save the model, and name that folder."
        )
    if config.layer_replication:
        raise UserError(
            f"{folder} sets layer_replication, so its model has other layers than its base, which "
            "is not supported. Train the adapters again without it."
        )
    return config


def _base(folder: Path, config: Any, cache: Cache) -> Path:
    name = str(config.base_model_name_or_path or "")
    try:
        if name and Path(name).resolve() == folder.resolve():
            raise UserError("That is the adapter itself.")
        return find_model(name, cache)
    except UserError as error:
        raise UserError(
            f"{folder} holds adapters for {name!r}, which cannot be opened: {error} If it has "
            "moved, correct base_model_name_or_path in adapter_config.json."
        ) from error


def _apply(network: Any, config: Any, weights: dict[str, Tensor], folder: Path) -> None:
    peft = import_peft()
    config.base_model_name_or_path = None  # Or PEFT warns that the folder has another name.
    with checkpoint.reading("adapters", folder):
        adapted = peft.get_peft_model(network, config)
        report = peft.set_peft_model_state_dict(adapted, weights)
    # With bias="all", PEFT saves the head's bias once more, under a name that it never reads.
    odd = [key for key in report.unexpected_keys if ".modules_to_save." not in key]
    odd += [key for key in report.missing_keys if ".lora_" in key]
    if odd:
        raise UserError(
            f"The adapters in {folder} do not fit their base model, as {min(odd)} shows. "
            "Restore them, or correct base_model_name_or_path in adapter_config.json."
        )
    adapted.merge_and_unload()


def _merge_ours(
    folder: Path,
    out: Path,
    base: Path,
    config: Any,
    weights: dict[str, Tensor],
    record: Record,
    cache: Cache,
) -> None:
    """Builds the model as its training did, so it is saved as any other run's would be."""
    if record.base_digest and record.base_digest != digest_of(base):
        raise UserError(
            f"The adapters in {folder} were trained on the model in {base}, which has changed "
            "since. Restore it, or correct base_model_name_or_path in adapter_config.json. A "
            "run's own model/ is merged, and needs no base."
        )
    settings = Hyperparameters.parse(f"{folder}: reading", record.reading)
    source = open_source(str(base), cache, folder, model_type=record.model_type)
    model = source.build(task_for(record.schema), settings)
    _apply(body_of(model).network, config, weights, folder)
    if isinstance(model, HeadedModel):
        model.restore(folder / HEAD_FILE)
    model.write(out, model.saved_weights(), settings.max_seq_length)
    merged = {ADAPTER_CONFIG, ADAPTER_WEIGHTS, HEAD_FILE, *(file.name for file in out.iterdir())}
    for file in folder.iterdir():
        if file.is_file() and file.name not in merged:
            shutil.copyfile(file, out / file.name)


def _merge_others(
    folder: Path, out: Path, base: Path, config: Any, weights: dict[str, Tensor]
) -> None:
    """PEFT saves no label names. A config.json beside the adapters gives them, or else the base."""
    described = folder if (folder / "config.json").is_file() else base
    network_config = checkpoint.read_config(str(described), described, None)
    for name, weight in weights.items():
        is_output = re.search(r"\.(classifier|classifier\.out_proj|score)\.weight$", name)
        if is_output and len(weight) != network_config.num_labels:
            network_config.num_labels = len(weight)
    head = _adapted_head(config, network_config)
    with checkpoint.reading("weights", base):
        network, report = getattr(transformers, f"AutoModel{head}").from_pretrained(
            base,
            config=network_config,
            dtype=torch.float32,
            ignore_mismatched_sizes=True,
            output_loading_info=True,
            trust_remote_code=False,
            weights_only=True,
        )
    new = {*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])}
    lost = [key for key in new if PREFIX + key not in weights and (head or "pooler." not in key)]
    if lost:
        raise UserError(
            f"Neither {folder} nor its base model holds {min(lost)}, so it would be random. "
            "Train again with that layer in PEFT's modules_to_save."
        )
    _apply(network, config, weights, folder)
    has_tokenizer = (folder / "tokenizer_config.json").is_file()
    tokenizer, _ = checkpoint.open_tokenizer(folder if has_tokenizer else base, network_config)
    with quiet_transformers():
        network.save_pretrained(out)
        tokenizer.save_pretrained(out)


def _adapted_head(config: Any, network_config: Any) -> str:
    """How the name of the adapted transformers class ends. It is empty for one with no head."""
    if config.task_type:
        return next((end for end, kind in TASK_TYPES.items() if kind == config.task_type), "")
    classes = network_config.architectures or ()
    if config.auto_mapping:  # PEFT names the class here when it has no task_type.
        classes = [str(config.auto_mapping.get("base_model_class"))]
    return next((end for end in TASK_TYPES for name in classes if name.endswith(end)), "")
