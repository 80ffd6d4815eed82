"""Opens an export folder, and runs its graph as any other model is run."""

import dataclasses
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NoReturn

import torch
from torch import Tensor

from nlptrials.config.hyperparameters import Hyperparameters
from nlptrials.data.tokens import Batch
from nlptrials.errors import UserError, first_line
from nlptrials.files import read_record
from nlptrials.models.base import Source, TextModel
from nlptrials.models.words import mask_token_of, read_tokenizer
from nlptrials.tasks import Task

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


def need_onnx() -> None:
    try:
        import onnx  # noqa: F401
        import onnxruntime  # noqa: F401
    except ImportError as error:
        raise UserError(f"{error}. ONNX needs an extra: pip install onnx onnxruntime") from None


class ExportedModel(TextModel):
    def __init__(self, manifest: Manifest, file: Path) -> None:
        super().__init__()
        self.manifest, self.file, self.padding_id = manifest, file.resolve(), manifest.padding_id
        # Not a submodule: an exported program refuses `eval`.
        self._runs = [_open_graph(manifest.form, file)]

    def __reduce__(self) -> tuple[Any, ...]:
        return ExportedModel, (self.manifest, self.file)  # No runtime's graph can be pickled.

    @property
    def device(self) -> torch.device:
        return torch.device(self.manifest.device)

    def sequence_logits(self, batch: Batch) -> Tensor:
        found = self._runs[0](*self.padded_inputs(batch)[: len(self.manifest.inputs)])
        return found if isinstance(found, Tensor) else torch.stack(list(found), 2)

    def _fixed(self, *_: Any, **__: Any) -> NoReturn:
        raise UserError("An export can only predict. Name the run that it was made from.")

    graph = write = _fixed
    output_layer = property(_fixed)
    word_embeddings = property(lambda _: None)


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
                "If you trust its maker, give `evaluate` or `predict` --trust. Anything else "
                "takes the run that it was made from."
            )
        self.name, self.tokenizer = name, read_tokenizer(folder)
        self.mask_token = mask_token_of(self.tokenizer)
        self.device = self.manifest.device

    def build(self, task: Task, settings: Hyperparameters) -> TextModel:
        return ExportedModel(self.manifest, self.file)


def _open_graph(form: str, file: Path) -> Callable[..., Any]:
    openers: Mapping[str, Callable[[Path], Callable[..., Any]]] = {
        "torchscript": torch.jit.load,
        "pt2": lambda file: torch.export.load(file).module(),
        "onnx": _onnx_session,
    }
    if form == "onnx":
        need_onnx()
    try:
        with warnings.catch_warnings(action="ignore"):  # That TorchScript is deprecated.
            return openers[form](file)
    except Exception as error:  # Each runtime has errors of its own.
        raise UserError(f"Cannot open {file}: {first_line(error)} Export it again.") from error


def _onnx_session(file: Path) -> Callable[..., Any]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    # Frees the cores between calls.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])
    names = [each.name for each in session.get_inputs()]

    def run(*inputs: Tensor) -> Any:
        given = {name: inputs[INPUTS.index(name)].numpy() for name in names}
        outputs = list(map(torch.from_numpy, session.run(None, given)))
        return outputs if len(outputs) > 1 else outputs[0]

    return run
