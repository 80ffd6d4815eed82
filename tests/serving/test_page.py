"""The page, in a real browser."""

import dataclasses

import pytest
from selenium.webdriver.support.ui import WebDriverWait

import nlptrials
from nlptrials.data.decision import Decision
from support.browser import ODD_LABELS, assert_reads_well
from support.serving import Gate, classifier, running, tagger

MARKUP = "<b>bold</b>"


def found(browser, selector):
    return [each.text for each in browser.find_elements("css selector", selector)]


def submit(browser, *typed):
    """A driver cannot type an emoji."""
    fields = browser.find_elements("css selector", "textarea, input")
    for field, text in zip(fields, typed, strict=False):
        browser.execute_script("arguments[0].value = arguments[1]", field, text)
    browser.find_element("tag name", "button").click()


def ask(browser, *typed):
    """Fills the form, and gives the lines of the answer, or its message."""
    submit(browser, *typed)
    output = browser.find_element("tag name", "output")
    WebDriverWait(browser, 60, 0.05).until(lambda _: output.get_attribute("aria-busy") == "false")
    return output.text.splitlines()


def test_the_answer_stands_out_of_many_labels_and_its_words_are_shaded(browser, tiny):
    text = "😀 where is my parcel, بطاقة?"
    labels = (*ODD_LABELS, *(f"{label} {n}" for n in range(3) for label in ODD_LABELS))
    with running(classifier(tiny, labels)) as server:
        expected = server.predictor.predict(text, explain=True)[0]
        browser.get(server.url)
        assert "the model" in found(browser, "h1")
        ask(browser, text)
        score = expected["probabilities"][expected["label"]]
        assert found(browser, ".answer > *") == [expected["label"], f"{score:.4f}"]
        assert len(found(browser, "output > table tr")) == 4
        assert found(browser, "summary") == ["11 more"] and found(browser, ".quoted") == [text]
        word = max(expected["words"], key=lambda word: abs(word["weight"]))
        darkest = f".quoted mark.{'for' if word['weight'] > 0 else 'against'}[style*='50%']"
        assert text[word["start"] : word["end"]] in found(browser, darkest)
        browser.find_element("tag name", "summary").click()
        assert not found(browser, "output b")
        assert_reads_well(browser, "serve")
        fetched = browser.execute_script("return performance.getEntriesByType('resource')")
        assert {each["name"] for each in fetched} == {f"{server.url}/predict"}


def test_the_wait_shows_and_an_answer_never_stays_under_another_text(browser, tiny):
    with running(classifier(tiny)) as server:
        gate = Gate(server.predictor)
        browser.get(server.url)
        submit(browser, "my card")
        assert gate.entered.wait(60) and found(browser, "output") == ["Predicting…"]
        field = browser.find_element("tag name", "textarea")
        field.send_keys("s")
        gate.open()
        assert server.post("/predict", "a").ok and found(browser, "output") == [""]
        assert ask(browser, "my parcel")
        field.send_keys("s")
        assert found(browser, "output") == [""]


def test_a_wrong_key_and_a_server_that_is_gone_are_said_in_plain_words(browser, tiny):
    with running(classifier(tiny), key="sesame") as server:
        browser.get(server.url)
        assert "the model" not in found(browser, "h1")
        for key in ("wrong", "ключ"):
            assert ask(browser, "my card", "", key) == ["That is not this server's API key."]
        assert ask(browser, "my card", "", "sesame") and found(browser, ".answer")
    assert "The server does not answer" in ask(browser, "my card", "", "sesame")[0]


def test_an_unsure_answer_and_a_truncated_text_are_said_in_plain_words(browser, tiny):
    model = nlptrials.load(classifier(tiny))
    model.task = model.task.with_decision(Decision(target_precision=0.9))
    model.encoder = dataclasses.replace(model.encoder, max_length=8)
    with running(model) as server:
        browser.get(server.url)
        ask(browser, "my card " * 20)
        unsure, truncated = found(browser, ".warning")
        assert "not sure enough" in unsure and "read only part" in truncated


@pytest.mark.parametrize("least", [1e-9, 1.0])
def test_several_labels_are_all_the_answer(browser, tiny, least):
    model = nlptrials.load(classifier(tiny, problem_type="multi_label_classification"))
    model.task = model.task.with_decision(Decision(thresholds=[least, least, 1.0]))
    with running(model) as server:
        browser.get(server.url)
        ask(browser, "my card")
        expected = {"billing", "delivery"} if least < 1 else {"No label applies"}
        assert set(found(browser, ".answer bdi")) == expected


def test_a_value_for_a_pair_shades_both_texts(browser, tiny):
    with running(classifier(tiny, ("value",), problem_type="regression")) as server:
        value = server.predictor.predict([("my card", "a refund")])[0]["value"]
        browser.get(server.url)
        assert ask(browser, "my card", "a refund")[:3] == [f"{value:.4f}", "my card", "a refund"]
        assert "raise the value" in found(browser, "mark")


def test_entities_are_marked_in_their_text(browser, tmp_path):
    text = "😀 my parcel and my card are in the post"
    with running(tagger(tmp_path)) as server:
        entities = server.predictor.predict(text)[0]["entities"]
        browser.get(server.url)
        ask(browser, text)
        assert entities and found(browser, "mark") == [e["text"] + e["label"] for e in entities]
        assert_reads_well(browser, "entities")


def test_a_questions_answer_stays_text_and_no_answer_is_said(browser, tiny):
    with running(tiny("bert", answers=True)) as server:
        server.predictor.predictions = lambda rows, _: [
            {"answer": context[2:], "start": 2, "end": len(context), "probability": 0.5}
            for _, context in rows.tuples()
        ]
        browser.get(server.url)
        assert ask(browser, "what?", f"a {MARKUP}") == [MARKUP, "0.5000", f"a {MARKUP}"]
        assert found(browser, "mark") == [MARKUP] and not found(browser, "output b")
        assert ask(browser, "what?", "a")[0] == "The context has no answer"
