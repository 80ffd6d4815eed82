"""An export's graph as a torch module, so that it runs as any other model does."""

from pathlib import Path
from typing import Any, NoReturn

import torch
from torch import Tensor

from nlptrials.data.tokens import Batch
from nlptrials.errors import UserError
from nlptrials.models.base import TextModel
from nlptrials.models.devices import without_cudnn_attention
from nlptrials.models.exported import Manifest, OnnxGraph, opening


class ExportedModel(TextModel):
    def __init__(self, manifest: Manifest, file: Path, opened: OnnxGraph | None = None) -> None:
        super().__init__()
        self.manifest, self.file, self.padding_id = manifest, file.resolve(), manifest.padding_id
        # Not a submodule: an exported program refuses `eval`.
        self._graphs = [opened or _open_graph(manifest, file)]

    def __reduce__(self) -> tuple[Any, ...]:
        return ExportedModel, (self.manifest, self.file)  # No runtime's graph can be pickled.

    @property
    def device(self) -> torch.device:
        return torch.device(self.manifest.device)

    @without_cudnn_attention()
    def sequence_logits(self, batch: Batch) -> Tensor:
        (graph,) = self._graphs
        if isinstance(graph, OnnxGraph):
            return torch.from_numpy(graph.sequence_logits(batch))
        found = graph(*self.padded_inputs(batch)[: len(self.manifest.inputs)])
        return found if isinstance(found, Tensor) else torch.stack(list(found), 2)

    def _fixed(self, *_: Any, **__: Any) -> NoReturn:
        raise UserError("An export can only predict. Name the run that it was made from.")

    graph = write = _fixed
    output_layer = property(_fixed)
    word_embeddings = property(lambda _: None)


def _open_graph(manifest: Manifest, file: Path) -> Any:
    if manifest.form == "onnx":
        return OnnxGraph(manifest, file)
    with opening(file):
        if manifest.form == "pt2":
            return torch.export.load(file).module()
        return torch.jit.load(file)
