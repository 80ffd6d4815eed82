"""A callback that writes down what it sees, and a small experiment to watch."""

import nlptrials
from support.tiny import sample_rows, write_csv
from support.training import changed

STEPS = 6  # Two epochs of 48 rows, in batches of 16.
GRID = {
    "searcher.name": "grid",
    "hyperparameters.seed": {"type": "categorical", "vals": [1, 2]},
}


def small(config, folder):
    rows = write_csv(folder / "rows.csv", sample_rows()[:60])
    return changed(config, {"train": rows}, epochs=2, global_batch_size=16)


class Watcher(nlptrials.Callback):
    """`act(event, run, value)` is called on each event."""

    def __init__(self, act=lambda event, run, value: None):
        self.act, self.events = act, []

    def _see(self, event, run, value, details=None):
        self.events.append((event, run.trial, run.fold, value, details))
        self.act(event, run, value)

    def seen(self, event):
        return [each[1:] for each in self.events if each[0] == event]

    def on_start(self, run):
        self._see("start", run, run.hyperparameters)

    def on_step(self, run, step, metrics):
        self._see("step", run, step, metrics)

    def on_validation(self, run, step, metrics):
        self._see("validation", run, step, metrics)

    def on_trial_end(self, run, result):
        self._see("trial_end", run, result["status"], result)

    def on_end(self, run, result):
        self._see("end", run, result["status"], result)
