"""A plug-in's trial class, as a Determined user would write it."""

import json
import signal
import textwrap

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import nlptrials
from nlptrials import UserError
from nlptrials.training import trial as trial_module
from nlptrials.training.step import Updater
from support.tiny import ROOT
from support.training import assert_same_run, changed, fit, losses, make_trial

EXAMPLES = str(ROOT / "examples" / "own_trials.py")


@pytest.fixture
def config(config):
    """Four steps an epoch, with dropout on."""
    rows = {"max_train_rows": 30, "max_validation_rows": 11}
    return changed(config, rows, global_batch_size=8, epochs=2, plugins=EXAMPLES)


@pytest.fixture
def own(config, tmp_path):
    """own(body) is the config with a subclass of BertTrial that has this body."""

    def write(body):
        head = "import nlptrials, torch\nfrom determined import pytorch\n"
        body = textwrap.indent(f"name = 'own'\n{textwrap.dedent(body)}", "    ")
        source = f"{head}class Own(nlptrials.BertTrial):\n{body}\nPLUGINS = [Own]\n"
        (tmp_path / "own.py").write_text(source)
        return changed(config, plugins=str(tmp_path / "own.py"), trial="own")

    return write


def test_metrics_added_to_the_built_in_step_change_no_weight(own, config, tmp_path):
    added = own("""
        def train_batch(self, batch, epoch_idx, batch_idx):
            metrics = super().train_batch(batch, epoch_idx, batch_idx)
            assert metrics["learning_rate"] == self.optimizer.param_groups[0]["lr"]
            return {**metrics, "twice": metrics["loss"] * 2}
        def evaluate_batch(self, batch):
            return {"one": 1}
        def build_callbacks(self):
            return {"mine": pytorch.PyTorchCallback()}
    """)
    plain, result = fit(config, tmp_path / "plain"), fit(added, tmp_path / "run")
    assert_same_run(tmp_path / "plain", tmp_path / "run")
    assert result["metrics"] == plain["metrics"] | {"one": 1}
    events = EventAccumulator(str(tmp_path / "run/tensorboard")).Reload()
    expected = [2 * loss for loss in losses(plain)]
    assert [event.value for event in events.Scalars("train/twice")] == pytest.approx(expected)


def test_the_built_in_loss_and_logits_need_not_be_passed_on(own, config, tmp_path, monkeypatch):
    monkeypatch.setattr(trial_module, "scoring_budget", lambda device: 100)
    counting = own("""
        def train_batch(self, batch, epoch_idx, batch_idx):
            super().train_batch(batch, epoch_idx, batch_idx)
            return {}
        def evaluate_batch(self, batch, batch_idx):
            return {"seen": len(self.targets(batch))}
        def evaluation_reducer(self):
            return {"seen": pytorch.Reducer.SUM}
    """)
    plain, result = fit(config, tmp_path / "plain"), fit(counting, tmp_path / "run")
    assert losses(result) == losses(plain)
    assert result["metrics"] == plain["metrics"] | {"seen": 11}


def test_reducers_may_be_set_in_init_and_other_metrics_are_averaged(own, tmp_path, monkeypatch):
    monkeypatch.setattr(trial_module, "scoring_budget", lambda device: 100)  # Several batches.
    config = own("""
        def __init__(self, context):
            super().__init__(context)
            self.how = {"seen": pytorch.Reducer.SUM}
        def evaluate_batch(self, batch):
            return {"seen": len(self.targets(batch)), "one": 1}
        def evaluation_reducer(self):
            return self.how
    """)
    metrics = fit(config, tmp_path / "run")["metrics"]
    assert (metrics["seen"], metrics["one"]) == (11, 1)


def test_a_trials_defaults_override_its_familys(config, tmp_path):
    source = "class Slow(nlptrials.LSTMTrial): name = 'slow'; defaults = {'learning_rate': 1e-5}"
    (tmp_path / "slow.py").write_text(f"import nlptrials\n{source}\nPLUGINS = [Slow]")
    unset = {"model_name_or_path": None, "learning_rate": None}
    trial = make_trial(config, tmp_path, plugins=str(tmp_path / "slow.py"), trial="slow", **unset)
    assert (trial.plan.settings.model_type, trial.plan.settings.learning_rate) == ("lstm", 1e-5)


def test_an_own_step_with_no_smoothing_gives_the_built_in_losses(config, tmp_path):
    config = changed(config, gradient_accumulation_steps=7)  # The last step has a filler.
    plain = fit(config, tmp_path / "plain")
    same = fit(config, tmp_path / "same", trial="smoothed", smoothing=0.0)
    assert losses(same) == pytest.approx(losses(plain), abs=1e-5)
    smoothed = fit(config, tmp_path / "smoothed", trial="smoothed", smoothing=0.9)
    assert losses(smoothed) != pytest.approx(losses(plain), abs=1e-3)


@pytest.mark.parametrize("name", ["smoothed", "short_first"])
def test_an_own_trial_resumes_exactly(config, tmp_path, name):
    begin = Updater.begin_step

    def interrupted(self, done):
        if done == 2:
            signal.raise_signal(signal.SIGTERM)
        return begin(self, done)

    whole = fit(config, tmp_path / "whole", trial=name)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Updater, "begin_step", interrupted)
        fit(config, tmp_path / "run", trial=name)
    resumed = fit(config, tmp_path / "run", trial=name)
    assert (resumed["history"], losses(resumed)) == (whole["history"], losses(whole))
    assert_same_run(tmp_path / "whole", tmp_path / "run")


def test_an_extra_metric_is_a_mean_over_rows_and_the_model_opens_alone(
    config, tmp_path, monkeypatch, forget
):
    monkeypatch.setattr(trial_module, "scoring_budget", lambda device: 100)  # Uneven batches.
    result = nlptrials.run(changed(config, trial="smoothed", learning_rate=0.02), out=tmp_path)
    assert "confidence" in (tmp_path / "report.html").read_text()
    forget()
    texts = [json.loads(line)["text"] for line in (tmp_path / "predictions.jsonl").open()]
    best = [max(row["probabilities"].values()) for row in nlptrials.load(tmp_path).predict(texts)]
    assert result["metrics"]["confidence"] == pytest.approx(np.mean(best), abs=1e-6)


def test_the_steps_follow_an_own_order(config, tmp_path):
    trial = make_trial(config, tmp_path)
    steps = iter(trial.build_training_data_loader(lambda epoch: np.roll(range(30), -epoch)))
    rows = [next(steps).micro_batches[0].batch.rows.tolist() for _ in range(5)]
    assert rows[3:] == [[24, 25, 26, 27, 28, 29], [1, 2, 3, 4, 5, 6, 7, 8]]


def test_a_plain_determined_loader_feeds_an_own_step(own, tmp_path):
    config = own("""
        def build_training_data_loader(self):
            size = self.context.get_per_slot_batch_size()
            return pytorch.DataLoader(range(len(self.tokens)), batch_size=size)
        def train_batch(self, batch, epoch_idx, batch_idx):
            gold = torch.tensor(self.plan.corpus.train.gold[batch.numpy()])
            logits = self.model(self.tokens.batch(batch.numpy()))
            loss = torch.nn.functional.cross_entropy(logits, gold)
            self.context.backward(loss)
            self.context.step_optimizer(self.optimizer)
            return loss
    """)
    result = fit(config, tmp_path / "run")
    assert [entry["step"] for entry in result["history"]] == [4, 8]
    assert sum(losses(result)[4:]) < sum(losses(result)[:4])


OWN_OPTIMIZER = """
    def __init__(self, context):
        super().__init__(context)
        network = self.model.network
        groups = [{"params": network.bert.parameters(), "lr": 0.0}]
        groups += [{"params": network.classifier.parameters()}]
        self.optimizer = context.wrap_optimizer(torch.optim.SGD(groups, 0.1))
"""
FROZEN = """
    def build_model(self):
        model = super().build_model()
        model.network.bert.requires_grad_(False)
        return model
"""


@pytest.mark.parametrize("body", [OWN_OPTIMIZER, FROZEN], ids=["a rate of zero", "frozen"])
def test_a_trial_can_train_the_head_alone(own, tmp_path, body):
    config = own(body)
    fit(config, tmp_path / "run")
    weights = load_file(tmp_path / "run/model/model.safetensors")
    start = make_trial(config, tmp_path).model.network.state_dict()
    moved = {name for name in weights if not torch.equal(weights[name], start[name])}
    assert moved == {"classifier.weight", "classifier.bias"}


def test_a_trial_that_asks_to_stop_is_validated_and_ends(own, tmp_path):
    config = own("""
        def train_batch(self, batch, epoch_idx, batch_idx):
            self.context.set_stop_requested(batch_idx == 1)
            return super().train_batch(batch, epoch_idx, batch_idx)
    """)
    result = nlptrials.run(config, out=tmp_path / "run")
    assert (result["status"], result["ended_by"], result["best_step"]) == ("completed", "trial", 2)


def test_a_search_compares_trial_classes(config, tmp_path):
    names = {"type": "categorical", "vals": ["default", "smoothed"]}
    search = changed(config, trial=names, epochs=1) | {"searcher": {"name": "grid"}}
    trials = nlptrials.run(search, out=tmp_path)["trials"]
    assert ["confidence" in trial["metrics"] for trial in trials] == [False, True]


STEP = "def train_batch(self, batch, epoch_idx, batch_idx): "
INIT = "def __init__(self, context): super().__init__(context); "
ROWS = "return pytorch.DataLoader(range(8), batch_size=4)"


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("def __init__(self, context): pass", r"must call super\(\).__init__"),
        (INIT + "self.model = torch.nn.Linear(1, 1)", "cannot replace its model"),
        (
            INIT + "context.wrap_lr_scheduler(torch.optim.lr_scheduler.StepLR(self.optimizer, 1), "
            "pytorch.LRScheduler.StepMode.STEP_EVERY_BATCH)",
            "Remove wrap_lr_scheduler",
        ),
        (STEP + "return {'accuracy': 1}", "must return .*loss"),
        (STEP + "return {'loss': torch.ones(3)}", "as one number"),
        ("def evaluate_batch(self, batch): return {'accuracy': 1}", "accuracy, as the task does"),
        ("def evaluate_batch(self, batch): return {'x': 'good'}", "x must be one finite number"),
        ("def evaluate_batch(self, batch): pass", "must return a dict"),
        ("def build_training_data_loader(self): " + ROWS, "your own `order`"),
        ("def build_validation_data_loader(self): " + ROWS, "the batches of super"),
        (
            "def build_training_data_loader(self): "
            "return super().build_training_data_loader(lambda epoch: range(5))",
            "must give 30 row numbers",
        ),
        (
            "def build_validation_data_loader(self): "
            "loader = super().build_validation_data_loader(); "
            "return pytorch.DataLoader(loader.dataset * 2, collate_fn=loader.collate_fn)",
            "every row once",
        ),
    ],
)
def test_what_cannot_work_is_explained(own, tmp_path, body, message):
    with pytest.raises(UserError, match=message):
        fit(own(body), tmp_path / "run")
