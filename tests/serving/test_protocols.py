"""What clients of the two protocols get, against transformers' pipeline and `predict`."""

import dataclasses
import math

import jsonschema
import pytest
import transformers
from huggingface_hub import InferenceClient
from huggingface_hub.errors import HfHubHTTPError

import nlptrials
from nlptrials.data.decision import Decision
from nlptrials.tasks import Classification
from support.serving import LABELS, TEXTS, classifier, running, tagger

CONTEXT = ", ".join(TEXTS)


def client(server, token="none"):
    """It is always given a token, so that it never reads the user's own."""
    return InferenceClient(server.url, token=token)


def pairs(scores):
    return [(each["label"], pytest.approx(each["score"], abs=1e-4)) for each in scores]


@pytest.fixture(scope="module")
def server(tiny):
    with running(classifier(tiny)) as started:
        yield started


@pytest.fixture(scope="module")
def pipeline(tiny):
    return transformers.pipeline("text-classification", classifier(tiny), device="cpu", top_k=None)


@pytest.mark.parametrize(
    "parameters",
    [{}, {"top_k": 2}, *({"function_to_apply": name} for name in ("softmax", "sigmoid", "none"))],
)
def test_inference_client_classifies_as_pipeline_does(server, pipeline, parameters):
    found = client(server).text_classification(TEXTS[0], **parameters)
    (expected,) = pipeline([TEXTS[0]], **parameters)
    assert [(each.label, each.score) for each in found] == pairs(expected)


def test_inference_client_tags(tmp_path):
    with running(tagger(tmp_path)) as server:
        expected = server.predictor.predict(CONTEXT)[0]["entities"]
        found = client(server).token_classification(CONTEXT, aggregation_strategy="simple")
        fewer = client(server).token_classification(CONTEXT, ignore_labels=["place"])
        batch = server.post("/", ["", CONTEXT]).json()
        jsonschema.validate(batch, answer_schema(server, "/"))
        with pytest.raises(HfHubHTTPError, match="aggregation_strategy: Input should be 'simple'"):
            client(server).token_classification(CONTEXT, aggregation_strategy="none")
    assert {entity["label"] for entity in expected} == {"place", "product"}
    assert [(e.entity_group, e.word, e.start, e.end, e.score) for e in found] == [
        (e["label"], CONTEXT[e["start"] : e["end"]], e["start"], e["end"], e["score"])
        for e in expected
    ]
    assert fewer == [entity for entity in found if entity.entity_group == "product"]
    assert list(map(len, batch)) == [0, len(expected)]


def test_thousands_of_entities_arrive_in_order(tmp_path):
    entities = [
        {"label": "place", "text": "é", "start": n, "end": n + 1, "score": 1} for n in range(2500)
    ]
    with running(tagger(tmp_path)) as server:
        server.predictor.predictions = lambda *_: [{"entities": entities}]
        assert [each["start"] for each in server.post("/", "a").json()] == list(range(2500))


def test_inference_client_answers_questions(tiny):
    with running(tiny("bert", answers=True)) as server:
        (expected,) = server.predictor.predict([("what is it?", CONTEXT)])
        found = client(server).question_answering("what is it?", CONTEXT)
        assert client(server).question_answering("what is it?", CONTEXT, top_k=3) == [found]
        assert server.post("/predict", ["what is it?", CONTEXT]).json() == dict(found)
        nothing = client(server).question_answering("what is it?", "")
        no_context = server.post("/", "what is it?")
    assert found.answer == expected["answer"] == CONTEXT[found.start : found.end] != ""
    assert found.score == expected["probability"]
    assert (nothing.answer, nothing.start, nothing.end) == ("", 0, 0)
    assert no_context.status_code == 422
    assert '{"question": ..., "context": ...}' in no_context.json()["error"]


def test_two_texts_are_a_batch_to_the_inference_api_and_a_pair_to_predict(server, pipeline):
    one, other = TEXTS[:2]
    pair = {"text": one, "text_pair": other}
    singles, (together,) = list(map(pairs, pipeline([one, other]))), map(pairs, pipeline([pair]))

    def scores(path, inputs):
        return list(map(pairs, server.post(path, inputs).json()))

    assert scores("/", [one, other]) == scores("/predict", [[one], [other]]) == singles
    assert scores("/", pair) == [together]
    assert pairs(server.post("/predict", [one, other]).json()) == together
    assert pairs(server.post("/predict", one).json()) == singles[0]
    assert pairs(server.post("/predict", [one]).json()) == singles[0]
    assert scores("/predict", [[one], [one, other], [other]]) == [singles[0], together, singles[1]]


def test_a_null_second_text_is_one_text(server):
    one, other = TEXTS[:2]
    assert server.post("/", {"text": one, "text_pair": None}).json() == server.post("/", one).json()
    batch = [{"text_pair": None, "text": one}, other]
    assert server.post("/", batch).json() == server.post("/", [one, other]).json()


def test_each_route_spells_an_errors_type_as_its_protocol_does(tiny, capfd):
    with running(classifier(tiny)) as server:
        server.predictor.predictions = None

        def types(path):
            return [server.post(path, inputs).json()["error_type"] for inputs in (7, "a")]

        assert types("/predict") == ["Validation", "Backend"]
        assert types("/") == ["validation", "backend"]


def test_raw_scores_are_logits(server, pipeline):
    found = server.post("/predict", TEXTS[0], raw_scores=True, truncate=True).json()
    assert pairs(found) == pairs(pipeline([TEXTS[0]], function_to_apply="none")[0])


def test_a_model_of_single_texts_says_how_to_send_a_batch(tiny):
    predictor = nlptrials.load(classifier(tiny))
    predictor.task.schema = dataclasses.replace(predictor.schema, pairs=False)
    with running(predictor) as server:
        refused = server.post("/predict", TEXTS[:2])
    assert refused.status_code == 422
    assert '[["a"], ["b"]]' in refused.json()["error"]


def test_several_labels_are_chosen_by_their_own_thresholds(tiny):
    predictor = nlptrials.load(classifier(tiny, problem_type="multi_label_classification"))
    predictor.task = predictor.task.with_decision(Decision(thresholds=[0, 1, 0]))
    (logits,) = (row["logits"] for row in predictor.predict(TEXTS[0], logits=True))
    with running(predictor) as server:
        found = {each.label: each for each in client(server).text_classification(TEXTS[0])}
    assert [found[label]["chosen"] for label in LABELS] == [True, False, True]
    sigmoids = [1 / (1 + math.exp(-logit)) for logit in logits]
    assert [found[label].score for label in LABELS] == pytest.approx(sigmoids)


def test_a_regression_gives_its_value(tiny):
    with running(classifier(tiny, ("stars",))) as server:
        (found,) = client(server).text_classification(TEXTS[0])
        assert (found.label, found.score) == (
            "value",
            server.predictor.predict(TEXTS[0])[0]["value"],
        )


@pytest.mark.parametrize("accepted", [True, False])
def test_accepted_is_passed_on(tiny, accepted):
    predictor = nlptrials.load(classifier(tiny))
    plain = predictor.predictions
    predictor.predictions = lambda *given: [row | {"accepted": accepted} for row in plain(*given)]
    with running(predictor) as server:
        answers = [server.post(path, [[CONTEXT]]).json()[0] for path in ("/", "/predict")]
    for answer in answers:
        assert answer[0]["accepted"] is accepted


def test_only_a_prediction_that_is_sure_enough_is_accepted(tiny):
    predictor = nlptrials.load(classifier(tiny))
    sure = [max(row["probabilities"].values()) for row in predictor.predict(TEXTS)]
    decision = Decision(target_precision=0.9, min_confidence=sum(sure) / len(sure))
    predictor.task = predictor.task.with_decision(decision)
    with running(predictor) as server:
        found = [client(server).text_classification(text)[0]["accepted"] for text in TEXTS]
    assert found == [each > decision.min_confidence for each in sure]


def answer_schema(server, path):
    route = server.get("/openapi.json").json()["paths"][path]["post"]
    return route["responses"]["200"]["content"]["application/json"]["schema"]


@pytest.mark.parametrize(
    "settings", [{}, {"problem_type": "multi_label_classification"}, {"labels": ("stars",)}]
)
def test_the_first_label_says_if_its_text_was_truncated(tiny, settings):
    long = "card " * 600
    with running(classifier(tiny, **settings)) as server:
        assert client(server).text_classification(long)[0]["truncated"] is True
        for path in ("/", "/predict"):
            short, cut = server.post(path, [["card"], [long]]).json()
            assert ["truncated" in each for each in short + cut].count(True) == 1
            assert cut[0]["truncated"] is True
            schema = jsonschema.Draft202012Validator(answer_schema(server, path))
            assert schema.is_valid([short, cut]) and schema.is_valid(cut)
            assert not schema.is_valid([cut[0] | {"truncated": "yes"}])


def test_an_answer_says_if_its_question_was_truncated(tiny):
    long = "what " * 600
    with running(tiny("bert", answers=True)) as server:
        assert client(server).question_answering(long, CONTEXT)["truncated"] is True
        short, cut = server.post("/predict", [["what?", CONTEXT], [long, CONTEXT]]).json()
        jsonschema.validate([short, cut], answer_schema(server, "/predict"))
    assert "truncated" not in short and cut["truncated"] is True


def test_a_plug_in_with_predictions_of_its_own_is_served_as_it_predicts(tiny):
    class Lengths(Classification):
        def predictions(self, logits, rows):
            return [{"length": len(text)} for (text,) in rows.tuples()]

    predictor = nlptrials.load(classifier(tiny))
    predictor.task = Lengths(predictor.schema)
    with running(predictor) as server:
        assert server.post("/", ["ab", "e\u0301"]).json() == [{"length": 2}, {"length": 1}]


@pytest.mark.parametrize(
    ("path", "inputs", "valid"),
    [
        ("/", ["a", "b", "c"], True),
        ("/", {"text": "a", "text_pair": "b"}, True),
        ("/", {"text": "a", "text_pair": None}, True),
        ("/", {"text": 7}, False),
        ("/", [], False),
        ("/", 7, False),
        ("/predict", [["a"], ["b", "c"]], True),
        ("/predict", ["a", "b", "c"], False),
        ("/predict", [["a"], "b"], False),
        ("/predict", [[]], False),
    ],
)
def test_the_openapi_document_allows_what_the_server_does(server, path, inputs, valid):
    route = server.get("/openapi.json").json()["paths"][path]["post"]
    schema = route["requestBody"]["content"]["application/json"]["schema"]
    assert jsonschema.Draft202012Validator(schema).is_valid({"inputs": inputs}) == valid
    assert server.post(path, inputs).status_code == (200 if valid else 422)


def test_the_openapi_document_lists_every_other_route(server):
    paths = server.get("/openapi.json").json()["paths"]
    assert {*paths, "/openapi.json"} == {route.path for route in server.service.app.routes}


def test_info_and_health_describe_the_model(server):
    info = server.get("/info").json()
    assert (info["task"], info["labels"]) == ("classification", list(LABELS))
    assert info["limits"]["max_texts"] == 256
    assert server.get("/health").json() == {"status": "ok"}


def test_a_key_guards_all_but_the_page_and_the_health_check(tiny):
    with running(classifier(tiny), key="open sesame") as server:
        assert client(server, "open sesame").text_classification(TEXTS[0])
        with pytest.raises(HfHubHTTPError, match="401"):
            client(server, "wrong").text_classification(TEXTS[0])
        assert server.post("/predict", "a", {"Authorization": "Bearer é"}).status_code == 401
        paths = ("/info", "/metrics", "/health", "/")
        assert [server.get(path).status_code for path in paths] == [401, 401, 200, 200]
        assert server.get("/info", headers={"Authorization": "Bearer open sesame"}).ok
