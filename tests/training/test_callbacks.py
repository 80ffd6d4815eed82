import pickle
import signal

import pytest

import nlptrials
from nlptrials import plugins
from nlptrials.config.experiment import load_experiment
from nlptrials.search import start, workers
from nlptrials.training.callbacks import Events
from support.training import assert_same_run, changed, fit, losses
from support.watching import GRID, STEPS, Watcher, small

FOLDS = {"data.folds": 2, "data.validation": None}
PLUGIN = """
import nlptrials

class StopAt(nlptrials.Callback):
    name = "stop_at"
    defaults = {"last_step": 2}

    def on_step(self, run, step, metrics):
        if step == run.hyperparameters["last_step"]:
            run.stop()

PLUGINS = [StopAt]
"""


@pytest.fixture
def config(config, tmp_path):
    return small(config, tmp_path)


def test_a_callback_sees_what_the_result_records_and_changes_no_weight(config, tmp_path):
    watcher = Watcher()
    result = nlptrials.run(config, out=tmp_path / "a", callbacks=[watcher])
    epoch = ["step"] * 3 + ["validation"]
    assert [event[0] for event in watcher.events] == ["start", *epoch, *epoch, "end"]
    steps = [{"step": step, **metrics} for *_, step, metrics in watcher.seen("step")]
    assert steps == result["train_loss"]
    history = [{"step": step, "metrics": each} for *_, step, each in watcher.seen("validation")]
    assert history == result["history"]
    assert watcher.seen("end")[0][-1] | {"out": result["out"]} == result
    fit(config, tmp_path / "b")
    assert_same_run(tmp_path / "a", tmp_path / "b")


def test_a_stop_ends_a_long_run_at_that_very_step(config, tmp_path):
    watcher = Watcher(lambda event, run, step: (event, step) == ("step", 2) and run.stop())
    result = nlptrials.run(config, {"hyperparameters.epochs": 500}, tmp_path, callbacks=[watcher])
    assert (result["status"], result["ended_by"]) == ("completed", "callback")
    assert (result["steps"], result["best_step"]) == (2, 2)
    assert nlptrials.load(tmp_path).predict(["a"])


def test_a_resumed_run_goes_on_with_the_same_id_and_the_next_step(config, tmp_path):
    ids = set()

    def interrupt(event, run, value):
        ids.add(run.id)
        if (event, value) == ("step", 2):
            signal.raise_signal(signal.SIGINT)

    watcher = Watcher(interrupt)
    with pytest.raises(KeyboardInterrupt):
        nlptrials.run(config, out=tmp_path, callbacks=[watcher])
    nlptrials.run(config, out=tmp_path, callbacks=[watcher])
    assert [step for _, _, step, _ in watcher.seen("step")] == list(range(1, STEPS + 1))
    assert [status for _, _, status, _ in watcher.seen("end")] == ["stopped", "completed"]
    assert len(ids) == 1


def test_a_callback_that_raises_fails_the_run_and_is_told_so(config, tmp_path):
    watcher = Watcher(lambda event, run, value: event == "step" and 1 / 0)
    with pytest.raises(ZeroDivisionError):
        nlptrials.run(config, out=tmp_path, callbacks=[watcher])
    [(*_, result)] = watcher.seen("end")
    assert (result["status"], result["error"]) == ("failed", "division by zero")


def test_in_a_search_a_callback_stops_one_trial_and_then_the_search(config, tmp_path):
    def act(event, run, value):
        if (event, run.hyperparameters.get("seed")) == ("step", 1):
            run.stop()
        if (event, run.trial) == ("trial_end", 2):
            run.stop_search()

    watcher = Watcher(act)
    three = GRID | {"hyperparameters.seed": {"type": "categorical", "vals": [1, 2, 3]}}
    result = nlptrials.run(config, three, tmp_path, callbacks=[watcher])
    assert [trial["steps"] for trial in result["trials"]] == [1, STEPS]
    assert result["status"] == "completed"
    assert "A callback ended the search after 2 of 3 trials." in result["warnings"]
    assert [each[0] for each in watcher.seen("trial_end")] == [1, 2]
    assert len(watcher.seen("start")) == len(watcher.seen("end")) == 1
    assert "seed" not in watcher.seen("start")[0][2]


def test_a_stop_in_one_fold_ends_every_fold_at_the_next_validation(config, tmp_path):
    watcher = Watcher(lambda event, run, _: event == "step" and run.fold != 2 and run.stop())
    result = nlptrials.run(config, FOLDS, tmp_path, callbacks=[watcher])
    assert (result["ended_by"], result["steps"], result["best_step"]) == ("callback", 4, 4)
    ends = [(fold, each["steps"]) for _, fold, _, each in watcher.seen("trial_end")]
    assert ends == [(1, 4), (2, 4), ("final", 4)]
    assert [each[1:3] for each in watcher.seen("validation")] == [(1, 4), (2, 4)]


def test_a_plug_in_callback_is_named_in_the_config_and_has_settings(config, tmp_path, forget):
    (tmp_path / "stop_at.py").write_text(PLUGIN)
    named = changed(config, plugins=[tmp_path / "stop_at.py"], callbacks="stop_at", last_step=4)
    assert len(losses(fit(named, tmp_path / "run"))) == 4
    sent = pickle.dumps(Events.of(load_experiment(named), "id", None, "accuracy"))
    forget()  # As in a worker's process.
    assert [callback.name for callback in pickle.loads(sent).callbacks.all] == ["stop_at"]


def test_a_worker_that_is_told_to_stop_lets_its_callbacks_finish(config, tmp_path, monkeypatch):
    """Every worker gets SIGTERM once the last trial is in the ledger."""
    finished = []

    class Slow(nlptrials.Callback):
        name = "slow"

        def on_trial_end(self, run, result):
            self.told = True
            signal.raise_signal(signal.SIGTERM)
            finished.append(run.trial)

        def close(self):
            if hasattr(self, "told"):
                signal.raise_signal(signal.SIGTERM)
                finished.append("closed")

    def in_a_worker(jobs):
        workers._work_of(pickle.loads(pickle.dumps(jobs)), 0)()

    plugins.load([Slow])
    monkeypatch.setattr(start, "run_here", in_a_worker)
    with pytest.raises(KeyboardInterrupt):
        nlptrials.run(changed(config, callbacks="slow", epochs=0.1), GRID, tmp_path)
    assert finished == [1, "closed"]


@pytest.mark.parametrize(
    ("overrides", "options", "message"),
    [
        (GRID, {"workers": 2}, "this one: Watcher. Pass workers=1,"),
        ({}, {"slots": 2}, "this one: Watcher. Pass slots=1,"),
        ({}, {"callbacks": [Watcher]}, "Give a list of nlptrials.Callback objects"),
        ({"hyperparameters.callbacks": ["mlflw"]}, {}, "Did you mean mlflow?"),
        ({"hyperparameters.callbacks": [Watcher()]}, {}, "list names here"),
    ],
)
def test_callbacks_that_cannot_be_used_are_refused(config, tmp_path, overrides, options, message):
    with pytest.raises(nlptrials.UserError, match=message):
        nlptrials.run(config, overrides, tmp_path / "run", **{"callbacks": [Watcher()], **options})
    assert not (tmp_path / "run").exists()
