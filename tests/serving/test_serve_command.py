import http.client
import json
import re
import signal
import socket
import sys

import pytest
import requests

from nlptrials.serving import server
from support.serving import until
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


@pytest.mark.parametrize(
    ("address", "key", "warns"),
    [
        ("0.0.0.0", "", True),
        ("::", "", True),
        ("192.0.2.1", "", True),
        ("0.0.0.0", "sesame", False),
        ("127.0.0.1", "", False),
        ("::1", "", False),
    ],
)
def test_another_address_than_loopback_warns_unless_there_is_a_key(capsys, address, key, warns):
    server.warn_if_open(address, key)  # It binds nothing.
    assert ("NLPTRIALS_API_KEY" in capsys.readouterr().err) == warns
