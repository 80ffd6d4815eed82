"""Starts a run twenty times, and ends each with SIGKILL: kill_often.py CONFIG OUT.

Each run is a fork, to pay for the imports once. It dies at a seeded count of the files that it
opens, renames and removes, so most kills fall inside a checkpoint or its publication, or else
a seeded moment after its first step.
"""

import json
import os
import random
import signal
import sys
import threading
from pathlib import Path

from nlptrials.config.experiment import load_experiment
from nlptrials.engines.local import train
from nlptrials.recipe.plan import prepare
from nlptrials.runs.folder import WHOLE, RunFolder
from nlptrials.training.trial import TextTrial


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def die_at_file_event(out, count):
    def hook(event, arguments):
        nonlocal count
        if event in ("open", "os.rename", "os.remove", "os.link") and str(out) in str(arguments[0]):
            count -= 1
            if count == 0:
                die()

    sys.addaudithook(hook)


def die_soon_after_a_step(seconds):
    step = TextTrial.train_batch

    def timed(self, **arguments):
        threading.Timer(seconds, die).start()
        return step(self, **arguments)

    TextTrial.train_batch = timed


def main(config, out):
    import transformers

    assert transformers.BertForSequenceClassification  # Imported before the forks.
    chance, kills, folder = random.Random(0), [], RunFolder(out)
    for attempt in range(20):
        events, seconds = chance.randint(1, 160), chance.uniform(0, 0.02)
        if (child := os.fork()) == 0:
            die_soon_after_a_step(seconds) if attempt % 4 == 3 else die_at_file_event(out, events)
            train(prepare(load_experiment(config)), out, device="cpu", extras=False)
            os._exit(0)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
        half = any(not (each / WHOLE).exists() for each in folder.checkpoints.glob("*"))
        kills.append({"step": folder.latest_checkpoint()[1], "half_written": half})
    print(json.dumps(kills))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
