"""Times nlptrials against Hugging Face's Trainer, in turns, each in its own process.

python benchmarks/speed.py [CASE...] [--repeats 3] [--scale 1] [--device auto]

On a GPU, the default cases use random weights and need no network.
"""

import argparse
import dataclasses
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
import transformers

from cases import CASES, GPU_CASES
from contenders import read_rows
from figures import hardware, spread
from inputs import write_inputs
from nlptrials.cli.output import print_table
from nlptrials.models.devices import choose_device, fastest_precision
from nlptrials.models.packed import PackedModel
from nlptrials.tasks.head import TaskHead

Job = dict[str, Any]
HEADER = (
    *("case", "rows", "precision", "ours rows/s", "theirs rows/s", "ratio (range)"),
    *("ours MB", "theirs MB", "ours process s", "theirs process s", "of matmul rate"),
)


@dataclasses.dataclass(frozen=True)
class Measure:
    rate: float
    megabytes: float  # The process's peak resident memory.
    seconds: float  # The whole process's.


def our_config(job: Job) -> dict[str, Any]:
    settings = {
        "model_name_or_path": job["model"],
        "global_batch_size": job["batch"],
        "max_seq_length": job["length"],
        "group_by_length": job["grouped"],
        "precision": job["precision"],
        "backend": job.get("backend", "eager"),
        "epochs": job["epochs"],
    } | job.get("settings", {})
    data = {"train": job["train"], "validation": job["dev"], "text": job["text"], "label": "label"}
    data |= {"kind": "token_classification"} if job["tags"] else {}
    return {"data": data | {"max_validation_rows": 8}, "hyperparameters": settings}


def our_command(job: Job, folder: Path) -> list[str]:
    (folder / "job.yaml").write_text(json.dumps(our_config(job)))
    options = ["--out", str(folder / "run"), "--device", job["device"], "--json"]
    return ["-m", "nlptrials", "run", str(folder / "job.yaml"), *options]


def measure(job: Job) -> Measure:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "job.json").write_text(json.dumps(job))
        other = [str(Path(__file__).with_name("contenders.py")), str(folder / "job.json")]
        command = our_command(job, folder) if job["who"] == "run" else other
        with (folder / "out").open("w") as out, (folder / "log").open("w") as log:
            start = time.monotonic()
            child = subprocess.Popen([sys.executable, *command], stdout=out, stderr=log)
            _, child.returncode, usage = os.wait4(child.pid, 0)
            seconds = time.monotonic() - start
        if child.returncode:
            sys.exit(f"{job['who']} failed:\n{(folder / 'log').read_text()}")
        printed = (folder / "out").read_text()
    if job["who"] == "run":
        rate = json.loads(printed)["rows_per_second"]
    else:
        rate = json.loads(printed.splitlines()[-1])["rate"]
    return Measure(rate, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10), seconds)


def flops_per_row(job: Job) -> float:
    """Of the linear layers, on real tokens, with the last layer pruned to what the head reads."""
    config = transformers.AutoConfig.from_pretrained(job["model"])
    tokenizer = transformers.AutoTokenizer.from_pretrained(job["model"])
    texts, _ = read_rows(job["train"])
    ids = tokenizer(*texts, truncation=True, max_length=job["length"])["input_ids"]
    with torch.device("meta"):
        network = transformers.AutoModelForSequenceClassification.from_config(config)
    parts = PackedModel(network, tokenizer, TaskHead()).parts
    layer, tokens = parts.layers[-1], statistics.mean(map(len, ids))
    weights = sum(
        e.weight.numel() for e in (*layer.qkv, layer.project, layer.expand, layer.contract)
    )
    reads_first = parts.pooling == "first" and not job["tags"]
    pruned = weights - 2 * config.hidden_size**2 if reads_first else 0
    return float(6 * (tokens * weights * len(parts.layers) - (tokens - 1) * pruned))


def compare(name: str, options: argparse.Namespace, peaks: dict[str, float]) -> list[str]:
    case, device = (CASES | GPU_CASES)[name], choose_device(options.device)
    precision = fastest_precision(device) if case.precision == "fastest" else case.precision
    rows = max(round(case.rows * options.scale), 1)
    with tempfile.TemporaryDirectory() as folder:
        job = dataclasses.asdict(case) | write_inputs(case, rows, Path(folder))
        job |= {"precision": precision, "device": device.type}
        if precision not in peaks:
            peaks[precision] = measure(job | {"who": "matmul"}).rate
        ours: list[Measure] = []
        theirs: list[Measure] = []
        for repeat in range(options.repeats):
            turns = [(ours, case.ours), (theirs, case.theirs)]
            for results, side in reversed(turns) if repeat % 2 else turns:
                results.append(measure(job | side))
        flops = flops_per_row(job)
    timings = [[each.rate for each in side] for side in (ours, theirs)]
    rates = list(map(statistics.median, timings))
    return [
        *(name, str(rows), precision),
        *(f"{rate:.1f}" for rate in rates),
        spread(*timings),
        *(f"{max(each.megabytes for each in side):.0f}" for side in (ours, theirs)),
        *(f"{statistics.median(each.seconds for each in side):.0f}" for side in (ours, theirs)),
        f"{rates[0] * flops / peaks[precision]:.0%}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    names = list(CASES | GPU_CASES)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(names))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--scale", type=float, default=1, help="multiplies each case's rows")
    parser.add_argument("--device", default="auto")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(names):
        parser.error(f"{', '.join(unknown)} is not a case. Choose from: {', '.join(names)}")
    peaks: dict[str, float] = {}
    rows = []
    defaults = GPU_CASES if choose_device(options.device).type == "cuda" else CASES
    for name in options.cases or defaults:
        rows.append(compare(name, options, peaks))
        print(*rows[-1], sep="  ", file=sys.stderr, flush=True)
    print(f"{hardware(options.device)}, median of {options.repeats}")
    for precision, peak in peaks.items():
        print(f"Matrix multiply, {precision}: {peak / 1e9:.0f} GFLOP/s")
    print_table(HEADER, rows)


if __name__ == "__main__":
    main()
