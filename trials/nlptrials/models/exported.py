"""Opens an export folder. Nothing here imports torch, so an ONNX export starts quickly."""

import contextlib
import dataclasses
import importlib
import os
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from nlptrials.config.hyperparameters import Hyperparameters
from nlptrials.data.tokens import Batch
from nlptrials.errors import UserError, first_line
from nlptrials.files import read_record
from nlptrials.models.source import Source
from nlptrials.models.words import mask_token_of, read_tokenizer
from nlptrials.tasks.base import Array, Task

if TYPE_CHECKING:
    from nlptrials.models.base import TextModel

MANIFEST = "export.json"
FILES = {"torchscript": "traced_model.pt", "onnx": "model.onnx", "pt2": "model.pt2"}
INPUTS = ("input_ids", "attention_mask", "token_type_ids")


@dataclasses.dataclass(frozen=True)
class Manifest:
    form: str
    precision: str
    remove_padding: bool
    device: str  # Where a torch format was traced, and so must run. For ONNX, the CPU.
    inputs: list[str]
    padding_id: int


def need_onnx(modules: tuple[str, ...] = ("onnx", "onnxruntime")) -> None:
    try:
        for module in modules:
            importlib.import_module(module)
    except ImportError as error:
        raise UserError(f"{error}. ONNX needs an extra: pip install onnx onnxruntime") from None


class ExportSource(Source):
    model_type, backends = "export", ()

    def __init__(self, name: str, folder: Path, trust: bool) -> None:
        found = read_record(folder / MANIFEST)
        try:
            self.manifest = Manifest(
                **{f.name: found[f.name] for f in dataclasses.fields(Manifest)}
            )
            self.file = folder / FILES[self.manifest.form]
        except (KeyError, TypeError) as error:
            raise UserError(f"{folder / MANIFEST} is damaged ({error!r}). Export again.") from None
        if self.manifest.form != "onnx" and not trust:
            raise UserError(
                f"{name} is a {self.manifest.form} export: a program, which runs as it is opened. "
                "If you trust its maker, give `evaluate`, `predict` or `serve` --trust. Anything "
                "else takes the run that it was made from."
            )
        self.name, self.tokenizer = name, read_tokenizer(folder)
        self.mask_token = mask_token_of(self.tokenizer)
        self.device = self.manifest.device

    def build(self, task: Task, settings: Hyperparameters) -> "TextModel":
        from nlptrials.models.exported_model import ExportedModel

        return ExportedModel(self.manifest, self.file)


@contextlib.contextmanager
def opening(file: Path) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):  # That TorchScript is deprecated.
            yield
    except Exception as error:  # Each runtime has errors of its own.
        raise UserError(f"Cannot open {file}: {first_line(error)} Export it again.") from error


class OnnxGraph:
    def __init__(self, manifest: Manifest, file: Path) -> None:
        need_onnx(("onnxruntime",))
        import onnxruntime

        self.manifest, self.file = manifest, file.resolve()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = _threads()
        # Frees the cores between calls.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        with opening(file):
            self._session = onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])

    def __reduce__(self) -> tuple[Any, ...]:
        return OnnxGraph, (self.manifest, self.file)  # A session cannot be pickled.

    def sequence_logits(self, batch: Batch) -> Array:
        ids = batch.padded(batch.ids, self.manifest.padding_id)
        tables = dict(zip(INPUTS, (ids, batch.real, batch.padded(batch.segments)), strict=True))
        names = [each.name for each in self._session.get_inputs()]
        outputs = self._session.run(None, {name: tables[name].astype(np.int64) for name in names})
        return outputs[0] if len(outputs) == 1 else np.stack(outputs, 2)


def _threads() -> int:
    """As many as torch has, or would have. With 0, ONNX Runtime takes every core of the machine."""
    if torch := sys.modules.get("torch"):
        return int(torch.get_num_threads())
    if (asked := os.environ.get("OMP_NUM_THREADS", "")).isdecimal():
        return int(asked)
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 0
    return 0 if allowed == os.cpu_count() else allowed
