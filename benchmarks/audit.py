"""How many flipped labels `audit` finds on Banking77, and its time.

python benchmarks/audit.py DATA [--draws 5]
"""

import argparse
import csv
import json
import os
import random
import resource
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from wide_cases import Case

PER_CLASS, FLIPPED = 35, 0.05
NLPTRIALS = [sys.executable, "-m", "nlptrials"]
# What any audit has to do: import the libraries, and embed the rows in batches of like length.
EMBED = """
import csv, sys, torch
from transformers import AutoModel, AutoTokenizer
texts = sorted((row["text"] for row in csv.DictReader(open(sys.argv[1]))), key=len)
tokenizer = AutoTokenizer.from_pretrained(sys.argv[2])
model = AutoModel.from_pretrained(sys.argv[2])
with torch.inference_mode():
    for start in range(0, len(texts), 32):
        batch = tokenizer(texts[start : start + 32], padding=True, return_tensors="pt")
        (model(**batch).last_hidden_state * batch.attention_mask[..., None]).sum(1)
"""


def write_flipped(data: Path, draw: int, path: Path) -> set[int]:
    """Returns the rows that were given another label, chosen at random."""
    rows, chance = Case("banking77", per_class=PER_CLASS).rows(data, draw)[0], random.Random(draw)
    labels = sorted({label for _, label in rows})
    flipped = chance.sample(range(len(rows)), round(FLIPPED * len(rows)))
    for row in flipped:
        rows[row][1] = chance.choice([label for label in labels if label != rows[row][1]])
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("text", "label"), *rows])
    return set(flipped)


def timed(*command: object) -> tuple[str, float]:
    """A command's output, and its CPU seconds on one thread."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    threads = {"OMP_NUM_THREADS": "1", "TOKENIZERS_PARALLELISM": "false"}
    output = subprocess.check_output(list(map(str, command)), env=os.environ | threads, text=True)
    return output, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--draws", type=int, default=5)
    arguments, shares = parser.parse_args(), []
    for draw in range(arguments.draws):
        with tempfile.TemporaryDirectory() as folder:
            os.environ["NLPTRIALS_CACHE"] = str(Path(folder, "cache"))  # Nothing is embedded yet.
            file, config = Path(folder, "rows.csv"), Path(folder, "rows.yaml")
            flipped = write_flipped(arguments.data, draw, file)
            timed(*NLPTRIALS, "init", file, "--out", config)
            output, seconds = timed(*NLPTRIALS, "audit", config, "--json")
            found = json.loads(output)
            top = {suspect["row"] for suspect in found["suspects"][: len(flipped)]}
            shares.append(len(top & flipped) / len(flipped))
            print(
                f"draw {draw}: {shares[-1]:.1%} of the top {len(flipped)} are flips, of "
                f"{len(found['suspects'])} suspects, in {seconds:.1f} CPU seconds",
                flush=True,
            )
            if draw == 0:
                floor = timed(sys.executable, "-c", EMBED, file, found["encoder"])[1]
                print(f"importing and embedding: {floor:.1f}; audit takes {seconds / floor:.2f}x")
    print(f"mean: {statistics.fmean(shares):.1%}")


if __name__ == "__main__":
    main()
