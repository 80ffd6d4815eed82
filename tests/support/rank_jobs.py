"""Runs the jobs in FOLDER/jobs.json on forked ranks: rank_jobs.py RANKS FOLDER.

A job's `stop` is the step at which the last rank, and no other, gets a SIGTERM.
"""

import functools
import json
import multiprocessing
import os
import signal
import sys
from pathlib import Path
from unittest import mock

import pytest

from nlptrials.config.experiment import load_experiment
from nlptrials.engines import launch, local
from nlptrials.recipe.plan import prepare
from nlptrials.training.trial import TextTrial


def run_rank(rank, ranks, folder):
    os.environ.update(launch._variables(rank, ranks))
    real_step, real_join = TextTrial.train_batch, local.joined
    for number, job in enumerate(json.loads((folder / "jobs.json").read_text())):

        def step(self, batch, stop=job.get("stop"), **arguments):  # noqa: B008
            if batch.done + 1 == stop and rank == ranks - 1:
                signal.raise_signal(signal.SIGTERM)
            return real_step(self, batch, **arguments)

        join = functools.partial(real_join, init_method=(folder / f"store-{number}").as_uri())
        plan = prepare(load_experiment(job["config"]))
        run = functools.partial(local.train, plan, folder / job["out"])
        with (
            mock.patch.object(TextTrial, "train_batch", step),
            mock.patch.object(local, "joined", join),
        ):
            if job.get("stop"):
                with pytest.raises(KeyboardInterrupt):
                    run(device="cpu", extras=False)
            else:
                run(device="cpu", extras=False)


if __name__ == "__main__":
    import transformers

    assert transformers.BertForSequenceClassification  # Imported before the forks.
    count, fork = int(sys.argv[1]), multiprocessing.get_context("fork")
    arguments = [(rank, count, Path(sys.argv[2])) for rank in range(count)]
    processes = [fork.Process(target=run_rank, args=each, daemon=True) for each in arguments]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    sys.exit(any(process.exitcode for process in processes))
