"""What is compared with what. `ours` and `theirs` add to a case's shared settings."""

import dataclasses
from typing import Any

DISTILBERT = "distilbert/distilbert-base-uncased"
SST2_MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
BERT = "google-bert/bert-base-uncased"
MODERNBERT = "answerdotai/ModernBERT-base"
MINILM = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
TINY_BERT = "google/bert_uncased_L-2_H-128_A-2"


@dataclasses.dataclass(frozen=True)
class Case:
    task: str  # A benchmark, or a CSV of texts and labels in $NLPTRIALS_DATA.
    rows: int  # A seeded sample of the training set, trained on for whole epochs.
    model: str = DISTILBERT
    batch: int = 32
    length: int = 128
    precision: str = "fp32"  # `fastest` is the faster one on this hardware, for both sides.
    grouped: bool = False
    epochs: int = 1
    tags: bool = False  # Whether each word has a label.
    random_bert: bool = False  # In place of `model`, so that no network is needed.
    ours: dict[str, Any] = dataclasses.field(default_factory=lambda: {"who": "run"})
    theirs: dict[str, Any] = dataclasses.field(default_factory=lambda: {"who": "trainer"})


def _backend(name: str, task: str, rows: int, model: str) -> Case:
    return Case(task, rows, model, ours={"who": "run", "backend": name}, theirs={"who": "run"})


def _on_a_gpu(ours: dict[str, Any], theirs: dict[str, Any]) -> Case:
    """BERT base over a whole MRPC run."""
    sides: dict[str, Any] = {"ours": {"who": "run"} | ours, "theirs": {"who": "trainer"} | theirs}
    return Case("mrpc", 3668, precision="fastest", epochs=3, random_bert=True, **sides)


PAD_TO_MAX = {"who": "trainer", "pad_to_max": True}
CASES = {
    "mrpc": Case("mrpc", 192),
    "sst2": Case("sst2", 384),
    "mrpc-best": Case("mrpc", 320, precision="fastest", grouped=True),
    "sst2-best": Case("sst2", 768, precision="fastest", grouped=True),
    "mrpc-pad128": Case("mrpc", 128, theirs=PAD_TO_MAX),
    "sst2-pad128": Case("sst2", 128, theirs=PAD_TO_MAX),
    "bert-base": Case("mrpc", 128, BERT),
    "imdb-512": Case("imdb", 24, batch=8, length=512),
    "modernbert": Case("sst2", 256, MODERNBERT),
    "minilm": Case("banking77/train.csv", 480, MINILM, batch=16),
    "wnut17": Case("wnut17", 192, tags=True),
    "compile": _backend("compile", "sst2", 768, DISTILBERT),
    "lazy": _backend("lazy", "sst2", 3200, TINY_BERT),
}
GPU_CASES = {
    "gpu": _on_a_gpu({}, {}),
    "gpu-no-cudnn": _on_a_gpu({}, {"cudnn": False}),
    "gpu-compiled": _on_a_gpu({}, {"cudnn": False, "torch_compile": True}),
    "gpu-no-graphs": _on_a_gpu({"settings": {"cuda_graphs": False}}, {}),
}
