"""A task may keep more numbers for one row than for another."""

import json

import numpy as np
import pytest

import nlptrials
from nlptrials.runs.predictions import load_logits, save_logits
from nlptrials.tasks.outputs import ragged
from support.training import changed, fit

PLUGIN = """
import numpy as np
from nlptrials.tasks import Classification
from nlptrials.tasks.outputs import ragged

class WithIds(Classification):
    name = "with_ids"

    def row_logits(self, outputs, batch):
        ids = np.split(batch.ids.astype(np.float32), batch.offsets[1:-1])
        return ragged([np.concatenate(row) for row in zip(outputs, ids)])

    def metric(self, name, logits, targets):
        return super().metric(name, np.stack([row[: self.outputs] for row in logits]), targets)

    def predictions(self, logits, rows):
        return super().predictions(np.stack([row[: self.outputs] for row in logits]), rows)

PLUGINS = [WithIds]
"""


def test_rows_of_differing_length_are_validated_saved_and_predicted(config, tmp_path):
    (tmp_path / "with_ids.py").write_text(PLUGIN)
    plain = fit(config, tmp_path / "plain")
    config = changed(config, {"kind": "with_ids"}, plugins=[str(tmp_path / "with_ids.py")])
    assert fit(config, tmp_path / "run")["metrics"] == plain["metrics"]
    saved = list(map(json.loads, (tmp_path / "run/predictions.jsonl").read_text().splitlines()))
    model = nlptrials.load(tmp_path / "run")
    predicted = model.predict([row["text"] for row in saved], logits=True)
    for row, again, kept in zip(saved, predicted, model.task.saved_logits(saved), strict=True):
        ids = model.encoder.tokenizer.encode(row["text"]).ids
        assert row["logits"][model.task.outputs :] == ids
        assert again["logits"] == pytest.approx(kept.tolist(), abs=1e-5)


def test_rows_of_differing_length_survive_a_checkpoint(tmp_path):
    rows = [np.ones((length, 3), np.float32) * length for length in (2, 0, 1)]
    save_logits(tmp_path / "logits", ragged(rows))
    assert [row.tolist() for row in load_logits(tmp_path / "logits")] == [r.tolist() for r in rows]
