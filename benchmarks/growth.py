"""Measures how cost grows with columns, classes and trials: at a large size, and at a tenth of it.

    python benchmarks/growth.py [columns|classes|trials [SIZE...]]

Each size runs in a process of its own, on one thread, with a random two-layer BERT. The CPU seconds
leave out the imports; the peak memory includes them.
"""

import contextlib
import importlib
import io
import os
import random
import resource
import string
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import transformers
import yaml

from nlptrials.cli.app import main as run_cli

SIZES = {"columns": (1600, 16_000), "classes": (900, 9000), "trials": (30, 100, 300)}
VALIDATION_ROWS_A_CLASS = 5000 / 9000
WORDS = [first + second for first in string.ascii_lowercase for second in string.ascii_lowercase]


def save_model(folder: Path) -> None:
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
    sizes: Any = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}
    config = transformers.BertConfig(vocab_size=len(tokens), num_hidden_layers=2, **sizes)
    transformers.BertForSequenceClassification(config).save_pretrained(folder)
    transformers.BertTokenizer({token: n for n, token in enumerate(tokens)}).save_pretrained(folder)


def save_rows(path: Path, rows: int, classes: int) -> str:
    draw = random.Random(path.name)
    lines = (f"{' '.join(draw.choices(WORDS, k=8))},class {n % classes}\n" for n in range(rows))
    path.write_text("text,label\n" + "".join(lines))
    return str(path)


def run_command(folder: Path, rows: int, held_out: int, classes: int, **more: Any) -> list[str]:
    data = {
        "train": save_rows(folder / "train.csv", rows, classes),
        "validation": save_rows(folder / "validation.csv", held_out, classes),
        "text": "text",
        "label": "label",
        "kind": "classification",
    }
    settings = {"model_name_or_path": str(folder / "bert"), **more.pop("hyperparameters")}
    config = folder / "experiment.yaml"
    config.write_text(yaml.safe_dump({"data": data, "hyperparameters": settings, **more}))
    return ["run", str(config), "--out", str(folder / "out")]


def columns(folder: Path, size: int) -> list[str]:
    """Three rows, to JSON Lines."""
    header = ",".join(["text", *(f"c{n}" for n in range(size))])
    (folder / "wide.csv").write_text(header + ("\nab cd" + ",1" * size) * 3)
    given = [str(folder / "bert"), str(folder / "wide.csv"), "data.text=text"]
    return ["predict", *given, "--out", str(folder / "out" / "wide.jsonl")]


def classes(folder: Path, size: int) -> list[str]:
    """Two epochs on two rows of each class, with the baselines and the report."""
    held_out = round(size * VALIDATION_ROWS_A_CLASS)
    settings = {"epochs": 2, "global_batch_size": 256, "learning_rate": 1e-3}
    return run_command(folder, 2 * size, held_out, size, hyperparameters=settings)


def trials(folder: Path, size: int) -> list[str]:
    """A random search, of one step a trial."""
    rates = {"type": "log", "base": 10, "minval": -4, "maxval": -2}
    settings = {"num_training_steps": 1, "learning_rate": rates}
    searcher = {"name": "random", "max_trials": size}
    return run_command(folder, 32, 8, 2, hyperparameters=settings, searcher=searcher)


def measure(case: str, size: int) -> None:
    for module in ("inference.streaming", "search.start"):
        importlib.import_module(f"nlptrials.{module}")
    with tempfile.TemporaryDirectory() as name, contextlib.redirect_stderr(said := io.StringIO()):
        folder = Path(name)
        os.environ["NLPTRIALS_CACHE"] = str(folder / "cache")
        save_model(folder / "bert")
        command = {"columns": columns, "classes": classes, "trials": trials}[case](folder, size)
        start = time.process_time()
        with contextlib.redirect_stdout(said):
            if run_cli(command):
                raise SystemExit(said.getvalue())
        seconds = time.process_time() - start
        files = {file.stat().st_ino: file.stat().st_size for file in folder.glob("out/**/*")}
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
    disk = sum(files.values()) / 1e6  # A hard link counts once.
    print(f"{size:,} {case}: {seconds:.1f} CPU s, peak {memory:,.0f} MB, {disk:,.1f} MB on disk")


def main() -> None:
    cases, sizes = sys.argv[1:2], sys.argv[2:]
    if len(sizes) == 1:
        return measure(cases[0], int(sizes[0]))
    for case in cases or SIZES:
        for size in sizes or SIZES[case]:
            command = [sys.executable, __file__, case, str(size)]
            subprocess.run(command, env=os.environ | {"OMP_NUM_THREADS": "1"}, check=True)


if __name__ == "__main__":
    main()
