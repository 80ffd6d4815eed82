"""Tiny checkpoints of less usual kinds, and ways to damage a copy of one."""

import json
import shutil
from pathlib import Path

import torch
import transformers

from support.tiny import _tokenizer

LAYERS = {"encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 32, "decoder_ffn_dim": 32}
SIZES = {
    "gpt2": {"n_embd": 32, "n_layer": 1, "n_head": 2, "pad_token_id": None},
    "llama": {"intermediate_size": 32, "num_key_value_heads": 2, "pad_token_id": None},
    "t5": {"d_model": 32, "d_kv": 16, "d_ff": 32, "decoder_start_token_id": 1},
    "bart": {"d_model": 32, **LAYERS},
    "longformer": {"intermediate_size": 32, "attention_window": 8, "sep_token_id": 2},
}


def build_unusual(folder, family):
    """A decoder's tokenizer has no padding token and adds no special ones, as GPT-2's."""
    tokenizer = _tokenizer("roberta")
    if SIZES[family].get("pad_token_id", 1) is None:
        model = json.loads(tokenizer.backend_tokenizer.to_str())["model"]
        ends = dict.fromkeys(("bos_token", "eos_token", "unk_token"), "</s>")
        merges = [tuple(pair) for pair in model["merges"]]
        tokenizer = transformers.GPT2Tokenizer(vocab=model["vocab"], merges=merges, **ends)
    shared = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    shared |= {"vocab_size": len(tokenizer), "pad_token_id": 1, "eos_token_id": 2}
    config = transformers.AutoConfig.for_model(family, **shared | SIZES[family])
    torch.manual_seed(0)
    transformers.AutoModel.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def copy_of(model, folder, without=()):
    return Path(shutil.copytree(model, folder, ignore=shutil.ignore_patterns(*without)))


def edit_json(file, **changes):
    """None removes a key."""
    values = json.loads(file.read_text()) | changes
    file.write_text(json.dumps({key: value for key, value in values.items() if value is not None}))
