"""A model folder: finding one, opening it and writing it."""

import dataclasses
import functools
import hashlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nlptrials import plugins
from nlptrials.config.hyperparameters import Hyperparameters
from nlptrials.data.examples import Schema
from nlptrials.data.seen import SEEN_FILE
from nlptrials.errors import UserError
from nlptrials.files import naming, read_record, write_record
from nlptrials.io.cache import Cache
from nlptrials.io.download import file_sha256
from nlptrials.io.hub import model_files, model_folder
from nlptrials.models.card import model_card
from nlptrials.models.exported import FILES, MANIFEST, ExportSource
from nlptrials.models.source import HEAD_FILE, Source
from nlptrials.models.spec import FamilySpec, family_of
from nlptrials.models.words import read_tokenizer
from nlptrials.runs import layout

if TYPE_CHECKING:
    from nlptrials.models.base import TextModel

READING_KEYS = {"max_seq_length", "truncation", "max_windows", "doc_stride", "remove_padding"}


@dataclasses.dataclass(frozen=True)
class Record:
    """What transformers' own files do not say about a model that we trained."""

    model_type: str
    schema: Schema
    reading: Mapping[str, Any]  # The hyperparameters that prediction has to repeat.
    plugged: bool = False  # Whether `model_type` is a plug-in's family.
    base_digest: str | None = None  # Of the local model that its adapters were trained on.

    def built_with(self) -> dict[str, Any]:
        """The pooling, the head and a plug-in's sizes, which further training has to keep."""
        kept = {key: value for key, value in self.reading.items() if key not in READING_KEYS}
        return {"pairs": "together"} | kept if self.schema.pairs else kept

    def write(self, folder: Path) -> None:
        write_record(folder / layout.MODEL_RECORD, vars(self) | {"schema": self.schema.to_json()})


def holds_adapters(folder: Path) -> bool:
    """Whether it holds PEFT's adapters, and no whole model beside them."""
    whole = [*folder.glob("model*.safetensors"), *folder.glob("pytorch_model*.bin")]
    return (folder / "adapter_config.json").is_file() and not whole


def find_model(name: str, cache: Cache, weights: bool = True) -> Path:
    """The folder of a hub name, a model folder, a run folder, a checkpoint or an export."""
    folder = model_folder(name, cache, weights=weights)
    if adapters := next(filter(holds_adapters, (folder, folder / layout.MODEL)), None):
        from nlptrials.models.merge import merged_folder

        return merged_folder(adapters, cache)
    if (folder / "config.json").is_file() or (folder / MANIFEST).is_file():
        return folder
    if (folder / layout.MODEL / "config.json").is_file():
        return folder / layout.MODEL
    if (folder / layout.EXPERIMENT).is_file():
        raise UserError(f"The run in {name} has saved no model yet. Run its command again.")
    raise UserError(
        f"{name} holds no model: it has neither config.json nor model/. "
        "Name a run folder, a model folder, a checkpoint or a hub model."
    )


def find_tokenizer(name: str, cache: Cache) -> Path:
    folder = model_folder(name, cache, weights=False)
    return folder / layout.MODEL if (folder / layout.MODEL).is_dir() else folder


def files_of(folder: Path, weights: bool = True) -> list[Path]:
    """The files that opening a model reads."""
    names = [*model_files(folder, weights), layout.MODEL_RECORD, SEEN_FILE]
    if weights:
        names += [HEAD_FILE, MANIFEST, *FILES.values()]
    return [folder / name for name in names if (folder / name).is_file()]


def digest_of(folder: Path, weights: bool = True) -> str:
    """A hash of the files that opening a model reads."""
    hashes = " ".join(map(file_sha256, files_of(folder, weights)))
    return hashlib.sha256(hashes.encode()).hexdigest()


def read_model_record(folder: Path) -> Record | None:
    if not (folder / layout.MODEL_RECORD).is_file():
        return None
    found = read_record(folder / layout.MODEL_RECORD)
    try:
        reading = {key: value for key, value in found["reading"].items() if key != "plugins"}
        schema = Schema.from_json(found["schema"])
        plugged, base_digest = found.get("plugged", False), found.get("base_digest")
        return Record(found["model_type"], schema, reading, plugged, base_digest)
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise UserError(
            f"{folder / layout.MODEL_RECORD} is damaged ({error!r}). Restore it."
        ) from error


def _family_in(record: Record) -> FamilySpec:
    if record.plugged:
        plugins.find("family", record.model_type)  # Says how to name a plug-in that is missing.
    return family_of(record.model_type)


def open_source(
    name: str,
    cache: Cache,
    tokenizer_folder: Path | None = None,
    trust: bool = False,
    model_type: str | None = None,
) -> Source:
    """`model_type` serves a checkpoint that states none."""
    folder = find_model(name, cache, weights=False)
    record = read_model_record(folder)
    source: Source
    if (folder / MANIFEST).is_file():
        source = ExportSource(name, folder, trust)
    elif record and (open_own := _family_in(record).open):
        source = open_own(name, read_tokenizer(folder), find_model(name, cache))
    else:
        from nlptrials.models.transformer import TransformerSource  # Takes seconds to import.

        weights = functools.partial(find_model, name, cache)
        source = TransformerSource(name, folder, tokenizer_folder or folder, weights, model_type)
    if os.path.isdir(os.path.expanduser(name)):
        source.local_folder = folder
    if record:
        source.schema, source.reading = record.schema, record.reading
    return source


def save_model(
    folder: Path,
    model: "TextModel",
    schema: Schema,
    settings: Hyperparameters,
    metrics: Mapping[str, float],
    base_digest: str | None = None,
) -> None:
    """`metrics` are the validation scores of these very weights, if they have any.

    `base_digest` is that of the local model that any adapters were trained on.
    """
    from nlptrials.models.plugged import FamilyModel  # Opening an ONNX export needs no torch.

    folder.mkdir()
    weights = model.saved_weights(schema.decision)
    with naming(folder):
        if settings.lora_rank:
            from nlptrials.models.lora import write_adapters

            write_adapters(folder, model, weights, settings)
        else:
            model.write(folder, weights, settings.max_seq_length)
    values = settings.model_dump(exclude_none=True)
    reading = {key: values[key] for key in sorted(READING_KEYS & values.keys())}
    if isinstance(part := getattr(model, "features", None), plugins.Plugin):
        reading |= plugins.settings_of(part, values)
    if settings.plugged_head:
        reading["head"] = settings.plugged_head
    if settings.pools:
        reading["pooling"] = settings.pooling
    if settings.comparison:
        reading["pairs"] = settings.comparison
    plugged = isinstance(model, FamilyModel)
    Record(str(settings.model_type), schema, reading, plugged, base_digest).write(folder)
    (folder / "README.md").write_text(
        model_card(model, schema, settings, metrics), encoding="utf-8"
    )
