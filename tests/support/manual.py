"""Follows the manual's commands as a reader would, and checks what each one gives."""

import contextlib
import csv
import io
import json
import os
import re
import shlex
import signal
import sqlite3
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
import requests

import nlptrials
from nlptrials.config.document import read_document
from nlptrials.config.experiment import load_experiment
from support import chat, cluster_check
from support.labelling import Tab
from support.replay import recording, replaying
from support.tiny import ROOT, sample_rows
from support.training import last_checkpoint

PAGES = {path.stem: path for path in (*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md")))}
GOLD = {row["text"]: row["label"] for row in sample_rows()}
TINY = "hyperparameters.model_name_or_path=google/bert_uncased_L-2_H-128_A-2"


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[page].read_text(), re.M | re.S)


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    return [shlex.join(shlex.split(line, comments=True)) for line in lines]


def value_of(words, option):
    return words[words.index(option) + 1] if option in words else None


def table(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def lines_of(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def share_right(model, rows):
    answers = nlptrials.load(model).predict([row["text"] for row in rows])
    return sum(a["label"] == row["label"] for a, row in zip(answers, rows, strict=True)) / len(rows)


class Reader(contextlib.ExitStack):
    """`cli` runs a command to its end. `program` starts one that goes on, such as a server."""

    def __init__(self, cli, program=(sys.executable, "-m", "nlptrials")):
        super().__init__()
        self.cli, self.program = cli, program

    def follow(self, line):
        program, *words = shlex.split(line)
        name = words[0] if program == "nlptrials" else program
        getattr(self, f"_{name}")(words)

    def _printed(self, *words):
        done = self.cli(*words)
        assert done.code == 0, f"{words}\n{done.err}"
        return done.out

    def _started(self, words):
        """The process, and the address that it listens on."""
        command = [*self.program, *words, "--port", "0"]
        child = self.enter_context(subprocess.Popen(command, stderr=subprocess.PIPE, text=True))
        self.callback(child.kill)
        said = []
        for line in child.stderr:
            said.append(line)
            if found := re.search(r"http://127\.0\.0\.1:\d+", line):
                return child, found[0]
        pytest.fail("".join(said))

    def _make(self, words):
        assert words == ["demo"]
        recipe = (ROOT / "Makefile").read_text().split("\ndemo:")[1].split("\n\n")[0]
        for line in re.findall(r"\$\(BIN\)/(nlptrials .*)", recipe):
            self.follow(line)

    def _init(self, words):
        out = value_of(words, "--out") or words[-1]
        if ">" in words:
            Path(out).write_text(self._printed(*words[:-2]))
        else:
            self._printed(*words)
        experiment = load_experiment(out)
        assert (experiment.data.text, experiment.data.kind) == ("text", "classification")
        assert bool(experiment.space) == ("--search" in words)
        assert bool(experiment.data.label_names) == ("--label-names" in words)

    def _check(self, words):
        rows = table(load_experiment(words[1]).data.train)
        printed = self._printed(*words)
        assert all(label in printed for label in GOLD.values()) and rows[0]["text"][:40] in printed

    def _run(self, words):
        searcher = read_document(Path(words[1])).get("searcher", {})
        if "max_time" in searcher:
            words = [*words, "searcher.max_time=8", "searcher.max_trials=4"]
        elif "max_trials" in searcher:
            words = [*words, "searcher.max_trials=2"]
        elif words[1] != "messages.yaml":  # That has too few labels to fine-tune.
            words = [*words, "hyperparameters.epochs=1"]
        before = set(Path().rglob("result.json"))
        printed = self._printed(*words)
        new = min(set(Path().rglob("result.json")) - before, key=lambda file: len(file.parts))
        result = self._finished(Path(value_of(words, "--out") or new.parent), words)
        scores = result.get("test_metrics") or result["metrics"]
        assert (f"{scores[result['metric']]:.4f}" if scores else "No score") in printed
        assert ("distillation" in result) == any("teacher=" in word for word in words)
        assert ("trials" in result) == (searcher.get("name", "single") != "single")
        if "data.folds=5" in words:
            assert len(result["folds"]) == 5
        if "--engine" in words:
            assert any(new.parent.glob("logs/worker-*.log"))
        if "hyperparameters.callbacks=mlflow" in words:
            with contextlib.closing(sqlite3.connect("mlflow.db")) as store:
                logged = dict(store.execute("select key, value from latest_metrics"))
            assert result["metrics"]["accuracy"] in map(pytest.approx, logged.values())

    def _finished(self, folder, words):
        """The folder has a model, a report, and the score that its predictions come to."""
        result = json.loads((folder / "result.json").read_text())
        assert result["status"] == "completed" and (folder / "report.html").is_file()
        assert (folder / "model/model.safetensors").is_file()
        if "accuracy" in result["metrics"]:
            right = [row["label"] == row["gold"] for row in lines_of(folder / "predictions.jsonl")]
            assert result["metrics"]["accuracy"] == pytest.approx(sum(right) / len(right))
        if ranks := value_of(words, "--slots") or value_of(words, "--nproc-per-node"):
            assert result["compute"]["ranks"] == int(ranks)
        return result

    def _torchrun(self, words):
        local = ["--master-addr", "127.0.0.1", "--master-port", cluster_check.free_ports("")[""]]
        launcher = [sys.executable, "-m", "torch.distributed.run", *local]
        environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
        subprocess.run([*launcher, *words, "hyperparameters.epochs=1"], check=True, env=environment)
        self._finished(Path(value_of(words, "--out")), words)

    def _predict(self, words):
        printed = self._printed(*words)
        model = nlptrials.load(words[1], plugins=filter(None, [value_of(words, "--plugin")]))
        if out := value_of(words, "--out"):
            rows = table(out)
            assert [row["id"] for row in rows] == [row["id"] for row in table(words[2])]
            expected = model.predict([row["text"] for row in rows])
            assert [row["prediction"] for row in rows] == [each["label"] for each in expected]
            return
        found = list(map(json.loads, printed.splitlines()))
        texts = (
            [value_of(words, "--text")]
            if "--text" in words
            else Path(words[2]).read_text().splitlines()
        )
        expected = model.predict(texts, value_of(words, "--pair"))
        assert list(map(model.task.answer_of, found)) == list(map(model.task.answer_of, expected))
        if "--explain" in words:
            spans = [texts[0][word["start"] : word["end"]] for word in found[0]["words"]]
            assert spans == ["I", "was", "charged", "twice", "."]
            assert all(GOLD[each["text"]] == each["gold"] for each in found[0]["nearest"])

    def _evaluate(self, words):
        printed, column = self._printed(*words), value_of(words, "--by")
        trained = {row["text"] for row in table("reviews.csv")}
        rows = [row for row in table(value_of(words, "--data")) if row["text"] not in trained]
        for value in {row[column] for row in rows}:
            own = [row for row in rows if row[column] == value]
            assert re.search(rf"{value} +{len(own)} +{share_right(words[1], own):.4f}", printed)

    def _compare(self, words):
        done = self.cli(*words, "--metric", "accuracy")
        rows = table(value_of(words, "--data"))
        for run in words[1:3]:
            assert re.search(rf"{run} +1 +{share_right(run, rows):.4f}", done.out), done
        assert done.code == (3 if "may be worse" in done.out else 0)
        assert ("by more than 0.01" in done.out) == ("--margin" in words)
        assert ("lice" in done.out) == ("--by" in words)

    def _audit(self, words):
        self._printed(*words)
        rows, given = table(value_of(words, "--out")), table("reviews.csv")
        assert sorted(row["id"] for row in rows) == [row["id"] for row in given]
        assert rows[0]["audit"] == "suspect" and rows[0]["suggested"] != rows[0]["label"]

    def _label(self, words):
        """The page gets 60 answers, and an LLM is asked about the rest."""
        if url := value_of(words, "--llm"):
            with chat.stand_in(GOLD.get) as server:
                self._printed(*(server.url if word == url else word for word in words))
            who, count = "model: NAME", len(server.asked)
        else:
            (child, url), who, count = self._started(words), "person", 60
            tab = Tab(url)
            for _ in range(count):
                assert tab.answer(GOLD[tab.text]) == 200
            child.send_signal(signal.SIGINT)
            assert "data.train" in child.communicate(timeout=60)[1] and child.returncode == 0
        rows = [row for row in table(value_of(words, "--out")) if row["labelled_by"] == who]
        assert len(rows) == count > 0 and all(row["label"] == GOLD[row["text"]] for row in rows)

    def _export(self, words):
        self._printed(*words)
        names = (words[1], value_of(words, "--out"))
        model, exported = (nlptrials.load(name).predict("my card")[0] for name in names)
        gap = 0.1 if "int8" in words else 1e-3
        assert exported["probabilities"] == pytest.approx(model["probabilities"], abs=gap)

    def _serve(self, words):
        _, self.url = self._started(words)
        self.served = nlptrials.load(words[1])
        (first, *_) = requests.post(f"{self.url}/predict", json={"inputs": "a"}, timeout=60).json()
        assert first["label"] == self.served.predict("a")[0]["label"]
        assert "shadedWords" in requests.get(self.url, timeout=60).text

    def _curl(self, words):
        command = ["curl", "--silent", "--noproxy", "*", self.url, *words[1:]]
        (found,) = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
        (expected,) = self.served.predict(json.loads(words[-1])["inputs"])
        scores = {each["label"]: each["score"] for each in found}
        assert scores == pytest.approx(expected["probabilities"], abs=1e-4)

    def _bundle(self, words):
        out = Path(value_of(words, "--out"))
        *start, config, context = shlex.split(self._printed(*words))
        assert start == ["det", "experiment", "create"]
        assert out.samefile(context) and Path(config).samefile(out / "experiment.yaml")
        assert table(load_experiment(out / "experiment.yaml").data.train) == table("reviews.csv")

    def _det(self, words):
        """One trial, on a stand-in master. Its container has neither the hub nor our folder."""
        assert words[:2] == ["experiment", "create"]
        options = ["--storage", "storage", "--set=hyperparameters.num_training_steps=2"]
        if words[3] == "trials/":
            model = Path(TINY.partition("=")[2]).resolve()
            words = [*words[:3], str(ROOT / "trials")]
            options.append(f"--set=hyperparameters.model_name_or_path={model}")
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            cluster_check.main([*words[2:], *options])
        summary = json.loads(printed.getvalue())
        assert summary["problems"] == [] and summary["steps"] == 2
        assert nlptrials.load(f"storage/{summary['checkpoints'][-1]['uuid']}").schema.labels

    def _collect(self, words):
        """A real master's recorded replies, with a tiny checkpoint in place of its own."""
        short = {"data": {"task": "mrpc"}, "hyperparameters": {"num_training_steps": 2}}
        nlptrials.run(short, [TINY], "theirs")
        login = {"DET_USER": "determined", "DET_PASS": "Any password 1", "no_proxy": "127.0.0.1"}
        login["DET_DEBUG_CONFIG_PATH"] = os.path.abspath("det")
        checkpoint = last_checkpoint("theirs")
        with replaying(recording("asha"), checkpoint) as master, mock.patch.dict(os.environ, login):
            self._printed(*words, "-m", master.url, TINY)
        result = json.loads(Path(value_of(words, "--out"), "result.json").read_text())
        assert {trial["status"] for trial in result["trials"]} == {"completed", "stopped"}
        assert nlptrials.load(value_of(words, "--out")).predict([("a", "b")])[0]["label"]
