"""Times pipeline, a plain ONNX export, our predictor and our exports on SST-2 dev, in turns.

python benchmarks/inference.py [NAME...] [--student RUN] [--exports DIR] [--repeats 3]
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime
import torch
import transformers

import nlptrials
from cases import SST2_MODEL
from figures import hardware, spread
from nlptrials import console
from nlptrials.cli.output import print_table
from nlptrials.config.data import DataConfig
from nlptrials.data.benchmarks import load_benchmark
from nlptrials.io.cache import Cache

Predict = Callable[[list[str]], list[str]]  # From texts to labels, tokenising included.
BATCH = 32
SINGLE_ROWS = 200
EXPORTS = {
    "onnx": "--format onnx",
    "onnx-unpadded": "--format onnx --remove-padding",
    "onnx-int8": "--format onnx --precision int8",
    "onnx-int8-unpadded": "--format onnx --precision int8 --remove-padding",
    "torchscript": "--format torchscript",
    "torchscript-unpadded": "--format torchscript --remove-padding",
    "pt2": "--format pt2",
    "pt2-unpadded": "--format pt2 --remove-padding",
}
NAMES = ("pipeline", "plain-onnx", "predictor", *EXPORTS)
HEADER = ("", "correct", "rows/s", "ratio (range)", "median ms", "p99 ms")


def pipeline() -> Predict:
    classify = transformers.pipeline("text-classification", SST2_MODEL, device="cpu")
    return lambda texts: [row["label"].lower() for row in classify(texts, batch_size=BATCH)]


def plain_onnx(file: Path) -> Predict:
    """transformers' own model, exported as it is, on ONNX Runtime with all its optimisations."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(SST2_MODEL)
    names = ["input_ids", "attention_mask"]
    if not file.exists():
        example = tokenizer(["a", "a longer text"], padding=True, return_tensors="pt")
        torch.onnx.export(
            transformers.AutoModelForSequenceClassification.from_pretrained(SST2_MODEL),
            tuple(example[name] for name in names),
            str(file),
            input_names=names,
            dynamic_axes={name: {0: "batch", 1: "length"} for name in names},
            dynamo=False,
        )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])

    def predict(texts: list[str]) -> list[str]:
        labels = []
        for start in range(0, len(texts), BATCH):
            inputs = tokenizer(texts[start : start + BATCH], padding=True, return_tensors="np")
            (logits,) = session.run(None, {name: inputs[name] for name in names})
            labels += [("negative", "positive")[index] for index in logits.argmax(1)]
        return labels

    return predict


def ours(model: str | Path) -> Predict:
    predictor = nlptrials.load(model, "cpu", trust=True)
    return lambda texts: [row["label"].lower() for row in predictor.predict(texts)]


def contender(name: str, folder: Path) -> Predict:
    if name == "pipeline":
        return pipeline()
    if name == "plain-onnx":
        return plain_onnx(folder / "plain.onnx")
    if name == "predictor":
        return ours(SST2_MODEL)
    return ours(exported(name, folder))


def exported(name: str, folder: Path) -> Path:
    if not (folder / name).exists():
        command = ["export", SST2_MODEL, "--out", str(folder / name), *EXPORTS[name].split()]
        subprocess.run([sys.executable, "-m", "nlptrials", *command], stdout=sys.stderr, check=True)
    return folder / name


def timed(predict: Predict, texts: list[str]) -> tuple[float, list[str]]:
    start = time.perf_counter()
    labels = predict(texts)
    return time.perf_counter() - start, labels


def race(contenders: dict[str, Predict], repeats: int) -> list[list[str]]:
    corpus = load_benchmark(DataConfig(task="sst2"), Cache.open("shared"))
    texts = corpus.validation.texts[0].to_pylist()
    gold = np.array(corpus.schema.labels)[corpus.validation.gold]
    rates: dict[str, list[float]] = {name: [] for name in contenders}
    waits: dict[str, list[float]] = {name: [] for name in contenders}
    correct = {}
    for repeat in range(repeats):
        for name, predict in list(contenders.items())[:: -1 if repeat % 2 else 1]:
            predict(texts[:BATCH])  # A warm-up.
            seconds, labels = timed(predict, texts)
            rates[name].append(len(texts) / seconds)
            correct[name] = (gold == labels).sum()
            singles = texts[repeat:SINGLE_ROWS:repeats]
            waits[name] += [1000 * timed(predict, [text])[0] for text in singles]
    return [
        [
            *(name, f"{correct[name]}/{len(texts)}", f"{statistics.median(rates[name]):,.1f}"),
            spread(rates[name], rates["pipeline"]),
            *(f"{wait:.1f}" for wait in np.percentile(waits[name], [50, 99])),
        ]
        for name in contenders
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(NAMES))
    parser.add_argument("--student", metavar="RUN", help="also time this distilled model")
    parser.add_argument("--exports", type=Path, metavar="DIR", help="keep and reuse them here")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    if unknown := set(options.names) - set(NAMES):
        parser.error(f"{', '.join(unknown)} is not a contender. Choose from: {', '.join(NAMES)}")
    with tempfile.TemporaryDirectory() as scratch, console.muted():
        folder = options.exports or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        names = dict.fromkeys(["pipeline", *(options.names or NAMES)])
        contenders = {name: contender(name, folder) for name in names}
        if options.student:
            contenders["student"] = ours(options.student)
        rows = race(contenders, options.repeats)
    print(f"{hardware('cpu')}, onnxruntime {onnxruntime.__version__}, median of {options.repeats}")
    print_table(HEADER, rows)


if __name__ == "__main__":
    main()
