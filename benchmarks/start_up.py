"""Times what a short job waits for: the whole `predict` command, and one row in Python.

python benchmarks/start_up.py [--against CHECKOUT] [--exports DIR] [--repeats 3]
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import inference
from cases import SST2_MODEL
from figures import hardware, spread
from nlptrials.cli.output import print_table
from nlptrials.config.data import DataConfig
from nlptrials.data.benchmarks import load_benchmark
from nlptrials.io.cache import Cache

ROOT = Path(__file__).parents[1]
ROWS = 100


def command_seconds(checkout: Path, export: Path) -> float:
    command = [sys.executable, "-m", "nlptrials", "predict", str(export), "--text", "A fine film."]
    variables = os.environ | {"PYTHONPATH": str(checkout / "trials")}
    start = time.perf_counter()
    subprocess.run(command, env=variables, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - start


def time_commands(exports: dict[str, Path], other: Path, repeats: int) -> None:
    for checkout in (ROOT, other):  # A warm-up, which compiles the modules and caches the files.
        command_seconds(checkout, exports["tiny"])
    rows = []
    for name, export in exports.items():
        turns = [[command_seconds(each, export) for each in (ROOT, other)] for _ in range(repeats)]
        ours, theirs = zip(*turns, strict=True)
        medians = (f"{statistics.median(seconds):.2f}" for seconds in (ours, theirs))
        rows.append([name, *medians, spread(ours, theirs)])
    print_table(("ONNX export", "our seconds", f"seconds of {other}", "ratio (range)"), rows)


def time_single_rows() -> None:
    """The two take each row in turn, so that a change in the machine's speed hits both."""
    rows = load_benchmark(DataConfig(task="sst2"), Cache.open("shared")).validation
    texts = rows.texts[0].to_pylist()[:ROWS]
    contenders = {"pipeline": inference.pipeline(), "nlptrials.load": inference.ours(SST2_MODEL)}
    waits: dict[str, list[float]] = {name: [] for name in contenders}
    for predict in contenders.values():
        predict(texts[:1])
    for index, text in enumerate(texts):
        for name, predict in list(contenders.items())[:: -1 if index % 2 else 1]:
            waits[name].append(1000 * inference.timed(predict, [text])[0])
    lines = [
        [name, f"{statistics.median(own):.1f}", spread(own, waits["pipeline"])]
        for name, own in waits.items()
    ]
    print_table(("one row", "median ms", "ratio (range)"), lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", type=Path, metavar="CHECKOUT", help="another release's source")
    parser.add_argument("--exports", type=Path, metavar="DIR", help="keep and reuse them here")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    print(hardware("cpu"))
    time_single_rows()
    if options.against:
        with tempfile.TemporaryDirectory() as scratch:
            folder = options.exports or Path(scratch)
            folder.mkdir(parents=True, exist_ok=True)
            exports = {"tiny": ROOT / "tests/format_1/onnx"}
            exports |= {name: inference.exported(name, folder) for name in ("onnx", "onnx-int8")}
            time_commands(exports, options.against, options.repeats)


if __name__ == "__main__":
    main()
