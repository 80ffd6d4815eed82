"""Runs all that only a GPU can prove, in under nine minutes, with no network, data or hub model.

python benchmarks/gpu_check.py [PART...] [--device auto]

Each part has its own process and time limit. A fallback to a slower step counts as a failure. On a
CPU the same parts run at toy size, with a stand-in for the graphs, and their timings mean nothing.
"""

import argparse
import concurrent.futures
import contextlib
import dataclasses
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import psutil

ROOT = Path(__file__).resolve().parents[1]
SECONDS_IN_ALL = 520
CPU_PATIENCE = 5  # A CPU proves no speed, so its limits are so many times as long.
CORES_FOR_A_CHECK = 2
NOTE = re.compile(r"\bnote: (.*)")  # How a part gives its row of the table something to say.
FALLBACK = "failed, so training"


@dataclasses.dataclass(frozen=True)
class Part:
    name: str
    seconds: int
    arguments: tuple[str, ...]  # For Python.


def timing(name: str, seconds: int) -> Part:
    return Part(name, seconds, (str(ROOT / "benchmarks" / "gpu_timings.py"), name))


def check(name: str, seconds: int = 100, tests: Sequence[str] = ()) -> Part:
    """A test of tests/gpu/parts.py, unless `tests` chooses others."""
    tests = tests or [f"tests/gpu/parts.py::test_{name.replace('-', '_')}"]
    options = ("-q", "-s", "--tb=short", "-p", "no:cacheprovider")
    return Part(name, seconds, ("-m", "pytest", *options, *tests))


GPU_TESTS = (
    *("-m", "gpu", "tests/training/test_few_shapes.py", "tests/training/test_backends.py"),
    *("tests/models/test_bounded.py", "tests/models/test_cudnn.py"),
    "tests/inference/test_export.py",
)
# The most important come first. The parts of a stage run side by side, so a timing is alone in its.
STAGES = [
    [check("graphs")],
    [timing("speed", 70)],
    [timing("trainer", 70)],
    [timing("trainer-no-cudnn", 70)],
    [timing("trainer-compiled", 160)],
    [
        *map(check, ("resuming", "diverged-trial", "four-workers", "each-task", "lora")),
        *map(check, ("out-of-memory", "half-precision", "two-gpus")),
        check("gpu-tests", tests=GPU_TESTS),
    ],
    [timing("overlap", 100)],
]


@dataclasses.dataclass(frozen=True)
class Outcome:
    verdict: str  # ok, skipped or FAILED
    seconds: float
    notes: list[str]
    log: str = ""


def run(part: Part, seconds: float, variables: dict[str, str]) -> Outcome:
    if seconds <= 0:
        return Outcome("FAILED", 0, ["No time was left for it."])
    started = time.monotonic()
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        child = psutil.Popen(
            [sys.executable, *part.arguments],
            stdout=output,
            stderr=subprocess.STDOUT,
            cwd=ROOT,
            env=os.environ | variables,
        )
        try:
            code = child.wait(seconds)
        except psutil.TimeoutExpired:
            code = None
            for process in (*child.children(recursive=True), child):
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
            child.wait()
        output.seek(0)
        log = output.read()
    return judge(code, log, time.monotonic() - started)


def judge(code: int | None, log: str, seconds: float) -> Outcome:
    """`code` is None for a part that was ended at its limit."""
    notes, lines = NOTE.findall(log), log.strip().splitlines() or ["It printed nothing."]
    fallbacks = [line for line in lines if FALLBACK in line]
    if code is None:
        return Outcome("FAILED", seconds, [*notes, "It ran out of time."], log)
    if code or fallbacks:
        errors = [line[1:].strip() for line in lines if line.startswith("E ")]
        return Outcome("FAILED", seconds, [*notes, (fallbacks or errors or lines[-1:])[0]], log)
    if "skipped" in lines[-1] and "passed" not in lines[-1]:
        reasons = [line.rpartition(": ")[2] for line in lines if line.startswith("SKIPPED")]
        return Outcome("skipped", seconds, reasons[:1])
    return Outcome("ok", seconds, notes or lines[-1:])


def print_row(name: str, verdict: str, seconds: str, notes: str) -> None:
    print(f"| {name:<16} | {verdict:<7} | {seconds:>7} | {notes} |", flush=True)


def main() -> None:
    names = [part.name for stage in STAGES for part in stage]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(names))
    parser.add_argument("--device", choices=("auto", "cpu", "cuda"), default="auto")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(names):
        parser.error(f"{', '.join(unknown)} is not a part. Choose from: {', '.join(names)}")
    started = time.monotonic()
    from figures import hardware
    from nlptrials.models.devices import choose_device

    device = choose_device(options.device).type
    patience, cores = 1 if device == "cuda" else CPU_PATIENCE, os.cpu_count() or 1
    print(hardware(device), end="\n\n")
    print_row("Part", "Result", "Seconds", "Found")
    print_row("---", "---", "---", "---")
    failed: dict[str, Outcome] = {}
    with (
        tempfile.TemporaryDirectory() as scratch,
        concurrent.futures.ThreadPoolExecutor(max(cores // CORES_FOR_A_CHECK, 2)) as pool,
    ):
        variables = {"HF_HUB_OFFLINE": "1", "GPU_CHECK_DEVICE": device, "GPU_CHECK_FOLDER": scratch}
        variables["NLPTRIALS_CACHE"] = str(Path(scratch, "cache"))
        variables["PYTHONPATH"] = os.pathsep.join([str(ROOT / "trials"), *sys.path])
        if device == "cpu":
            variables["CUDA_VISIBLE_DEVICES"] = ""

        def run_in_time(part: Part) -> Outcome:
            left = SECONDS_IN_ALL * patience - (time.monotonic() - started)
            return run(part, min(part.seconds * patience, left), variables)

        for stage in STAGES:
            parts = [part for part in stage if part.name in (options.parts or names)]
            for part, outcome in zip(parts, pool.map(run_in_time, parts), strict=True):
                notes = " ".join(outcome.notes)
                print_row(part.name, outcome.verdict, f"{outcome.seconds:.0f}", notes)
                if outcome.verdict == "FAILED":
                    failed[part.name] = outcome
    for name, outcome in failed.items():
        print(f"\n{name}:", *outcome.log.splitlines()[-40:], sep="\n", file=sys.stderr)
    print(f"\n{len(failed)} failed, on {device}, in {time.monotonic() - started:.0f} s.")
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
