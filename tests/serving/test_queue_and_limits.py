"""How requests share the model, and which of them are refused."""

import contextlib
import http.client
import json
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests
from prometheus_client.parser import text_string_to_metric_families

from nlptrials.serving import protocols
from nlptrials.tasks.response import LabelScores
from support.serving import TEXTS, Gate, classifier, running, tagger, until

SECRET = "a private text"


@contextlib.contextmanager
def held(server, inputs, pool_size=8):
    """The model is busy with a first request, and these wait behind it in order."""
    gate = Gate(server.predictor)
    with ThreadPoolExecutor(pool_size) as pool:
        try:
            first = ["first", "first"] if server.predictor.schema.pairs else "first"
            pool.submit(server.post, "/predict", first)
            assert gate.entered.wait(60)
            answers = []
            for each in inputs:
                answers.append(pool.submit(server.post, "/predict", each))
                until(lambda: server.service.batcher.waiting == len(answers))
            yield gate, answers
        finally:
            gate.open()


def begun(server, body=b"", length=None):
    """A connection that has sent a request, or the start of one."""
    connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=60)
    connection.request("POST", "/", body, {"Content-Length": str(length or len(body))})
    return contextlib.closing(connection)


def metric(server, name, **labels):
    families = text_string_to_metric_families(server.get("/metrics").text)
    samples = [sample for family in families for sample in family.samples]
    return sum(s.value for s in samples if s.name == name and labels.items() <= s.labels.items())


def test_requests_that_wait_share_a_batch_and_each_gets_its_own_answer(tiny):
    with running(classifier(tiny)) as server:
        expected = [row["probabilities"] for row in server.predictor.predict(TEXTS)]
        with held(server, [TEXTS[0], [[text] for text in TEXTS[1:4]], TEXTS[4]]) as (gate, sent):
            assert metric(server, "nlptrials_queued_requests") == 3
        assert metric(server, "nlptrials_batch_rows_sum") == 6
        assert metric(server, "nlptrials_batch_rows_count") == 2
        assert metric(server, "nlptrials_requests_total", route="/predict", status="200") == 4
    assert gate.calls == [["first"], TEXTS]
    first, middle, last = (answer.result().json() for answer in sent)
    for scores, own in zip([first, *middle, last], expected, strict=True):
        assert {each["label"]: each["score"] for each in scores} == pytest.approx(own, abs=1e-5)
    assert len({round(row["billing"], 4) for row in expected}) == len(TEXTS)


def test_a_batch_keeps_to_the_token_budget_and_to_the_order_of_arrival(tiny):
    long = "card " * 398  # 400 tokens, of a budget of 1,024.
    with running(classifier(tiny)) as server, held(server, [long] * 3 + ["card"]) as (gate, _):
        pass
    assert gate.calls[1:] == [[long, long], [long, "card"]]


def test_a_request_that_fails_the_model_fails_alone_and_its_text_is_not_logged(tiny, capfd):
    with running(classifier(tiny)) as server:
        plain = server.predictor.predictions

        def fragile(examples, logits):
            if SECRET in (texts := examples.texts[0].to_pylist()):
                raise KeyError(texts)
            return plain(examples, logits)

        server.predictor.predictions = fragile
        with held(server, [TEXTS[0], SECRET, *TEXTS[1:3]]) as (_, sent):
            pass
        assert server.get(f"/nowhere?{SECRET}").status_code == 404
    assert [answer.result().status_code for answer in sent] == [200, 500, 200, 200]
    log = "".join(capfd.readouterr())
    assert "KeyError" in log and "in fragile" in log
    assert "private" not in log + sent[1].result().text


def test_a_context_that_is_too_long_gets_its_reason(tiny):
    with running(tiny("bert", answers=True)) as server:
        refused = server.post("/predict", ["what?", "card " * 70_000])
    assert refused.status_code == 422
    assert "Split the text" in refused.json()["error"]


@pytest.mark.parametrize("text", ["my card " * 116_250, "\u4e2d" * 200_001], ids=["words", "Han"])
def test_a_tagger_is_never_given_a_huge_text_and_a_classifier_reads_its_start(tiny, tmp_path, text):
    body = json.dumps({"inputs": ["a", text]}, ensure_ascii=False).encode()
    with running(tagger(tmp_path)) as server:
        server.predictor.predictions = lambda rows, _: [{"entities": []}] * len(rows)
        refused = requests.post(server.url, body, timeout=60)
        assert server.post("/", "a" * 200_000).ok
    assert refused.status_code == 422
    assert "the limit (--max-characters) is 200,000" in refused.json()["error"]
    with running(classifier(tiny)) as server:
        assert requests.post(server.url, body, timeout=60).json()[1][0]["truncated"]


def test_a_full_queue_refuses_at_once_and_then_recovers(tiny):
    with running(classifier(tiny), max_queue=2) as server:
        with held(server, TEXTS[:2]) as (_, sent):
            refused = server.post("/", TEXTS[2])
            capitalised = server.post("/predict", TEXTS[2])
            assert server.get("/health").ok
        assert all(answer.result().ok for answer in sent) and server.post("/", TEXTS[2]).ok
    assert (refused.status_code, refused.headers["Retry-After"]) == (429, "1")
    assert refused.json()["error_type"] == "overloaded"
    assert capitalised.json()["error_type"] == "Overloaded"


def test_large_requests_fill_the_server_sooner_than_small_ones(tiny):
    body = b'{"inputs": "a"}'.ljust(1000)
    with running(classifier(tiny), max_body_bytes=1000) as server:
        with held(server, []), contextlib.ExitStack() as stack:
            for _ in range(31):
                stack.enter_context(begun(server, body))
            until(lambda: server.service.batcher.waiting == 31)
            assert requests.post(server.url, body, timeout=60).status_code == 429
            stack.enter_context(begun(server, body.strip()))
            until(lambda: server.service.batcher.waiting == 32)
        until(lambda: server.service.held_bytes == 0)
        assert requests.post(server.url, body, timeout=60).ok


def test_a_large_request_is_predicted_in_pieces_and_answered_in_order(tiny):
    texts = [text.ljust(10_000) for text in TEXTS]
    with running(classifier(tiny)) as server:
        expected = [row["probabilities"] for row in server.predictor.predict(TEXTS)]
        gate = Gate(server.predictor)
        gate.open()
        answers = server.post("/", texts).json()
    assert list(map(len, gate.calls)) == [2, 2, 1]
    for scores, own in zip(answers, expected, strict=True):
        assert {each["label"]: each["score"] for each in scores} == pytest.approx(own, abs=1e-5)


@pytest.mark.parametrize(("owner", "name"), [(protocols, "_row"), (LabelScores, "of")])
def test_health_answers_while_a_request_is_read_or_its_answer_is_written(
    tiny, monkeypatch, owner, name
):
    plain, entered, checked = getattr(owner, name), threading.Event(), threading.Event()

    def stuck(*given):
        entered.set()
        checked.wait(60)
        return plain(*given)

    monkeypatch.setattr(owner, name, stuck)
    with running(classifier(tiny)) as server, begun(server, b'{"inputs": "a"}') as connection:
        try:
            assert entered.wait(60)
            assert requests.get(f"{server.url}/health", timeout=20).ok
        finally:
            checked.set()
        assert connection.getresponse().status == 200


NUMBERS = [1] * 20_000


@pytest.mark.parametrize(
    ("path", "document"),
    [
        ("/", {"inputs": NUMBERS}),
        ("/predict", {"inputs": NUMBERS}),
        ("/predict", {"inputs": [["a"], *NUMBERS]}),
        ("/", {"inputs": [dict.fromkeys(range(20_000), 1)]}),
        ("/", {"inputs": "a", "parameters": {"ignore_labels": NUMBERS}}),
    ],
)
def test_many_wrong_items_are_refused_without_describing_each(tmp_path, path, document):
    body = json.dumps(document).encode()
    with running(tagger(tmp_path), max_texts=100_000) as server:
        server.post(path, 1)  # The first request imports modules.
        tracemalloc.start()
        try:
            answer = requests.post(server.url + path, body, timeout=60)
            _, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    assert answer.status_code == 422
    assert peak < 30 * len(body)


def test_the_model_is_not_run_for_a_client_that_has_left(tiny, capfd):
    with running(classifier(tiny)) as server:
        with held(server, []) as (gate, _):
            with begun(server, b'{"inputs": "gone"}'):
                until(lambda: server.service.batcher.waiting == 1)
            with begun(server, b'{"inputs": "cut', length=100):
                pass
            until(lambda: metric(server, "nlptrials_requests_total", status="499") == 2)
        assert server.post("/", "next").ok
    assert gate.calls == [["first"], ["next"]]
    assert "rror" not in capfd.readouterr().err


@pytest.fixture(scope="module")
def strict(tiny):
    with running(classifier(tiny), max_body_bytes=3000, max_texts=2, body_seconds=0.3) as server:
        yield server


def test_a_large_body_is_refused_before_it_is_sent(strict):
    with begun(strict, length=3001) as connection:
        assert connection.getresponse().status == 413


def test_a_body_of_unstated_length_is_held_to_the_limit(strict):
    body = json.dumps({"inputs": "a"}).encode()
    for size, status in ((3000, 200), (3001, 413)):
        chunks = iter([body, b" " * (size - len(body))])
        assert requests.post(strict.url, chunks, timeout=60).status_code == status


def test_a_stalled_body_is_given_up(strict):
    with begun(strict, b"{", length=100) as connection:
        assert connection.getresponse().status == 408


@pytest.mark.parametrize(
    ("body", "status", "reason"),
    [
        (b"", 400, "Invalid JSON"),
        (b'{"inputs": "caf\xe9"}', 400, "UTF-8"),
        (b'{"inputs": "\\ud83d"}', 400, "Invalid JSON"),
        (b"[" * 2000, 400, "recursion"),
        (b'["a"]', 422, '"inputs" is a text'),
        (b'{"text": "a"}', 422, '"inputs" is a text'),
        (b'{"inputs": ["a", null]}', 422, '"inputs" is a text'),
        (b'{"inputs": {"question": "a"}}', 422, '"text" and "text_pair"'),
        (b'{"inputs": "a", "parameters": {"top_k": 0}}', 422, "top_k: Input should be greater"),
        (b'{"inputs": ["a", "b", "c"]}', 422, "3 texts, and the limit (--max-texts) is 2"),
        (b'{"inputs": [1, 1, 1]}', 422, "3 texts, and the limit (--max-texts) is 2"),
        (b'{"inputs": {"text": null}}', 422, "of an input are texts"),
        (b'{"inputs": {"text": "a", "text_pair": 0}}', 422, "of an input are texts"),
    ],
)
def test_a_bad_request_is_told_its_fault(strict, body, status, reason):
    answer = requests.post(strict.url, body, timeout=60)
    assert answer.status_code == status
    assert reason in answer.json()["error"]


@pytest.fixture(scope="module")
def keyless(tiny):
    with running(classifier(tiny), names=["Model.example:8443"]) as server:
        yield server


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://other.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "http://localhost:3000", "Host": "localhost:8000"},
        {"Host": "other.example"},
        {"Host": "other.example:8000", "Origin": "http://other.example:8000"},
        {"Host": "localhost.other.example"},
        {"Host": "127.0.0.1.other.example"},
        {"Host": "[unclosed"},
    ],
    ids=str,
)
def test_with_no_key_another_sites_request_is_refused(keyless, headers):
    answers = [keyless.post(path, "a", headers) for path in ("/", "/predict")]
    answers += [keyless.get(path, headers=headers) for path in ("/", "/info", "/metrics")]
    assert {answer.status_code for answer in answers} == {403}
    assert "--allow-host" in answers[0].json()["error"]


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "LocalHost:9000", "Origin": "http://localhost:9000"},
        {"Host": "[::1]:8000", "Origin": "http://[::1]:8000"},
        {"Host": "192.0.2.1"},
        {"Host": "model.example", "Origin": "https://model.example"},
        {"Origin": "https://model.example"},
    ],
    ids=str,
)
def test_with_no_key_the_servers_own_names_are_answered(keyless, headers):
    assert keyless.post("/", "a", headers).ok


def test_with_a_key_any_site_is_answered(tiny):
    headers = {"Host": "a.example", "Origin": "https://b.example", "Authorization": "Bearer sesame"}
    with running(classifier(tiny), key="sesame") as server:
        assert server.post("/", "a", headers).ok
