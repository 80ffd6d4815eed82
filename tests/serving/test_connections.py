"""Clients that keep the server waiting, or send it what is no request."""

import contextlib
import http.client
import re
import resource
import select
import socket

import pytest
import requests

from support.serving import classifier, running, until
from support.tiny import ROOT
from support.training import started

HEALTH = b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n"
POST = b"POST / HTTP/1.1\r\nHost: localhost\r\n"


def connected(port, sent=b""):
    client = socket.create_connection(("127.0.0.1", port), timeout=60)
    client.sendall(sent)
    return client


def heard_until_closed(client, drip=b""):
    """`drip` is sent again and again meanwhile."""
    heard = b""
    with client, contextlib.suppress(ConnectionError):
        for _ in range(1000):
            if not select.select([client], [], [], 0.02)[0]:
                client.sendall(drip)
            elif part := client.recv(1 << 20):
                heard += part
            else:
                return heard
        pytest.fail("The connection stayed open.")
    return heard


@pytest.fixture(scope="module")
def impatient(tiny):
    with running(classifier(tiny), header_seconds=0.3, body_seconds=0.3) as server:
        yield server


@pytest.mark.parametrize(
    ("sent", "drip"),
    [
        pytest.param(b"", b"", id="silent"),
        pytest.param(POST + b"Slow: ", b"a", id="slow headers"),
        pytest.param(HEALTH + POST + b"Slow: ", b"a", id="slow headers after an answer"),
        pytest.param(POST + b"Content-Length: 9999\r\n\r\n", b" ", id="slow body"),
        pytest.param(POST + b"Content-Length: 9999999\r\n\r\n", b" ", id="slow body, refused"),
    ],
)
def test_a_connection_that_keeps_the_server_waiting_is_closed(impatient, sent, drip):
    heard_until_closed(connected(impatient.port, sent), drip)


def test_a_connection_that_waits_for_the_model_stays_open(impatient, monkeypatch):
    plain = impatient.predictor.predictions

    def slow(*given):
        heard_until_closed(connected(impatient.port))
        return plain(*given)

    monkeypatch.setattr(impatient.predictor, "predictions", slow)
    assert impatient.post("/", "my card").ok


def test_an_answer_that_is_not_taken_is_dropped(tiny):
    with running(classifier(tiny, ("a" * 20_000, "b" * 20_000)), body_seconds=0.3) as server:
        connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=60)
        connection.request("POST", "/", b'{"inputs": [%b"a"]}' % (b'"a",' * 255))
        with contextlib.closing(connection):
            answer = connection.getresponse()
            until(lambda: not server.connections)
            with pytest.raises((http.client.IncompleteRead, ConnectionError)):
                answer.read()


@pytest.mark.parametrize(
    "sent", [POST, POST + b"Transfer-Encoding: chunked\r\n\r\n0\r\n"], ids=["first", "last"]
)
def test_headers_have_a_limit(tiny, sent):
    with running(classifier(tiny), header_seconds=600, body_seconds=600) as server:
        heard_until_closed(connected(server.port, sent), b"Long: %b\r\n" % (b"a" * 20_000))


def test_a_few_requests_may_be_sent_ahead_of_their_answers_but_not_thousands(impatient):
    assert heard_until_closed(connected(impatient.port, HEALTH * 5)).count(b"200 OK") == 5
    assert heard_until_closed(connected(impatient.port, HEALTH * 1000)).count(b"200 OK") < 100
    assert impatient.get("/health").ok


def test_more_stalled_connections_than_files_keep_nobody_out():
    limit = f"import resource; resource.setrlimit({resource.RLIMIT_NOFILE}, (256, 256))"
    code = f"{limit}; from nlptrials.cli.app import main; main()"
    with started("-c", code, "serve", ROOT / "tests/format_1/onnx", "--port", 0) as child:
        url, port = re.search(r"http://127\.0\.0\.1:(\d+)", child.stderr.readline()).group(0, 1)
        requests.get(f"{url}/health", timeout=60)
        for sent in (b"", POST, POST + b"Content-Length: 9\r\n\r\n"):
            with contextlib.ExitStack() as stack:
                for _ in range(270):
                    stack.enter_context(connected(int(port), sent))
                assert requests.get(f"{url}/health", timeout=60).ok
                assert requests.post(url, json={"inputs": "a"}, timeout=60).ok
