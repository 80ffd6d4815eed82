"""Times `run` of a five-fold probe beside a script that only embeds the rows and fits once.

python benchmarks/probe.py DATA [--repeats 5]

Both are whole processes, taken in turn, on Banking77 at 10 rows a class with 1,000 test rows. `run`
has only `epochs: 0`, and an empty cache each time. The model itself is downloaded beforehand.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from figures import hardware, spread
from nlptrials.cli.output import print_table
from wide_cases import Case, write_rows

TEST_ROWS = 1000
PEERS = str(Path(__file__).with_name("peers.py"))


def timed(folder: Path, *command: str) -> tuple[float, str]:
    folder.mkdir()
    started = time.monotonic()
    environment = os.environ | {"NLPTRIALS_CACHE": str(folder / "cache")}
    printed = subprocess.check_output(
        [sys.executable, *command], text=True, env=environment, cwd=folder
    )
    return time.monotonic() - started, printed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=lambda path: Path(path).resolve())
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    train, test = Case("banking77", per_class=10).rows(options.data, 0)
    lines = []
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        files = {
            "train": write_rows(root / "train.csv", train),
            "test": write_rows(root / "test.csv", random.Random(0).sample(test, TEST_ROWS)),
        }
        (root / "bare.yaml").write_text(
            json.dumps({"data": files, "hyperparameters": {"epochs": 0}})
        )
        run = ("-m", "nlptrials", "run", str(root / "bare.yaml"), "--json")
        for repeat in range(options.repeats + 1):
            ours, printed = timed(root / f"ours-{repeat}", *run)
            result = json.loads(printed)
            if (len(result["folds"]), result["steps"]) != (5, 0):
                sys.exit("The recipe is no longer a five-fold probe for these rows.")
            job = files | result["hyperparameters"] | {"setfit": False}
            theirs, printed = timed(root / f"script-{repeat}", PEERS, json.dumps(job))
            if repeat:  # The first turn downloads the model.
                accuracies = result["test_metrics"]["accuracy"], json.loads(printed)["accuracy"]
                lines.append([repeat, ours, theirs, *accuracies])
    print(hardware("auto"))
    print_table(["", "run, s", "script, s", "our accuracy", "its accuracy"], lines)
    print("run / script:", spread([line[1] for line in lines], [line[2] for line in lines]))


if __name__ == "__main__":
    main()
