"""How a sentence encoder reads a text, as the files that sentence-transformers saves describe it.

They are read as data: no module or class that they name is ever imported.
"""

import dataclasses
import json
import re
from pathlib import Path
from typing import Any

from nlptrials.errors import UserError
from nlptrials.io.hub import ENCODER_FILES

# Ours, by the name in a pooling module's config, and by its older flag. The layer norm that
# follows the pooling makes a mean over the root of the length the same as a plain mean.
POOLINGS = {"mean": "mean", "cls": "cls", "max": "max", "lasttoken": "last"}
POOLINGS["mean_sqrt_len_tokens"] = "mean"
POOLING_FLAGS = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}
# Our layer norm takes the place of Normalize, and Dropout does nothing to a frozen encoder.
FOLLOWED_MODULES = ("Transformer", "Pooling", "Normalize", "Dropout")
CARD = "README.md"
NO_LIMIT = 10**6  # A tokenizer with no length of its own states a huge one.

# E5's files hold no prompt. Its card asks for this one before any text that is to be classified.
E5 = re.compile(r"\be5-(small|base|large)(?!-instruct)")
E5_PROMPT = "query: "
KNOWN_NAMES = re.compile(r"(^|/)(sentence-transformers/|intfloat/(multilingual-)?e5-)[^/]+$")


@dataclasses.dataclass(frozen=True)
class SentenceEncoder:
    pooling: str = "mean"
    prompt: str | None = None
    max_length: int | None = None
    departures: tuple[str, ...] = ()  # Each part that we do not follow, and what we do instead.


def encoder_files(folder: Path) -> list[Path]:
    """Those that `read_sentence_encoder` reads, beside the model's own."""
    if not (folder / "modules.json").is_file():
        return []
    return [file for pattern in ENCODER_FILES for file in sorted(folder.glob(pattern))]


def is_known_encoder(name: str) -> bool:
    return KNOWN_NAMES.search(name) is not None


def read_sentence_encoder(name: str, folder: Path) -> SentenceEncoder | None:
    """None for any other model. `name` is the user's, and `folder` holds the model's files."""
    if not (folder / "modules.json").is_file():
        if not is_known_encoder(name):
            return None
        missing = f"{name} has no modules.json here, so it is read by the mean of its tokens."
        return SentenceEncoder(prompt=_e5_prompt(name, folder), departures=(missing,))
    try:
        return _from_modules(name, folder)
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise UserError(
            f"The sentence-transformers files of {name} are damaged or incomplete ({error!r}). "
            "Download or copy the whole model again, with its folders such as 1_Pooling."
        ) from None


def _from_modules(name: str, folder: Path) -> SentenceEncoder | None:
    listed = json.loads((folder / "modules.json").read_bytes())
    modules = [(module["type"].rpartition(".")[2], module["path"]) for module in listed]
    pooling_folders = [folder / path for kind, path in modules if kind == "Pooling"]
    if not pooling_folders:  # A cross-encoder, or one that gives a vector for each token.
        return None
    pooling_config = json.loads((pooling_folders[0] / "config.json").read_bytes())
    own_config = _optional(folder / "sentence_bert_config.json")
    departures = []

    modes = _pooling_modes(pooling_config)
    pooling = POOLINGS.get(modes[0], "mean")
    if len(modes) > 1 or modes[0] not in POOLINGS:
        departures.append(f"{name} pools by {' and '.join(modes)}. Here it pools by {pooling}.")

    prompt, others = _prompts(_optional(folder / "config_sentence_transformers.json"))
    prompt = prompt or _e5_prompt(name, folder)
    if others and not prompt:
        departures.append(
            f"{name} has prompts for {', '.join(others)}, and no default one, so none is used. "
            "To use one, put its text in hyperparameters.prefix."
        )
    if prompt and pooling != "cls" and not pooling_config.get("include_prompt", True):
        departures.append(f"{name} pools without its prompt's tokens. Here they are included.")

    for kind, _ in modules:
        if kind not in FOLLOWED_MODULES:
            departures.append(f"{name}'s {kind} layer is left out: the head reads the pooling.")
    if own_config.get("do_lower_case"):
        departures.append(f"{name} lower-cases each text. Here only its tokenizer may do so.")
    return SentenceEncoder(pooling, prompt, _max_length(own_config, folder), tuple(departures))


def _optional(file: Path) -> dict[str, Any]:
    return dict(json.loads(file.read_bytes())) if file.is_file() else {}


def _pooling_modes(config: dict[str, Any]) -> list[str]:
    """Several are joined end to end by sentence-transformers."""
    stated = config.get("pooling_mode")
    if isinstance(stated, str):
        return [stated]
    flagged = [mode for flag, mode in POOLING_FLAGS.items() if config.get(flag)]
    return list(stated or flagged or ["mean"])


def _prompts(config: dict[str, Any]) -> tuple[str | None, list[str]]:
    """The prompt for classification, or else the default one; and the names of them all."""
    prompts = {name: str(text) for name, text in (config.get("prompts") or {}).items() if text}
    for name, text in prompts.items():
        if name.casefold() == "classification":
            return text, list(prompts)
    return prompts.get(config.get("default_prompt_name")), list(prompts)


def _e5_prompt(name: str, folder: Path) -> str | None:
    """A copy under another name is known by the name in its card."""
    names = [Path(name).name]
    if folder.parent.name == "snapshots":  # In the hub's cache.
        names.append(folder.parent.parent.name)
    if (folder / CARD).is_file():
        with (folder / CARD).open(encoding="utf-8", errors="replace") as card:
            names += re.findall(r"^- name: (.*)", card.read(10_000), re.MULTILINE)
    return E5_PROMPT if any(map(E5.search, names)) else None


def _max_length(config: dict[str, Any], folder: Path) -> int | None:
    """Later versions of sentence-transformers keep it with the tokenizer."""
    stated = config.get("max_seq_length")
    if stated is None:
        stated = _optional(folder / "tokenizer_config.json").get("model_max_length")
    return int(stated) if stated and stated < NO_LIMIT else None
