"""What a name says about a sentence encoder, and what `probe: auto` makes of it."""

import re
from pathlib import Path
from typing import Any

from nlptrials import console, plugins
from nlptrials.config.document import Document
from nlptrials.config.ranges import map_values
from nlptrials.files import read_record

E5 = r"(^|/)intfloat/(multilingual-)?e5-[^/]+$"
E5_PREFIX = "query: "
ENCODER_KEYS = ("prefix", "pooling", "names_as_rows")
FEW_ROWS_BATCH = 16


def is_encoder(name: str) -> bool:
    """Whether a model is known to give sentence embeddings, without asking the hub."""
    folder = Path(name).expanduser()
    for record in (folder / "nlptrials.json", folder / "model" / "nlptrials.json"):
        if record.is_file():
            return bool(read_record(record).get("reading", {}).get("pooling") == "mean")
    known = re.search(rf"(^|/)sentence-transformers/[^/]+$|{E5}", name)
    return bool(known) or (folder / "modules.json").is_file()


def prefix_of(model: str) -> str | None:
    return E5_PREFIX if re.search(E5, model) else None


def settle_auto_probe(data: Document, settings: Document) -> None:
    """Give a sentence encoder its probe, and any other model a plain fine-tuning."""
    if _values(settings.get("probe")) != ["auto"]:
        return
    names = _values(settings.get("model_name_or_path"))
    settings["probe"] = bool(names) and all(is_encoder(str(name)) for name in names)
    if settings["probe"]:
        return
    ours = [key for key in ENCODER_KEYS if key not in plugins.declared()]
    left_out = ", ".join(["probe", *(key for key in ours if settings.pop(key, None))])
    settings.setdefault("global_batch_size", FEW_ROWS_BATCH)
    if data.get("folds") == "auto" and "teacher" not in settings:  # A student follows its teacher.
        del data["folds"]
    console.say(f"No known sentence encoder is named, so these are left out: {left_out}.")
    if names:
        console.say("If the model is one, set hyperparameters.probe=true.")
    if "epochs" in settings:
        console.say("hyperparameters.epochs is kept. Without a probe, the model may need more.")


def _values(setting: Any) -> list[Any]:
    """Its one value, or the choices of a search."""
    found: list[Any] = []
    map_values(setting, found.append)
    return found
