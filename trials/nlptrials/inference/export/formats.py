"""Traces a model into TorchScript, ONNX or torch.export, and says what each format can hold."""

import io
import logging
import tempfile
import warnings
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from nlptrials.config.section import suggest
from nlptrials.errors import RunFailed, UserError, first_line
from nlptrials.models.base import TextModel
from nlptrials.models.devices import HALF_TYPES
from nlptrials.models.exported import Manifest, need_onnx

PRECISIONS = {
    "transformers": ("fp32", "fp16", "bf16"),
    "torchscript": ("fp32", "fp16", "bf16"),
    "pt2": ("fp32", "fp16", "bf16"),
    "onnx": ("fp32", "int8"),
}
OPSET = 17


def check(form: str, precision: str, remove_padding: bool, device: str) -> None:
    if form not in PRECISIONS:
        raise UserError(f"--format {form} is not a format. {suggest(form, PRECISIONS)}")
    if precision not in PRECISIONS[form]:
        raise UserError(
            f"--format {form} has no --precision {precision}. "
            f"Choose from: {', '.join(PRECISIONS[form])}."
        )
    if form == "transformers" and remove_padding:
        raise UserError("--format transformers holds weights alone. Leave out --remove-padding.")
    if form == "onnx":
        if device != "cpu":
            raise UserError(
                "An ONNX file runs on any device, and is made on the CPU. Leave out --device."
            )
        need_onnx()


def in_precision(model: TextModel, precision: str) -> TextModel:
    """Cast the model's weights in place."""
    return model.to(HALF_TYPES[precision]) if precision in HALF_TYPES else model


class _Traced(nn.Module):
    def __init__(self, model: TextModel, remove_padding: bool) -> None:
        super().__init__()
        self.model, self.logits = model, model.graph(remove_padding)

    def forward(
        self, input_ids: Tensor, attention_mask: Tensor, token_type_ids: Tensor | None = None
    ) -> Any:
        segments = torch.zeros_like(input_ids) if token_type_ids is None else token_type_ids
        logits = self.logits(input_ids, attention_mask, segments).float()
        count = len(self.model.task_head.outputs)
        return tuple(logits[..., index] for index in range(count)) if count > 1 else logits


def write(model: TextModel, inputs: Sequence[Tensor], manifest: Manifest, file: Path) -> None:
    module = _Traced(in_precision(model, manifest.precision), manifest.remove_padding).eval()
    writers = {"torchscript": _torchscript, "pt2": _pt2, "onnx": _onnx}
    try:
        # Tracers warn of each value that they might fix. The proof finds those that matter.
        with torch.no_grad(), warnings.catch_warnings(action="ignore"):
            writers[manifest.form](module, tuple(inputs), manifest, file)
    except OSError:
        raise
    except Exception as error:  # Each tracer has errors of its own.
        reason = first_line(error)
        raise RunFailed(
            f"This model cannot be traced to {manifest.form} in {manifest.precision}: {reason} "
            "Try another --format."
        ) from error


def _torchscript(module: nn.Module, inputs: tuple[Tensor, ...], _: Manifest, file: Path) -> None:
    saved = io.BytesIO()
    torch.jit.save(torch.jit.trace(module, inputs, check_trace=False), saved)
    with zipfile.ZipFile(saved) as whole, zipfile.ZipFile(file, "w") as archive:
        for name in whole.namelist():
            if not name.endswith(".debug_pkl"):  # It holds the paths of the traced source files.
                archive.writestr(name, whole.read(name))


def _pt2(module: nn.Module, inputs: tuple[Tensor, ...], _: Manifest, file: Path) -> None:
    free = {0: torch.export.Dim.AUTO, 1: torch.export.Dim.AUTO}
    program = torch.export.export(module, inputs, dynamic_shapes=[free] * len(inputs), strict=False)
    for part in program.graph_module.modules():
        for node in part.graph.nodes if isinstance(part, torch.fx.GraphModule) else ():
            node.meta.pop("stack_trace", None)  # It holds the paths of the traced source files.
    saved = io.BytesIO()  # torch's own writer aborts the process when the disk is full.
    torch.export.save(program, saved)
    file.write_bytes(saved.getbuffer())


def _onnx(module: _Traced, inputs: tuple[Tensor, ...], manifest: Manifest, file: Path) -> None:
    head = module.model.task_head
    axes = {name: {0: "batch", 1: "length"} for name in manifest.inputs}
    axes |= {name: dict(enumerate(head.axes)) for name in head.outputs}
    with tempfile.TemporaryDirectory(dir=file.parent) as scratch:
        whole = file if manifest.precision == "fp32" else Path(scratch, file.name)
        # The exporter built on torch.export would fix an LSTM's length.
        torch.onnx.export(
            module,
            inputs,
            str(whole),
            input_names=manifest.inputs,
            output_names=list(head.outputs),
            dynamic_axes=axes,
            opset_version=OPSET,
            dynamo=False,
        )
        if manifest.precision == "int8":
            _quantise(whole, file)


def _quantise(whole: Path, file: Path) -> None:
    from onnxruntime.quantization import quantize_dynamic

    quiet = logging.root.manager.disable
    logging.disable(logging.WARNING)  # Its advice, on the root logger, is for other models.
    try:
        # Weights of seven bits: eight can overflow on an x86 CPU that has no VNNI.
        quantize_dynamic(whole, file, ["MatMul", "Gather"], per_channel=True, reduce_range=True)
    finally:
        logging.disable(quiet)
