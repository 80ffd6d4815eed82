"""Scores `init` and `run`, unedited, on few labels, beside a frozen probe and SetFit.

python benchmarks/few_labels.py DATA [CASE...] [--draws 3] [--who ours,probe,default,setfit]

DATA holds the data sets, as docs/few-labels.md lays out. Each contender runs in processes of its
own with an empty cache, and its time covers imports, training and predicting the test rows.
"""

import argparse
import csv
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from few_labels_cases import CASES, Rows
from figures import hardware
from nlptrials.cli.output import print_table
from nlptrials.models.spec import default_family

Scores = dict[str, float]

PEERS = str(Path(__file__).with_name("few_labels_peers.py"))
USUAL_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
CONTENDERS = {
    "ours": "init and run",
    "default": "DistilBERT, with its own recipe",
    "probe": "frozen probe, all-MiniLM-L6-v2",
    "same_probe": "frozen probe, our encoder",
    "setfit": "SetFit, our encoder",
}


def write_rows(path: Path, rows: Rows) -> str:
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([[*("text", "pair")[: len(rows[0]) - 1], "label"], *rows])
    return str(path)


def call(folder: Path, *command: str) -> str:
    environment = os.environ | {"NLPTRIALS_CACHE": str(folder / "cache")}
    done = subprocess.run(command, capture_output=True, text=True, env=environment, cwd=folder)
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout


def init(folder: Path, train: str, test: str, *overrides: str) -> str:
    command = (sys.executable, "-m", "nlptrials", "init", train, f"data.test={test}")
    return call(folder, *command, *overrides)


def chosen_settings(folder: Path, train: str, test: str) -> dict[str, Any]:
    (folder / "few.yaml").write_text(init(folder, train, test), encoding="utf-8")
    checked = call(folder, sys.executable, "-m", "nlptrials", "check", "few.yaml", "--json")
    return dict(json.loads(checked)["hyperparameters"])


def ours(folder: Path, train: str, test: str, *overrides: str) -> dict[str, Scores]:
    """The test scores of the model, and of the baselines that its run fits."""
    (folder / "few.yaml").write_text(init(folder, train, test, *overrides), encoding="utf-8")
    command = (sys.executable, "-m", "nlptrials", "run", "few.yaml", "--out", "run", "--json")
    result = json.loads(call(folder, *command))
    scores = {f"  its {name}": each["test_metrics"] for name, each in result["baselines"].items()}
    scores.pop("  its majority")
    return {"": result["test_metrics"], **scores}


def peer(who: str, folder: Path, job: dict[str, Any], options: Any) -> dict[str, Scores]:
    job = job | {"setfit": who == "setfit", "iterations": options.setfit_iterations}
    if who == "probe":
        job |= {"model_name_or_path": USUAL_ENCODER, "prefix": ""}
    python = options.setfit_python if who == "setfit" else sys.executable
    return {"": json.loads(call(folder, python, PEERS, json.dumps(job)).splitlines()[-1])}


def cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def one_draw(name: str, draw: int, options: Any) -> dict[str, Scores]:
    """Each contender's scores and times, by its name in the table."""
    found: dict[str, Scores] = {}
    with tempfile.TemporaryDirectory() as scratch:
        rows = dict(zip(("train", "test"), CASES[name].rows(options.data, draw), strict=True))
        files = {key: write_rows(Path(scratch, f"{key}.csv"), each) for key, each in rows.items()}
        job = files | chosen_settings(Path(scratch), *files.values())
        for who in options.who.split(","):
            (folder := Path(scratch, who)).mkdir()
            clock, cpu = time.monotonic(), cpu_seconds()
            if who == "ours":
                scores = ours(folder, *files.values())
            elif who == "default":
                model = f"hyperparameters.model_name_or_path={default_family().default_model}"
                scores = ours(folder, *files.values(), model)
            elif CASES[name].has_peers:
                scores = peer(who, folder, job, options)
            else:
                continue
            scores[""] |= {"seconds": time.monotonic() - clock, "CPU seconds": cpu_seconds() - cpu}
            print(name, draw, who, json.dumps(scores), file=sys.stderr, flush=True)
            found |= {f"{who}{part}": each for part, each in scores.items()}
    return found


def summary(draws: list[Scores], key: str) -> str | None:
    if key not in draws[0]:
        return None
    values, digits = [each[key] for each in draws], 0 if key.endswith("seconds") else 3
    mean = f"{statistics.mean(values):.{digits}f}"
    return f"{mean} ({min(values):.{digits}f}-{max(values):.{digits}f})" if values[1:] else mean


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=lambda path: Path(path).resolve())
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--draws", type=int, default=3)
    parser.add_argument("--who", default=",".join(CONTENDERS), help=json.dumps(CONTENDERS))
    parser.add_argument("--setfit-python", default=sys.executable, help="One that has setfit.")
    parser.add_argument("--setfit-iterations", type=int, default=20, help="Its paper's R.")
    options = parser.parse_args()
    if unknown := {*options.cases} - {*CASES} | {*options.who.split(",")} - {*CONTENDERS}:
        parser.error(f"unknown: {', '.join(unknown)}")
    print(hardware("auto"))
    for name in options.cases or CASES:
        draws = [one_draw(name, draw, options) for draw in range(options.draws)]
        keys = [*CASES[name].metrics, "seconds", "CPU seconds"]
        lines = [
            [who, *(summary([each[who] for each in draws], key) for key in keys)]
            for who in draws[0]
        ]
        print()
        print_table([name, *keys], lines)


if __name__ == "__main__":
    main()
