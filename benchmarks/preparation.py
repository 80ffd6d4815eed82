"""Times reading and tokenising SST-2's rows, once and ten times over, cold and from the cache.

python benchmarks/preparation.py
"""

import csv
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from cases import DISTILBERT
from nlptrials.config.data import DataConfig
from nlptrials.config.experiment import load_experiment
from nlptrials.data.benchmarks import load_benchmark
from nlptrials.data.tokens import cached_tokens
from nlptrials.io.cache import Cache
from nlptrials.models.folder import open_source
from nlptrials.recipe.plan import prepare


def time_one(file: str) -> None:
    open_source(DISTILBERT, Cache.open("shared"))  # Imports transformers, which is not timed.
    start = time.monotonic()
    data = {"train": file, "text": "text", "label": "label", "validation": 0.01}
    plan = prepare(load_experiment({"data": data}))
    rows = len(cached_tokens(plan.corpus.train, plan.encoder, plan.cache))
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10
    print(f"{rows:,} training rows, {time.monotonic() - start:.1f} s, peak {memory:.0f} MB")


def main() -> None:
    train = load_benchmark(DataConfig(task="sst2"), Cache.open("shared")).train
    rows = list(zip(train.texts[0].to_pylist(), train.gold.tolist(), strict=True))
    with tempfile.TemporaryDirectory() as folder:
        for copies in (1, 10):
            path = Path(folder, f"{copies}.csv")
            with path.open("w", encoding="utf-8", newline="") as file:
                writer = csv.writer(file)
                writer.writerow(["text", "label"])
                writer.writerows((f"{text} {n}", y) for n in range(copies) for text, y in rows)
            for state in ("cold", "cached"):
                print(f"{copies}x, {state}: ", end="", flush=True)
                environment = os.environ | {"NLPTRIALS_CACHE": str(Path(folder, "cache"))}
                subprocess.run([sys.executable, __file__, path], env=environment, check=True)


if __name__ == "__main__":
    time_one(sys.argv[1]) if sys.argv[1:] else main()
