"""Reads a transformers checkpoint's config and tokenizer, and says what it lacks."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from safetensors import safe_open
from tokenizers import Tokenizer
from transformers import CONFIG_MAPPING, AutoConfig, AutoTokenizer, PreTrainedConfig

from nlptrials.errors import UserError, first_line
from nlptrials.models.memory import is_out_of_memory
from nlptrials.models.padded import quiet_transformers
from nlptrials.models.source import IncompleteCheckpoint


@contextlib.contextmanager
def reading(what: str, name: object) -> Iterator[None]:
    try:
        with quiet_transformers():
            yield
    except Exception as error:  # Each file format's reader has errors of its own.
        if is_out_of_memory(error):
            raise
        reason = first_line(error)
        raise UserError(
            f"Cannot read the {what} of {name}: {reason} Name a whole transformers checkpoint; "
            "one that needs code of its own is not supported. If a hub model's download is "
            "damaged, `hf download NAME --force-download` fetches it again."
        ) from error


def read_config(name: str, folder: Path, model_type: str | None) -> Any:
    """`model_type` serves a config.json that states none, as early checkpoints' do not."""
    with reading("config", name):
        stated = PreTrainedConfig.get_config_dict(folder)[0].get("model_type")
    if not stated and model_type not in CONFIG_MAPPING:
        raise IncompleteCheckpoint(
            f"The config.json of {name} does not say what model it is. Add its type there, such "
            'as "model_type": "bert".',
            "model_type",
        )
    with reading("config", name):
        kind: Any = AutoConfig if stated else CONFIG_MAPPING[model_type]  # type: ignore[index]
        config = kind.from_pretrained(folder, trust_remote_code=False)
    # A config can name kernels on the hub, which transformers would fetch and run.
    config._attn_implementation = config._experts_implementation = None
    return config


def open_tokenizer(folder: Path, config: Any = None) -> tuple[Any, Tokenizer]:
    """transformers' tokenizer, and a copy of its Rust core that neither pads nor truncates."""
    with reading("tokenizer", folder):
        tokenizer = AutoTokenizer.from_pretrained(folder, config=config, trust_remote_code=False)
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise UserError(
            f"{folder} has a {type(tokenizer).__name__}, which runs only in Python, and a fast "
            "tokenizer is needed. Name a model that has one, such as FacebookAI/xlm-roberta-base."
        )
    with reading("tokenizer", folder):
        core = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
    # Without its files, transformers builds a tokenizer that knows only the special tokens.
    if core.get_vocab_size() <= len(tokenizer.all_special_tokens):
        raise IncompleteCheckpoint(
            f"{folder} holds no tokenizer. Copy there the tokenizer files of the model that it "
            "was trained from.",
            "tokenizer_name",
        )
    core.no_padding()
    core.no_truncation()
    return tokenizer, core


def padding_id(config: Any, tokenizer: Any) -> int | None:
    """A decoder such as GPT-2 has no padding token. Its end token serves, as padding is masked."""
    stated = getattr(config, "pad_token_id", None)
    choices = (stated, tokenizer.pad_token_id, tokenizer.eos_token_id, tokenizer.unk_token_id)
    return next((each for each in choices if each is not None and each >= 0), None)


def check_weight_files(name: str, folder: Path) -> None:
    """Refuse weights that are missing or cut short. Only the files' headers are read."""
    if not any(folder.glob("*.safetensors")) and not any(folder.glob("pytorch_model*.bin")):
        raise UserError(
            f"{name} holds no weights: it has neither model.safetensors nor pytorch_model.bin. "
            "Download or save it again."
        )
    for file in folder.glob("model*.safetensors"):
        with reading("weights", name), safe_open(file, "pt"):
            pass
