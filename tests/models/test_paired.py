"""A pair whose two texts are compared."""

import json
import re

import numpy as np
import pytest
import torch
import transformers

import nlptrials
from nlptrials import UserError
from support.tiny import sample_rows, write_csv
from support.training import changed, fit

TEXTS = [row["text"] for row in sample_rows()[:60]]
PAIRS = [(TEXTS[0], TEXTS[1]), ("no", TEXTS[2] * 2), (TEXTS[3], ""), (TEXTS[4], TEXTS[4])]
PROBE = {"probe": True, "epochs": 0, "max_seq_length": 500}


@pytest.fixture(params=["apart", "aligned"])
def reading(request):
    return request.param


@pytest.fixture
def pairs(config, tmp_path, reading):
    rows = [
        {"text": text, "pair": text if n % 2 else TEXTS[n - 1], "label": n % 2}
        for n, text in enumerate(TEXTS)
    ]
    data = {"train": write_csv(tmp_path / "pairs.csv", rows), "text": ["text", "pair"]}
    return changed(config, data, pairs=reading, **PROBE)


def logits_of(model, rows=PAIRS):
    found = nlptrials.load(model, trust=True).predict(rows, logits=True)
    return np.array([row["logits"] for row in found])


@pytest.mark.parametrize(("family", "prefix"), [("bert", "my "), ("roberta", ""), ("mpnet", "")])
def test_the_head_reads_the_cosine_and_each_texts_gaps(
    pairs, tiny, tmp_path, reading, family, prefix
):
    result = fit(pairs, tmp_path / "run", model_name_or_path=tiny(family), prefix=prefix)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny(family))
    encoder = transformers.AutoModel.from_pretrained(tiny(family))

    def unit(vectors):
        return torch.nn.functional.normalize(vectors - vectors.mean(-1, keepdim=True), dim=-1)

    def unmatched(own, other):
        gaps = torch.stack([1 - (unit(other) @ token).max() for token in unit(own)])
        return torch.cat([gaps.mean()[None], gaps @ unit(own) / len(own)])

    def features_of(pair):
        ids = [tokenizer(prefix + text, return_tensors="pt").input_ids for text in pair]
        one, other = (encoder(each)[0][0] for each in ids)
        if reading == "aligned":
            one, other = encoder(torch.cat(ids, 1))[0][0].split([len(one), len(other)])
        cosine = unit(one.mean(0)) @ unit(other.mean(0))
        return torch.cat([cosine[None], unmatched(one, other), unmatched(other, one)])

    with torch.no_grad():
        features = torch.stack([features_of(pair) for pair in PAIRS])
        expected = nlptrials.load(tmp_path / "run").model.output_layer(features)
    np.testing.assert_allclose(logits_of(tmp_path / "run"), expected, atol=1e-3)
    assert result["metrics"]["accuracy"] > 0.7


def test_it_learns_which_text_says_more(config, tmp_path, reading):
    rows = []
    for n, text in enumerate(dict.fromkeys(TEXTS)):
        longer = f"{text} {TEXTS[n - 1]}"
        rows += [
            {"text": longer, "pair": text, "label": "follows"},
            {"text": text, "pair": longer, "label": "adds"},
        ]
    data = {"train": write_csv(tmp_path / "pairs.csv", rows), "text": ["text", "pair"]}
    result = fit(changed(config, data, pairs=reading, **PROBE), tmp_path / "run")
    assert result["metrics"]["accuracy"] > 0.9


@pytest.mark.parametrize(
    "options", [["onnx"], ["onnx", "--remove-padding"], ["torchscript"], ["pt2"]], ids=" ".join
)
def test_an_export_gives_the_same_logits(pairs, tiny, cli, tmp_path, options):
    fit(pairs, tmp_path / "run", model_name_or_path=tiny("roberta"))
    done = cli("export", tmp_path / "run", "--out", tmp_path / "out", "--format", *options)
    assert done.code == 0, done.err
    np.testing.assert_allclose(logits_of(tmp_path / "out"), logits_of(tmp_path / "run"), atol=1e-3)


def test_an_exports_readme_gives_the_same_logits(pairs, cli, tmp_path, monkeypatch):
    fit(pairs, tmp_path / "run")
    cli("export", tmp_path / "run", "--out", tmp_path / "out", "--format", "onnx")
    monkeypatch.chdir(tmp_path / "out")
    names = {}
    exec(
        re.findall(r"```python\n(.*)```", (tmp_path / "out/README.md").read_text(), re.S)[0], names
    )
    (found,) = names["run"](names["tokenizer"].encode_batch(PAIRS))
    np.testing.assert_allclose(found, logits_of(tmp_path / "run"), atol=1e-3)


@pytest.mark.parametrize("settings", [{}, {"lora_rank": 2}], ids=["whole", "adapters"])
def test_it_fine_tunes_and_opens_with_its_validation_logits(pairs, tmp_path, settings):
    windows = {"max_seq_length": 32, "truncation": "windows"}
    fit(pairs, tmp_path / "run", probe=False, epochs=1, **windows | settings)
    lines = list(map(json.loads, (tmp_path / "run/predictions.jsonl").read_text().splitlines()))
    found = logits_of(tmp_path / "run", [(line["text"], line["pair"]) for line in lines])
    np.testing.assert_allclose(found, [line["logits"] for line in lines], atol=1e-4)
    assert np.abs(found).max() > 1e-3


def test_it_trains_further_only_as_it_read_or_on_single_texts(pairs, config, tmp_path, reading):
    fit(pairs, tmp_path / "one")
    again = changed(pairs, {"include_seen": True}, model_name_or_path=str(tmp_path / "one"))
    assert fit(again, tmp_path / "two", pairs=None)["hyperparameters"]["pairs"] == reading
    for other in {"apart", "aligned", "together"} - {reading}:
        with pytest.raises(UserError, match=f"was trained with pairs: {reading}"):
            fit(again, tmp_path / other, pairs=other)
    fit(config, tmp_path / "single", model_name_or_path=str(tmp_path / "one"), epochs=0)
    assert nlptrials.load(tmp_path / "single").predict("my card")[0]["label"]
