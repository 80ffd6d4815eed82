"""An export's README. Its code needs only the runtime and tokenizers, and quotes no user data."""

from nlptrials.inference.predictor import Predictor
from nlptrials.models.card import PAIRS, TEXTS
from nlptrials.models.exported import FILES, Manifest

FIELDS = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}

ONNX = """\
import numpy
import onnxruntime
from tokenizers import Tokenizer

model = onnxruntime.InferenceSession("model.onnx")


def run(encodings):
    fields = {fields}
    inputs = {{i.name: numpy.array([getattr(e, fields[i.name]) for e in encodings], "int64")
              for i in model.get_inputs()}}
    return [output.tolist() for output in model.run(None, inputs)]
"""
TORCH = """\
import torch
from tokenizers import Tokenizer

model = {load}


@torch.no_grad()
def run(encodings):
    inputs = [torch.tensor([getattr(e, field) for e in encodings], device="{device}")
              for field in {fields}.values()]
    outputs = model(*inputs)
    return [output.tolist() for output in (outputs if type(outputs) is tuple else [outputs])]
"""
LOADS = {
    "torchscript": 'torch.jit.load("traced_model.pt")',
    "pt2": 'torch.export.load("model.pt2").module()',
}
TRUNCATED_CODE = """\
for number, encoding in enumerate(tokenizer.encode_batch(texts)):
    if encoding.overflowing:
        print(f"Text {number} is truncated: part of it is not read.", file=sys.stderr)
"""
PAGE = """\
# A model exported by nlptrials

`{file}` is in {precision}. It takes {inputs}: int64 `[batch, length]`, padded on the right, with
a length of up to {length}. It gives {outputs}, in fp32.
`labels.json` says what they mean.{notes}

Run this here, after `pip install {runtime} 'tokenizers<1'`. Put your own rows in `texts`.

```python
import json
import math
import sys

{runner}

tokenizer = Tokenizer.from_file("tokenizer.json")  # It pads and truncates.
with open("labels.json", encoding="utf-8") as file:
    task = json.load(file)

texts = {texts}
{code}
```
"""


def readme(source: Predictor, manifest: Manifest) -> str:
    is_onnx, notes = manifest.form == "onnx", []
    if not is_onnx:
        notes.append(
            f"It was traced on the {manifest.device}, and is checked there alone. Opening it runs "
            "code, so share it as you would a program."
        )
    if source.encoder.truncation != source.task.defaults.get("truncation", "head"):
        notes.append(
            f"It was trained with `truncation: {source.encoder.truncation}`, which `nlptrials "
            "predict` repeats. The code below keeps only the start of a long text."
        )
    fields = {name: FIELDS[name] for name in manifest.inputs}
    code = source.task.readme_code()
    if source.task.labels_whole_texts:  # The code of the other tasks reads all of a text.
        code = TRUNCATED_CODE + code
    load = LOADS.get(manifest.form)
    return PAGE.format(
        file=FILES[manifest.form],
        precision=manifest.precision,
        inputs=", ".join(f"`{name}`" for name in manifest.inputs),
        length=source.encoder.max_length,
        outputs=" and ".join(f"`{name}`" for name in source.task.head.outputs),
        notes="".join(f"\n\n{note}" for note in notes),
        runtime="onnxruntime" if is_onnx else "torch",
        runner=(ONNX if is_onnx else TORCH).format(
            fields=fields, load=load, device=manifest.device
        ),
        texts=PAIRS if source.schema.pairs else TEXTS,
        code=code,
    )
