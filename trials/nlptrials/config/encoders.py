"""What a name says about a sentence encoder, and what `probe: auto` makes of it."""

import re
from pathlib import Path

from nlptrials import console
from nlptrials.config.document import Document
from nlptrials.config.ranges import map_values
from nlptrials.files import read_record

E5 = r"(^|/)intfloat/(multilingual-)?e5-"
E5_PREFIX = "query: "
ENCODER_KEYS = ("prefix", "pooling", "names_as_rows")
FEW_ROWS_BATCH = 16


def is_encoder(name: str) -> bool:
    """Whether a model is known to give sentence embeddings, without asking the hub."""
    folder = Path(name).expanduser()
    for record in (folder / "nlptrials.json", folder / "model" / "nlptrials.json"):
        if record.is_file() and read_record(record).get("reading", {}).get("pooling") == "mean":
            return True
    known = re.search(rf"(^|/)sentence-transformers/|{E5}", name)
    return bool(known) or (folder / "modules.json").is_file()


def prefix_of(model: str) -> str | None:
    return E5_PREFIX if re.search(E5, model) else None


def settle_auto_probe(data: Document, settings: Document) -> None:
    """Any other model named in `init`'s experiment is trained as if `init` had chosen it."""
    if settings.get("probe") != "auto":
        return
    names: list[str] = []  # A search may name several.
    map_values(settings.get("model_name_or_path"), names.append)
    settings["probe"] = bool(names) and all(is_encoder(str(name)) for name in names)
    if settings["probe"]:
        return
    left_out = ["probe", *(key for key in ENCODER_KEYS if settings.pop(key, None))]
    settings.setdefault("global_batch_size", FEW_ROWS_BATCH)
    if data.get("folds") == "auto" and "teacher" not in settings:  # A teacher saw all the rows.
        del data["folds"]
    advice = " If it is one, set hyperparameters.probe=true." if names else ""
    console.say(
        "The model is not known as a sentence encoder, so all of it is trained, and these are "
        f"left out: {', '.join(left_out)}.{advice}"
    )
