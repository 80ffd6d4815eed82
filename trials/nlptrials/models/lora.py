"""LoRA through PEFT: adapters on a frozen transformer, and the folder that holds only them."""

import copy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor, nn

from nlptrials.config.hyperparameters import Hyperparameters
from nlptrials.errors import UserError
from nlptrials.models.base import TextModel
from nlptrials.models.packed import PackedModel
from nlptrials.models.padded import PaddedModel
from nlptrials.models.plugged import HEAD_FILE

ADAPTER_CONFIG = "adapter_config.json"
ADAPTER_WEIGHTS = "adapter_model.safetensors"
PREFIX = "base_model.model."  # Of the names in that file.
TASK_TYPES = {  # PEFT's, by the end of a transformers class's name.
    "ForSequenceClassification": "SEQ_CLS",
    "ForQuestionAnswering": "QUESTION_ANS",
    "ForTokenClassification": "TOKEN_CLS",
}


def import_peft() -> Any:
    try:
        import peft
    except ImportError as error:
        raise UserError(f"{error}. LoRA needs the extra `lora`: pip install peft") from None
    return peft


def body_of(model: TextModel) -> PaddedModel:
    for module in model.modules():
        if isinstance(module, PaddedModel):
            return module
    raise UserError("The model is no transformer. Remove hyperparameters.lora_rank.")


def add_adapters(model: TextModel, settings: Hyperparameters) -> None:
    """Adapt each linear layer of the transformer. Only the adapters and the head then train, and
    only they are in the model's state dict."""
    from transformers.pytorch_utils import Conv1D

    peft, body = import_peft(), body_of(model)
    network, rank = body.network, settings.lora_rank
    assert rank
    pooler = getattr(network.base_model, "pooler", None) or nn.Identity()  # A part of the head.
    inner = set(network.base_model.modules()) - set(pooler.modules())
    frozen = {weight for module in inner for weight in module.parameters(recurse=False)}
    head = [w for w in network.parameters() if w.requires_grad and w not in frozen]
    layers = {
        name: module
        for name, module in network.named_modules()
        if module in inner and isinstance(module, nn.Linear | Conv1D)
    }
    config = peft.LoraConfig(
        r=rank,
        lora_alpha=2 * rank,
        target_modules=list(layers),
        fan_in_fan_out=any(isinstance(layer, Conv1D) for layer in layers.values()),
    )
    torch.manual_seed(settings.seed)
    peft.inject_adapter_in_model(config, network)
    for weight in head:
        weight.requires_grad_(True)
    if isinstance(body, PackedModel):
        body.parts = body.find_parts()
    _leave_out_of_state(model, frozen)


def _leave_out_of_state(model: nn.Module, frozen: set[nn.Parameter]) -> None:
    named = model.named_parameters(remove_duplicate=False)
    left_out = {name: weight for name, weight in named if weight in frozen}

    def saving(_: nn.Module, state: dict[str, Tensor], prefix: str, *__: Any) -> None:
        for name, weight in left_out.items():
            if not weight.requires_grad:  # A trial of the user's may have thawed it.
                del state[prefix + name]

    def loading(_: nn.Module, state: dict[str, Tensor], prefix: str, *__: Any) -> None:
        for name, weight in left_out.items():
            state.setdefault(prefix + name, weight.detach())

    model.register_state_dict_post_hook(saving)
    model.register_load_state_dict_pre_hook(loading)


def write_adapters(
    folder: Path, model: TextModel, weights: Mapping[str, Tensor], settings: Hyperparameters
) -> None:
    """PEFT's own format, with the tokenizer, and with any head that is not the network's."""
    body = body_of(model)
    network, start = body.network, "network." if body is model else "body.network."
    trained = [name for name, weight in network.named_parameters() if weight.requires_grad]
    adapters = {PREFIX + name.replace(".default.", "."): weights[start + name] for name in trained}
    save_file(adapters, folder / ADAPTER_WEIGHTS, {"format": "pt"})
    if own := {name: each.clone() for name, each in weights.items() if not name.startswith(start)}:
        save_file(own, folder / HEAD_FILE)
    config = copy.deepcopy(network.peft_config["default"])
    config.base_model_name_or_path = settings.model_name_or_path
    config.task_type = TASK_TYPES[body.task_head.architecture] if body is model else None
    heads = {_head_of(name, network) for name in trained if ".lora_" not in name}
    config.modules_to_save = sorted(heads) or None
    config.save_pretrained(folder)
    body.tokenizer.save_pretrained(folder)


def _head_of(name: str, network: Any) -> str:
    """The module that PEFT is to save whole, for one of its weights."""
    first = name.partition(".")[0]
    in_body = network.base_model is network or first == network.base_model_prefix
    return name.rpartition(".")[0] if in_body else first
