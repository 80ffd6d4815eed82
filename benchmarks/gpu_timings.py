"""The timed parts of gpu_check.py, which gives each the device and a folder that they share."""

import contextlib
import dataclasses
import json
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import contenders
import nlptrials
from cases import GPU_CASES
from inputs import write_inputs
from nlptrials.engines import baselines
from nlptrials.models.devices import choose_device, fastest_precision
from nlptrials.training import recorder
from nlptrials.training.background import Background
from speed import Job, our_config

TARGET = 5  # Times the plain Trainer's rate.
TOY_ROWS = 64
TOY_BERT = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2}
TOY_BERT |= {"num_attention_heads": 2}
TRAINERS = {
    "trainer": "gpu",
    "trainer-no-cudnn": "gpu-no-cudnn",
    "trainer-compiled": "gpu-compiled",
}


def shared_job(device: str, folder: Path) -> Job:
    """A random BERT base, for three epochs of made-up pairs that are as long as MRPC's."""
    file = folder / "job.json"
    if not file.exists():
        case = dataclasses.replace(GPU_CASES["gpu"], task="made-up")
        rows, sizes = (case.rows, {}) if device == "cuda" else (TOY_ROWS, TOY_BERT)
        job = dataclasses.asdict(case) | write_inputs(case, rows, folder, sizes)
        job |= {"device": device, "precision": fastest_precision(choose_device(device))}
        file.write_text(json.dumps(job))
    return dict(json.loads(file.read_text()))


def train(job: Job, out: Path) -> dict[str, Any]:
    result = nlptrials.run(our_config(job), out=out, device=job["device"])
    compute = result["compute"]
    if job["device"] == "cuda" and (compute.get("fallbacks") or not compute.get("graphed_shapes")):
        sys.exit(f"The steps were not all replayed as graphs: {compute}")
    return result


def time_ours(job: Job, folder: Path) -> str:
    result = train(job, folder / "speed")
    (folder / "rate").write_text(str(result["rows_per_second"]))
    shapes = result["compute"].get("graphed_shapes", 0)
    rate = result["rows_per_second"]
    return f"{rate:,.0f} rows/s in {job['precision']}, with {shapes} graphed shapes."


def time_trainer(name: str, job: Job, folder: Path) -> str:
    job |= GPU_CASES[TRAINERS[name]].theirs
    if job["device"] == "cpu":
        job["compile_backend"] = "eager"  # It traces the model, and needs no C++ compiler.
    rate = contenders.trainer(job)
    if not (folder / "rate").exists():
        return f"{rate:,.0f} rows/s."
    ratio = float((folder / "rate").read_text()) / rate
    target = ""
    if name == "trainer" and job["device"] == "cuda":  # It is no failure: a slower GPU gains less.
        target = f" The target of {TARGET} is {'met' if ratio >= TARGET else 'MISSED'}."
    return f"{rate:,.0f} rows/s. Ours is {ratio:.2f} times that.{target}"


@contextlib.contextmanager
def overlapping(checkpoint: bool, baseline: bool) -> Iterator[None]:
    """Turn each on or off, on any device."""
    with (
        mock.patch.object(recorder, "COPIES_STATE", ("cuda", "cpu") if checkpoint else ()),
        mock.patch.object(baselines, "pays", return_value=baseline),
        contextlib.ExitStack() as stack,
    ):
        if not checkpoint:
            stack.enter_context(mock.patch.object(Background, "start", lambda _, work: work()))
        yield


def time_overlap(job: Job, folder: Path) -> str:
    """Whole runs in one process, after a short one that takes what only the first would pay."""

    def seconds(checkpoint: bool, baseline: bool) -> float:
        started = time.monotonic()
        with overlapping(checkpoint, baseline), tempfile.TemporaryDirectory(dir=folder) as out:
            train(job, Path(out))
            return time.monotonic() - started

    with overlapping(checkpoint=True, baseline=False):
        train(job | {"settings": {"num_training_steps": 4, "epochs": None}}, folder / "warm-up")
    both = seconds(checkpoint=True, baseline=True)
    of_checkpoint = seconds(checkpoint=False, baseline=True) - both
    of_baselines = seconds(checkpoint=True, baseline=False) - both
    return (
        f"A run takes {both:.1f} s. The background checkpoint saves {of_checkpoint:.1f} s, and the "
        f"baselines' process {of_baselines:.1f} s."
    )


def main(name: str) -> None:
    folder = Path(os.environ["GPU_CHECK_FOLDER"])
    job = shared_job(os.environ["GPU_CHECK_DEVICE"], folder)
    if name in TRAINERS:
        note = time_trainer(name, job, folder)
    else:
        note = {"speed": time_ours, "overlap": time_overlap}[name](job, folder)
    print(f"note: {note}")


if __name__ == "__main__":
    main(sys.argv[1])
