"""Scores `init` and `run`, unedited, beside TF-IDF, the frozen probe and the last release.

python benchmarks/wide.py DATA [CASE|GROUP...] [--draws 1] [--who ours,probe,release] [--dev]

DATA holds the data sets, as wide_sets.py lays out. Each contender runs on one thread. Each
score is saved under --out as it comes, and the same command goes on from there.
"""

import argparse
import concurrent.futures
import dataclasses
import io
import json
import os
import random
import shutil
import statistics
import subprocess
import sys
import tarfile
from pathlib import Path
from typing import Any

from nlptrials.cli.output import print_table
from wide_cases import GROUPS, Case, refuse_sealed

HERE = Path(__file__).resolve().parent
RELEASE = "feb824c"
QUICK_TEST_ROWS = 300
# With folds, the probe and TF-IDF are fitted to every row.
PROBE = ("hyperparameters.probe=true", "hyperparameters.epochs=0", "data.folds=3")
CONTENDERS = ("ours", "probe", "release", "setfit")
COLUMNS = ("ours", "probe", "tfidf", "release", "setfit")

Record = dict[str, Any]  # Of one draw: scores by contender, and `seconds` by contender.


@dataclasses.dataclass(frozen=True)
class Draw:
    name: str
    number: int
    options: argparse.Namespace

    @property
    def case(self) -> Case:
        return Case.named(self.name)

    @property
    def folder(self) -> Path:
        scored = f"{'dev' if self.options.dev else 'test'}-{self.options.test_rows or 'all'}"
        if self.options.no_test_file:
            scored += " no test file"
        scored = " ".join([scored, *self.options.set]).replace("/", "_")
        return Path(self.options.out, scored, self.name, str(self.number))

    def record(self) -> Record:
        file = self.folder / "scores.json"
        return dict(json.loads(file.read_bytes())) if file.exists() else {"seconds": {}}

    def run(self) -> Record:
        record = self.record()
        for who in self.options.who.split(","):
            if who not in record:
                record |= self._contend(who, record["seconds"])
                (self.folder / "draft.json").write_text(json.dumps(record))
                (self.folder / "draft.json").replace(self.folder / "scores.json")
                print(self.name, self.number, json.dumps(record), file=sys.stderr, flush=True)
        shutil.rmtree(self.folder / "work", ignore_errors=True)
        return record

    def _contend(self, who: str, seconds: dict[str, float]) -> Record:
        """Ours is timed on an empty cache, and the probe then uses its embeddings."""
        work = self.folder / "work" / who
        shutil.rmtree(work, ignore_errors=True)
        work.mkdir(parents=True)
        train, test = self.case.rows(self.options.data, self.number, self.options.dev)
        if self.options.test_rows:
            test = random.Random(0).sample(test, min(self.options.test_rows, len(test)))
        files = self.case.write(work / "train", train), self.case.write(work / "test", test)
        cache = work.parent / ("ours" if who == "probe" else who) / "cache"
        source = _release(self.options.out) if who == "release" else HERE.parent / "trials"
        shell = Shell(work, {"NLPTRIALS_CACHE": str(cache), "PYTHONPATH": str(source)})

        overrides = list(PROBE if who == "probe" else ())
        evaluates = self.options.no_test_file and who != "probe"
        if not evaluates:
            overrides.append(f"data.test={files[1]}")
        if who != "release":
            overrides += self.options.set
        shell.nlptrials("init", files[0], *overrides, "--out", "case.yaml")
        if who == "setfit":
            found = self._setfit(shell, *files)
        elif evaluates:
            found = self._evaluated(who, shell, files[1])
        else:
            found = self._scores(who, shell.nlptrials("run", "case.yaml", "--out", "run", "--json"))
        seconds[who] = shell.seconds
        return found

    def _scores(self, who: str, printed: str) -> Record:
        result, metric = json.loads(printed), self.case.metric
        found = {who: result["test_metrics"][metric]}
        baselines = {name: s["test_metrics"][metric] for name, s in result["baselines"].items()}
        if who == "ours":
            low, high = result["intervals"][metric]
            found["noise"] = (high - low) / 2
        if who != "release" and result.get("folds") and result["hyperparameters"]["probe"]:
            found["probe"] = baselines.get("probe", found[who])
            # A tagger's baseline gives each word its commonest tag.
            found["tfidf"] = baselines.get("tfidf", baselines["majority"])
        return found

    def _evaluated(self, who: str, shell: "Shell", test: str) -> Record:
        shell.nlptrials("run", "case.yaml", "--out", "run")
        scores = json.loads(shell.nlptrials("evaluate", "run", "--data", test, "--json"))
        found = {who: scores["metrics"][self.case.metric]}
        if who == "ours":
            low, high = scores["intervals"][self.case.metric]
            found["noise"] = (high - low) / 2
        return found

    def _setfit(self, shell: "Shell", train: str, test: str) -> Record:
        settings = json.loads(shell.nlptrials("check", "case.yaml", "--json"))["hyperparameters"]
        job = settings | {"train": train, "test": test, "setfit": True}
        printed = shell.call(self.options.setfit_python, str(HERE / "peers.py"), json.dumps(job))
        return {"setfit": json.loads(printed.splitlines()[-1])["accuracy"]}


@dataclasses.dataclass
class Shell:
    """Runs commands in a folder, and adds up their CPU seconds."""

    folder: Path
    variables: dict[str, str]
    seconds: float = 0.0

    def nlptrials(self, *arguments: str) -> str:
        return self.call(sys.executable, "-m", "nlptrials", *arguments)

    def call(self, *command: str) -> str:
        environment = os.environ | {"OMP_NUM_THREADS": "1"} | self.variables
        out, log = self.folder / "out.txt", self.folder / "log.txt"
        with out.open("wb") as stdout, log.open("ab") as stderr:
            child = subprocess.Popen(
                command, stdout=stdout, stderr=stderr, env=environment, cwd=self.folder
            )
            _, child.returncode, usage = os.wait4(child.pid, 0)
        if child.returncode:
            raise RuntimeError(f"A command failed. See {log}.")
        self.seconds += usage.ru_utime + usage.ru_stime
        return out.read_text(encoding="utf-8")


def _release(out: Path) -> Path:
    return out / RELEASE / "trials"


def unpack_release(out: Path) -> None:
    if not _release(out).exists():
        command = ("git", "-C", str(HERE.parent), "archive", RELEASE, "trials")
        with tarfile.open(fileobj=io.BytesIO(subprocess.check_output(command))) as archive:
            archive.extractall(out / f"{RELEASE}.partial", filter="data")
        (out / f"{RELEASE}.partial").rename(out / RELEASE)


def line(name: str, records: list[Record]) -> list[Any]:
    """The means over the draws. Noise is half the width of our 95% interval."""

    def mean(values: list[float | None]) -> float | None:
        return None if None in values else statistics.fmean(value or 0.0 for value in values)

    means = {key: mean([each.get(key) for each in records]) for key in (*COLUMNS, "noise")}
    ours, noise = means["ours"] or 0.0, means["noise"] or 0.0
    ahead = [key for key in COLUMNS if noise and (means[key] or 0.0) > ours + noise]
    scores = [value if value is None else f"{value:.3f}" for value in means.values()]
    times = [mean([each["seconds"].get(who) for each in records]) for who in ("ours", "release")]
    return [name, *scores, *(time and f"{time:.0f}" for time in times), ", ".join(ahead)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=lambda path: Path(path).resolve())
    parser.add_argument("cases", nargs="*", help=f"{Case.__doc__} Or: {', '.join(GROUPS)}.")
    parser.add_argument("--draws", type=int, default=1)
    parser.add_argument("--who", default="ours,probe,release", help="Also setfit.")
    parser.add_argument("--dev", action="store_true", help="Score other rows of the train file.")
    parser.add_argument(
        "--no-test-file",
        action="store_true",
        help="Ours and the release may hold out a share. The probe and TF-IDF keep every row.",
    )
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--test-rows", type=int, help="Score a sample of this size.")
    parser.add_argument("--jobs", type=int, default=2, help="Draws that run side by side.")
    parser.add_argument("--out", type=lambda path: Path(path).resolve(), default="runs/wide")
    parser.add_argument("--setfit-python", default=sys.executable, help="One that has setfit.")
    options = parser.parse_intermixed_args()
    if not set(options.who.split(",")) <= set(CONTENDERS):
        parser.error(f"--who takes some of {','.join(CONTENDERS)}. TF-IDF comes with the probe.")
    if options.set and not options.dev:
        parser.error("Settings are chosen on rows of the train files. Add --dev.")
    if options.cases in ([], ["quick"]):
        options.cases, options.test_rows = ["quick"], options.test_rows or QUICK_TEST_ROWS
    names = list(dict.fromkeys(n for given in options.cases for n in GROUPS.get(given, [given])))
    if options.dev:  # Before any other case has run.
        refuse_sealed(Case.named(name).name for name in names)
    if "release" in options.who:
        unpack_release(options.out)
    draws = [Draw(name, number, options) for name in names for number in range(options.draws)]
    with concurrent.futures.ThreadPoolExecutor(options.jobs) as pool:
        list(pool.map(Draw.run, draws))
    lines = [line(name, [draw.record() for draw in draws if draw.name == name]) for name in names]
    print_table(["", *COLUMNS, "noise", "our seconds", "release's", "ahead of ours"], lines)


if __name__ == "__main__":
    main()
