"""Writes a folder that runs without nlptrials, and checks it against the trained model."""

import dataclasses
import json
import shutil
from pathlib import Path
from typing import Any

from nlptrials.errors import UserError
from nlptrials.files import write_record
from nlptrials.inference.evaluation import EvaluationSet
from nlptrials.inference.export import formats
from nlptrials.inference.export.proof import example_inputs, prove
from nlptrials.inference.export.readme import readme
from nlptrials.inference.predictor import Predictor, open_predictor
from nlptrials.inference.protected import model_data_files, save_data_files
from nlptrials.io.cache import Cache
from nlptrials.io.outputs import Output
from nlptrials.models.card import without_paths
from nlptrials.models.exported import FILES, INPUTS, MANIFEST, Manifest
from nlptrials.models.exported_model import ExportedModel
from nlptrials.models.folder import READING_KEYS, Record, find_model
from nlptrials.runs import layout


@dataclasses.dataclass(frozen=True)
class ExportRequest:
    model: str
    form: str
    out: Path
    precision: str = "fp32"
    remove_padding: bool = False
    device: str = "cpu"

    def check(self) -> None:
        formats.check(self.form, self.precision, self.remove_padding, self.device)
        self.output()

    def output(self) -> Output:
        return Output.new_folder(self.out, "an export")

    def open(self) -> Predictor:
        return open_predictor(self.model, self.device, Cache.open(), remove_padding=True)


def export(
    request: ExportRequest, source: Predictor, evaluation: EvaluationSet | None
) -> dict[str, Any]:
    """Returns the export's size and speed, and how far it differs from the model."""
    if isinstance(source.model, ExportedModel):
        raise UserError(f"{request.model} is an export. Name the run that it was made from.")
    if reason := source.model.refusal(request.form, request.remove_padding):
        asked = f"--format {request.form}" + " --remove-padding" * request.remove_padding
        raise UserError(f"{request.model} cannot be exported with {asked}: {reason}.")
    output = request.output()
    with output.writing() as draft:
        _write(request, source, draft)
        # transformers' own model runs a plain folder, as it will for the user.
        plain: dict[str, Any] = {"remove_padding": False, "pooling": None}
        copy = open_predictor(str(draft), request.device, Cache.open(), True, **plain)
        if request.form == "transformers":  # Which we would otherwise widen to fp32.
            formats.in_precision(copy.model, request.precision)
        found = prove(source, copy, request.precision, evaluation)
        size = sum(file.stat().st_size for file in draft.iterdir())
    asked_for = {
        "format": request.form,
        "precision": request.precision,
        "remove_padding": request.remove_padding,
    }
    return {"out": str(output.path), **asked_for, "bytes": size, **found}


def _write(request: ExportRequest, source: Predictor, folder: Path) -> None:
    folder.mkdir()
    write = _write_plain if request.form == "transformers" else _write_graph
    write(request, source, folder)
    if data := model_data_files(request.model):
        save_data_files(folder, data)


def _write_plain(request: ExportRequest, source: Predictor, folder: Path) -> None:
    model = formats.in_precision(request.open().model, request.precision)
    model.write(folder, model.saved_weights(), source.encoder.max_length)
    original = find_model(request.model, Cache.open())
    if (original / layout.MODEL_RECORD).is_file():
        shutil.copyfile(original / layout.MODEL_RECORD, folder / layout.MODEL_RECORD)
        if (original / "README.md").is_file():  # An earlier release's holds paths.
            card = (original / "README.md").read_text(encoding="utf-8", errors="replace")
            (folder / "README.md").write_text(without_paths(card), encoding="utf-8")


def _write_graph(request: ExportRequest, source: Predictor, folder: Path) -> None:
    model, encoder = source.model, source.encoder
    manifest = Manifest(
        form=request.form,
        precision=request.precision,
        remove_padding=request.remove_padding,
        device=model.device.type,
        inputs=list(INPUTS[: 2 + model.reads_segments]),
        padding_id=model.padding_id,
    )
    traced = model if request.precision in ("fp32", "int8") else request.open().model
    inputs = example_inputs(source)[: len(manifest.inputs)]
    formats.write(traced, inputs, manifest, folder / FILES[request.form])
    write_record(folder / MANIFEST, dataclasses.asdict(manifest))

    reading = {key: value for key, value in source.reading.items() if key in READING_KEYS}
    Record("export", source.schema, reading).write(folder)
    tokenizer = type(encoder.tokenizer).from_str(encoder.truncating.to_str())
    tokenizer.enable_padding(
        pad_id=model.padding_id, pad_token=tokenizer.id_to_token(model.padding_id)
    )
    tokenizer.save(str(folder / "tokenizer.json"))
    facts = json.dumps(source.task.facts(encoder), indent=2, ensure_ascii=False)
    (folder / "labels.json").write_text(facts + "\n", encoding="utf-8")
    (folder / "README.md").write_text(readme(source, manifest), encoding="utf-8")
