"""One small experiment, changed into each task and each kind of model."""

from support.forward import LOUD
from support.questions import made_questions
from support.tagged import made_sentences, write_conll
from support.tiny import ROOT, sample_rows, write_csv
from support.training import changed, fit

PARTS = {"plugins": [str(ROOT / "examples" / "parts.py")]}
OWN_PARTS = """
import nlptrials, torch

class Annealed(nlptrials.Loss):
    name, description, calls = "annealed", "reads the device, and counts its calls", 0

    def __call__(self, logits, targets):
        self.calls += 1
        scale = self.calls / (1 + logits.abs().mean().item())
        return scale * torch.nn.functional.cross_entropy(logits, targets, reduction="none")

class Thawing(nlptrials.TextTrial):
    name, description = "thawing", "freezes the embeddings at first"

    def train_batch(self, batch, epoch_idx, batch_idx):
        self.model.word_embeddings.requires_grad_(batch_idx > 5)
        return super().train_batch(batch, epoch_idx, batch_idx)

PLUGINS = [Annealed, Thawing]
"""


def variant(name, config, tiny, folder):
    rows = sample_rows()[:60]
    if name == "questions":
        file = write_csv(folder / "rows.csv", made_questions(40, 0.2, longest=30))
        data = {"train": file, "kind": "question_answering", "validation": 0.2}
        data |= {"text": ["question", "context"], "label": "answer"}
        return changed(config | {"data": data}, max_seq_length=32, doc_stride=8)
    if name.endswith("tags"):
        data = {"train": write_conll(folder / "rows.conll", made_sentences(40)), "validation": 0.2}
        config = config | {"data": data}
        return config if name == "tags" else variant("modernbert", config, tiny, folder)
    if name == "regression":
        file = write_csv(folder / "rows.csv", [r | {"label": len(r["text"]) / 7} for r in rows])
        return changed(config, {"train": file, "kind": "regression"})
    if name == "multi-label":
        more = [r | {"label": r["label"] + ";long" * (len(r["text"]) > 60)} for r in rows]
        return changed(
            config, {"train": write_csv(folder / "rows.csv", more), "kind": "multi_label"}
        )
    if name == "pairs":
        file = write_csv(folder / "rows.csv", [r | {"pair": r["text"][::-1][:20]} for r in rows])
        return changed(config, {"train": file, "text": ["text", "pair"]})
    if name == "distillation":
        fit(config, folder / "teacher", num_training_steps=2)
        return changed(config, teacher=str(folder / "teacher"), alpha=0.5, augment=1)
    (folder / "own.py").write_text(OWN_PARTS)
    modernbert = {"local_attention": 8, **LOUD}
    settings = {
        "classification": {"class_weights": "balanced"},
        "windows": {"truncation": "windows", "max_seq_length": 12},
        "modernbert": {"model_name_or_path": tiny("modernbert", **modernbert)},
        "modernbert's mean": {
            "model_name_or_path": tiny("modernbert", classifier_pooling="mean", **modernbert)
        },
        "mean pooling": {"pooling": "mean"},
        "probe and lora": {"probe": True, "lora_rank": 2},
        "own head": {**PARTS, "head": "mean"},
        "own loss": {"plugins": [str(folder / "own.py")], "loss": "annealed"},
        "own trial": {"plugins": [str(folder / "own.py")], "trial": "thawing"},
        "accumulation": {"gradient_accumulation_steps": 3},
        "no graphs": {"cuda_graphs": False},
    }
    return changed(config, **settings[name])
