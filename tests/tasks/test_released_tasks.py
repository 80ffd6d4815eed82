"""Plug-in tasks that use only what the first release's `nlptrials.tasks` offered."""

import json

import pytest

import nlptrials
from support.training import changed

SOURCE = """
from nlptrials.tasks import Classification, Task

class Choice:
    def predictions(self, logits, rows):
        return [{"choice": self.schema.labels[best]} for best in logits.argmax(1)]

class Mixed(Choice, Classification):
    name = "mixed"

class Direct(Choice, Task):
    name, reads, metric_names = "direct", "classification", ("accuracy", "loss")
    losses, metric, gold = Classification.losses, Classification.metric, Classification.gold
    targets, agreement = Classification.targets, Classification.agreement
    constant_logits, linear_logits = Classification.constant_logits, Classification.linear_logits

PLUGINS = [Mixed, Direct]
"""


@pytest.mark.parametrize("kind", ["mixed", "direct"])
def test_a_task_may_use_a_mixin_or_subclass_task_itself(config, tmp_path, kind):
    (tmp_path / "mine.py").write_text(SOURCE)
    config = changed(
        config, {"kind": kind, "max_train_rows": 32}, plugins=str(tmp_path / "mine.py")
    )
    result = nlptrials.run(config, out=tmp_path / "run")
    saved = [json.loads(line) for line in (tmp_path / "run" / "predictions.jsonl").open()]
    right = sum(row["choice"] == row["gold"] for row in saved)
    assert result["metrics"]["accuracy"] == pytest.approx(right / len(saved))
