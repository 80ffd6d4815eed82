"""Times nlptrials against Hugging Face's Trainer, in turns, each in its own process.

python benchmarks/speed.py [CASE...] [--repeats 3] [--scale 1] [--device auto]
"""

import argparse
import csv
import dataclasses
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import transformers

from cases import CASES, Case
from figures import hardware, spread
from nlptrials.cli.output import print_table
from nlptrials.config.data import DataConfig
from nlptrials.data.corpus import load_corpus
from nlptrials.data.examples import Examples
from nlptrials.io.cache import Cache
from nlptrials.models.devices import choose_device, fastest_precision

Job = dict[str, Any]
HEADER = (
    *("case", "rows", "precision", "ours rows/s", "theirs rows/s", "ratio (range)"),
    *("ours MB", "theirs MB", "of matmul rate"),
)


def write_rows(path: Path, examples: Examples) -> str:
    columns = [column.to_pylist() for column in examples.texts]
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow([*("text", "pair")[: len(columns)], "label"])
        writer.writerows(zip(*columns, examples.gold.tolist(), strict=True))
    return str(path)


def our_command(job: Job, folder: Path) -> list[str]:
    settings = {
        "model_name_or_path": job["model"],
        "global_batch_size": job["batch"],
        "max_seq_length": job["length"],
        "group_by_length": job["grouped"],
        "precision": job["precision"],
        "backend": job.get("backend", "eager"),
        "epochs": 1,
    }
    data = {"train": job["train"], "validation": job["dev"], "text": job["text"], "label": "label"}
    config = {"data": data | {"max_validation_rows": 8}, "hyperparameters": settings}
    (folder / "job.yaml").write_text(json.dumps(config))
    options = ["--out", str(folder / "run"), "--device", job["device"], "--json"]
    return ["-m", "nlptrials", "run", str(folder / "job.yaml"), *options]


def measure(job: Job) -> tuple[float, float]:
    """The job's rate, and its process's peak resident memory in MB."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "job.json").write_text(json.dumps(job))
        other = [str(Path(__file__).with_name("contenders.py")), str(folder / "job.json")]
        command = our_command(job, folder) if job["who"] == "run" else other
        with (folder / "out").open("w") as out, (folder / "log").open("w") as log:
            child = subprocess.Popen([sys.executable, *command], stdout=out, stderr=log)
            _, child.returncode, usage = os.wait4(child.pid, 0)
        if child.returncode:
            sys.exit(f"{job['who']} failed:\n{(folder / 'log').read_text()}")
        printed = (folder / "out").read_text()
    if job["who"] == "run":
        rate = json.loads(printed)["rows_per_second"]
    else:
        rate = json.loads(printed.splitlines()[-1])["rate"]
    return rate, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def flops_per_row(case: Case, examples: Examples) -> float:
    """Of the linear layers, on real tokens, with the last layer pruned to what the head reads."""
    config = transformers.AutoConfig.from_pretrained(case.model)
    tokenizer = transformers.AutoTokenizer.from_pretrained(case.model)
    texts = [column.to_pylist() for column in examples.texts]
    ids = tokenizer(*texts, truncation=True, max_length=case.length)["input_ids"]
    square, tokens = config.hidden_size**2, statistics.mean(map(len, ids))
    weights = tokens * square * (12 * (config.num_hidden_layers - 1) + 2) + 10 * square
    return float(weights * 6)


def compare(name: str, options: argparse.Namespace, peaks: dict[str, float]) -> list[str]:
    case, device = CASES[name], choose_device(options.device)
    precision = fastest_precision(device) if case.precision == "fastest" else case.precision
    data = DataConfig(task=case.task, max_train_rows=max(round(case.rows * options.scale), 1))
    corpus = load_corpus(data, Cache.open("shared"))
    with tempfile.TemporaryDirectory() as folder:
        job = dataclasses.asdict(case) | {
            "train": write_rows(Path(folder, "train.csv"), corpus.train),
            "dev": write_rows(Path(folder, "dev.csv"), corpus.validation),
            "text": ["text", "pair"] if corpus.schema.pairs else "text",
            "precision": precision,
            "device": device.type,
        }
        if precision not in peaks:
            peaks[precision] = measure(job | {"who": "matmul"})[0]
        ours: list[tuple[float, float]] = []
        theirs: list[tuple[float, float]] = []
        for repeat in range(options.repeats):
            turns = [(ours, case.ours), (theirs, case.theirs)]
            for results, side in reversed(turns) if repeat % 2 else turns:
                results.append(measure(job | side))
    timings = [[rate for rate, _ in side] for side in (ours, theirs)]
    rates = list(map(statistics.median, timings))
    return [
        *(name, str(len(corpus.train)), precision),
        *(f"{rate:.1f}" for rate in rates),
        spread(*timings),
        *(f"{max(memory for _, memory in side):.0f}" for side in (ours, theirs)),
        f"{rates[0] * flops_per_row(case, corpus.train) / peaks[precision]:.0%}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--scale", type=float, default=1, help="multiplies each case's rows")
    parser.add_argument("--device", default="auto")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"{', '.join(unknown)} is not a case. Choose from: {', '.join(CASES)}")
    peaks: dict[str, float] = {}
    rows = []
    for name in options.cases or CASES:
        rows.append(compare(name, options, peaks))
        print(*rows[-1], sep="  ", file=sys.stderr, flush=True)
    print(f"{hardware(options.device)}, median of {options.repeats}")
    for precision, peak in peaks.items():
        print(f"Matrix multiply, {precision}: {peak / 1e9:.0f} GFLOP/s")
    print_table(HEADER, rows)


if __name__ == "__main__":
    main()
