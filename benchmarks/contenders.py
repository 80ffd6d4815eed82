"""One timed job in a process of its own: `python contenders.py JOB.json` prints one JSON line."""

import csv
import itertools
import json
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

Job = dict[str, Any]


def read_rows(path: str) -> tuple[list[list[str]], list[str]]:
    """The text columns, and the labels."""
    with open(path, encoding="utf-8", newline="") as file:
        *texts, labels = map(list, zip(*list(csv.reader(file))[1:], strict=True))
    return texts, labels


def classified(job: Job, tokenizer: Any) -> tuple[Any, Any, Any]:
    """The model, the rows and the collator, as run_glue.py sets them up."""
    import transformers as hf

    texts, labels = read_rows(job["train"])
    names = sorted(set(labels))
    padding = "max_length" if job.get("pad_to_max") else False
    encoded = tokenizer(*texts, truncation=True, max_length=job["length"], padding=padding)
    rows = [
        {key: column[index] for key, column in encoded.items()} | {"label": names.index(label)}
        for index, label in enumerate(labels)
    ]
    kind = hf.AutoModelForSequenceClassification
    model = kind.from_pretrained(job["model"], num_labels=len(names))
    return model, rows, hf.DataCollatorWithPadding(tokenizer)


def tagged(job: Job, tokenizer: Any) -> tuple[Any, Any, Any]:
    """The same, as run_ner.py does: a word's first token has its tag."""
    import transformers as hf

    (texts,), labels = read_rows(job["train"])
    names, rows = sorted({tag for tags in labels for tag in tags.split()}), []
    for text, tags in zip(texts, map(str.split, labels), strict=True):
        row = tokenizer(
            text.split(" "), is_split_into_words=True, truncation=True, max_length=job["length"]
        )
        pairs = itertools.pairwise([None, *row.word_ids()])
        own = [-100 if word in (None, last) else names.index(tags[word]) for last, word in pairs]
        rows.append({**row, "labels": own})
    model = hf.AutoModelForTokenClassification.from_pretrained(job["model"], num_labels=len(names))
    return model, rows, hf.DataCollatorForTokenClassification(tokenizer)


def trainer(job: Job) -> float:
    """Only Trainer's steps are timed, and it saves nothing."""
    import torch
    import transformers as hf

    torch.backends.cuda.enable_cudnn_sdp(job.get("cudnn", True))
    tokenizer = hf.AutoTokenizer.from_pretrained(job["model"])
    model, rows, collator = (tagged if job["tags"] else classified)(job, tokenizer)
    times = []

    class Clock(hf.TrainerCallback):
        def note(self, *_: Any, **__: Any) -> None:
            if job["device"] == "cuda":
                torch.cuda.synchronize()
            times.append(time.monotonic())

        def on_step_begin(self, *_: Any, **__: Any) -> None:
            if not times:
                self.note()

        on_epoch_end = note

    with tempfile.TemporaryDirectory() as out:
        arguments = hf.TrainingArguments(
            out,
            per_device_train_batch_size=job["batch"],
            num_train_epochs=job["epochs"],
            torch_compile=job.get("torch_compile", False),
            torch_compile_backend=job.get("compile_backend") if job.get("torch_compile") else None,
            weight_decay=0.01,
            optim="adamw_torch_fused",
            bf16=job["precision"] == "bf16",
            fp16=job["precision"] == "fp16",
            use_cpu=job["device"] == "cpu",
            train_sampling_strategy="group_by_length" if job.get("grouped") else "random",
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        hf.Trainer(
            model, arguments, train_dataset=rows, data_collator=collator, callbacks=[Clock()]
        ).train()
    return len(rows) * int(job["epochs"]) / (times[-1] - times[0])


def matmul(job: Job) -> float:
    """The best FLOP/s of any kernel on a feed-forward layer's shape."""
    import torch

    from nlptrials.models.devices import HALF_TYPES
    from nlptrials.models.kernels import has_onednn, linear

    kind = HALF_TYPES.get(job["precision"], torch.float32)
    shapes = ((8192 if job["device"] == "cuda" else 1024, 768), (3072, 768), (3072,))
    inputs, weight, bias = (torch.randn(s, dtype=kind, device=job["device"]) for s in shapes)
    choice = (job["device"], job["precision"]) == ("cpu", "fp32") and has_onednn()
    seconds = []
    for kernel in ["native", "onednn" if choice else "native"] * 20:
        start = time.perf_counter()
        linear(inputs, weight, bias, kernel)[0, 0].item()
        seconds.append(time.perf_counter() - start)
    return 2 * len(inputs) * weight.numel() / min(seconds)


if __name__ == "__main__":
    given = json.loads(Path(sys.argv[1]).read_text())
    contenders = {"trainer": trainer, "matmul": matmul}
    print(json.dumps({"rate": contenders[given["who"]](given)}))
