"""The manual's commands and Python run as they are written, on tiny models and a few rows."""

import json
import re
import shlex
import shutil
from pathlib import Path

import pytest
import yaml

import nlptrials
from nlptrials.config.document import read_document
from nlptrials.config.experiment import load_experiment
from support.tiny import ROOT, as_sentence_encoder, sample_rows, write_csv

PAGES = {path.stem: path for path in (*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md")))}
HUB = {
    "distilbert/distilbert-base-uncased": ("distilbert",),
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english": (
        "distilbert",
        ("NEGATIVE", "POSITIVE"),
    ),
    "google-bert/bert-base-uncased": ("bert",),
    "google/bert_uncased_L-2_H-128_A-2": ("bert",),
    "FacebookAI/roberta-base": ("roberta",),
    "intfloat/e5-small-v2": ("bert",),
    "sentence-transformers/all-MiniLM-L12-v2": ("bert",),
    "sentence-transformers/all-MiniLM-L6-v2": ("bert",),
}
# Other tests cover what these need: a cluster, a package index, a port, or more processes.
ELSEWHERE = re.compile(
    r"\$best|predict best|--offline|--slots|--engine|^nlptrials (collect|serve|label)"
)
# What each command's result holds, where it writes no file.
SIGNS = {
    "run": ["The test run passed"],
    "check": ["picks the model"],
    "audit": ["suspects in"],
    "compare": ["verdict"],
    "evaluate": ["95% interval"],
    "predict": ["label", "answer", "entities"],
    "list": ["classification"],
}
# What a page takes for granted, from the README.
BEFORE = {
    "export": ["run experiments/demo.yaml --out runs/demo"],
    "few-labels": ["init reviews.csv --out reviews.yaml", "run reviews.yaml --out runs/reviews"],
    "distillation": ["init reviews.csv --out reviews.yaml"],
}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[page].read_text(), re.M | re.S)


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    ours = [line for line in lines if line.startswith("nlptrials ") and not ELSEWHERE.search(line)]
    return [line.removeprefix("nlptrials ") for line in ours]


@pytest.fixture
def checkout(tiny, benchmarks, tmp_path, monkeypatch):
    """A folder is preferred to the hub model of the same name."""
    monkeypatch.chdir(tmp_path)
    for folder in ("experiments", "examples"):
        shutil.copytree(ROOT / folder, folder)
    for name, kind in HUB.items():
        shutil.copytree(tiny(*kind), name)
    Path("data/sample").mkdir(parents=True)
    for file in ("data/sample/tickets.csv", "reviews.csv"):
        write_csv(file, sample_rows()[:60])
    write_csv("may.csv", sample_rows()[30:90])
    write_csv("messages.csv", [{"text": row["text"]} for row in sample_rows()[:60]])
    Path("names.txt").write_text("\n".join({row["label"] for row in sample_rows()}))
    shutil.copy("reviews.csv", "labelled.csv")
    shutil.rmtree("intfloat/e5-small-v2")
    as_sentence_encoder(tiny("bert"), "intfloat/e5-small-v2")


def shortened(words):
    if words[0] != "run":
        return words
    if "max_time" in read_document(Path(words[1]))["searcher"]:
        return [*words, "searcher.max_time=8", "searcher.max_trials=4", "--workers", "1"]
    if words[1] == "messages.yaml":  # Too few labels to fine-tune.
        return words
    return [*words, "hyperparameters.epochs=1"]


def did_its_work(words, printed, earlier_results):
    """Whether a command has printed or written what the manual says that it does."""
    command, out = words[0], Path(words[words.index("--out") + 1]) if "--out" in words else None
    if command == "run" and "--test" not in words:
        new = set(Path().rglob("result.json")) - earlier_results
        folder = out or min(new, key=lambda file: len(file.parts)).parent
        result = json.loads((folder / "result.json").read_text())
        score = shown(result["metrics"][result["metric"]]) if result["metrics"] else "No score"
        return result["status"] == "completed" and score in printed and has_model(folder)
    if command == "init":
        return load_experiment(out or yaml.safe_load(printed)).data.model_fields_set
    if command == "export":
        exported, model = nlptrials.load(out, trust=True), nlptrials.load(words[1])
        return list(exported.schema.labels) == list(model.schema.labels)
    if command == "bundle":
        return load_experiment(out / "experiment.yaml") and (out / "nlptrials/api.py").is_file()
    if out:  # Rows were labelled, or audited.
        files = sorted(out.glob("*")) or [out]
        return all(len(file.read_bytes().splitlines()) > 1 for file in files)
    return any(sign in printed for sign in SIGNS[command])


def shown(score):
    return f"{score:.4f}"[:4]


def has_model(folder):
    return (folder / "model/model.safetensors").is_file() and (folder / "report.html").is_file()


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)])
def test_the_commands_run(cli, checkout, page):
    for line in [*BEFORE.get(page, []), *commands(page)]:
        command, _, file = line.partition(" > ")
        words = shortened(shlex.split(command, comments=True))
        before = set(Path().rglob("result.json"))
        output = cli(*words)
        assert output.code == 0, f"{line}\n{output.err}"
        if file:
            Path(file.split()[0]).write_text(output.out)
        assert did_its_work(words, output.out, before), line


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")])
def test_the_python_runs(checkout, page):
    names = {}
    exec("\n".join(blocks(page, "python")), names)
    tests = [test for name, test in names.items() if name.startswith("test_")]
    for test in tests:
        test()
    assert tests if page == "extending" else "result" in names


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", PAGES[page].read_text()):
        target = PAGES[page].parent / path if path else PAGES[page]
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
