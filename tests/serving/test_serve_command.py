import http.client
import json
import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path
from subprocess import PIPE

import pytest
import requests

from support.serving import TEXTS, classifier, running, tagger, until
from support.tiny import ROOT
from support.training import started

EXPORT = ROOT / "tests/format_1/onnx"
WITHOUT_TORCH = (
    "import sys; from nlptrials.cli.app import main; code = main(sys.argv[1:]); "
    "assert 'torch' not in sys.modules; sys.exit(code)"
)


def is_refused(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) != 0


def test_an_export_is_served_without_torch_and_sigterm_finishes_what_was_accepted():
    command = ("-c", WITHOUT_TORCH, "serve", EXPORT, "--port", 0, "--max-texts", 1)
    with started(*command, environment={"NLPTRIALS_API_KEY": "sesame\n"}) as child:
        port = int(re.search(r"http://127\.0\.0\.1:(\d+)", child.stderr.readline())[1])
        url, key = f"http://127.0.0.1:{port}", {"Authorization": "Bearer sesame"}
        body = b'{"inputs": "a private text"}'
        unfinished = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
        unfinished.request("POST", "/", body[:5], key | {"Content-Length": str(len(body))})
        expected = requests.post(url, body, headers=key, timeout=60).json()
        assert requests.post(url, body, timeout=60).status_code == 401
        two = requests.post(url, json={"inputs": ["a", "b"]}, headers=key, timeout=60)
        assert two.status_code == 422

        child.send_signal(signal.SIGTERM)
        until(lambda: is_refused(port))
        unfinished.send(body[5:])
        answer = unfinished.getresponse()
        assert (answer.status, json.load(answer)) == (200, expected)
        assert child.communicate(timeout=60) == ("", "")
        assert child.returncode == 0


def test_a_missing_extra_is_named(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    output = cli("serve", EXPORT)
    assert output.code == 2
    assert "needs uvicorn: pip install 'nlptrials[serve]'" in output.err


def test_a_port_in_use_is_refused_before_the_model_is_opened(cli):
    with socket.create_server(("127.0.0.1", 0)) as other:
        output = cli("serve", "./no-such-model", "--port", other.getsockname()[1])
    assert output.code == 2
    assert "Choose another --host or --port" in output.err


@pytest.mark.parametrize("host", ["0.0.0.0", "0"])
def test_another_address_than_loopback_is_refused_with_no_key(cli, monkeypatch, host):
    monkeypatch.setenv("NLPTRIALS_API_KEY", " ")
    output = cli("serve", "./no-such-model", "--host", host, "--port", 0)
    assert output.code == 2
    assert "Set NLPTRIALS_API_KEY to require a key, or give --no-key" in output.err


@pytest.mark.parametrize(("key", "flags"), [("sesame", []), ("", ["--no-key"])])
def test_a_key_or_the_flag_allows_another_address(cli, monkeypatch, key, flags):
    """The model is missing, so the server never listens."""
    monkeypatch.setenv("NLPTRIALS_API_KEY", key)
    output = cli("serve", "./no-such-model", "--host", "0.0.0.0", "--port", 0, *flags)
    assert "no-such-model" in output.err


def test_the_short_list_has_the_packages_own_ranges():
    full = (ROOT / "trials/requirements.txt").read_text() + (ROOT / "setup.cfg").read_text()
    short = (ROOT / "requirements-serve.txt").read_text().splitlines()
    assert {line for line in short if line[0] != "#"} <= set(map(str.strip, full.splitlines()))


@pytest.fixture
def light():
    """The command, in the environment that `make test-serve` builds from the short list."""
    if "SERVE_VENV" not in os.environ:
        pytest.skip("`make test-serve` runs it")
    folder = Path(os.environ["SERVE_VENV"])
    assert not [*folder.glob("lib/*/site-packages/torch"), *folder.glob("lib/*/*/determined")]
    return folder / "bin/nlptrials"


@pytest.mark.parametrize("task", ["classes", "labels", "number", "tags", "answers"])
def test_the_short_list_serves_an_export_of_each_task(light, cli, tiny, tmp_path, task):
    models = {
        "classes": lambda: classifier(tiny),
        "labels": lambda: classifier(tiny, problem_type="multi_label_classification"),
        "number": lambda: classifier(tiny, ("stars",)),
        "tags": lambda: tagger(tmp_path / "tagger"),
        "answers": lambda: tiny("bert", answers=True),
    }
    export = str(tmp_path / "export")
    assert cli("export", models[task](), "--format", "onnx", "--out", export).code == 0
    inputs = [["what is it?", text] if task == "answers" else [text] for text in TEXTS]
    with running(export) as full:
        expected = full.post("/predict", inputs).json()
    with subprocess.Popen([light, "serve", export, "--port", "0"], stderr=PIPE, text=True) as child:
        try:
            said = child.stderr.readline()
            assert said.startswith("Serving"), said + child.stderr.read()
            url = re.search(r"http://\S+", said)[0]
            answer = requests.post(f"{url}/predict", json={"inputs": inputs}, timeout=60)
            assert answer.json() == expected
            assert requests.post(url, json={"inputs": 7}, timeout=60).status_code == 422
            for path in ("/", "/health", "/info", "/metrics", "/openapi.json"):
                assert requests.get(url + path, timeout=60).ok
        finally:
            child.terminate()
        assert (child.stderr.read(), child.wait()) == ("", 0)


def test_the_short_list_refuses_a_model_that_needs_torch(light, tiny):
    command = [light, "serve", classifier(tiny), "--port", "0"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode == 2
    assert "or serve an ONNX export" in done.stderr
