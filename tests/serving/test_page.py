"""The page, in a real browser."""

from selenium.webdriver.support.ui import WebDriverWait

from support.serving import classifier, running

MARKUP = "<b>bold</b>"


def ask(browser, *typed):
    """Fills the form, and gives the answer's rows, or its message."""
    fields = browser.find_elements("css selector", "textarea, input")
    for field, text in zip(fields, typed, strict=True):
        field.clear()
        field.send_keys(text)
    browser.find_element("tag name", "button").click()
    output = browser.find_element("tag name", "output")
    WebDriverWait(browser, 60, 0.05).until(lambda _: output.text)
    return output.text.splitlines()


def test_the_page_shows_scores_and_asks_for_the_key(browser, tiny):
    with running(classifier(tiny, (MARKUP, "plain")), key="sesame") as server:
        scores = server.predictor.predict("my card")[0]["probabilities"]
        browser.get(server.url)
        assert "API key" in ask(browser, "my card", "", "wrong")[0]
        ranked = sorted(scores, key=scores.get, reverse=True)
        rows = [f"{label} {scores[label]:.4f}" for label in ranked]
        assert ask(browser, "my card", "", "sesame") == ["label score", *rows]
        fetched = browser.execute_script("return performance.getEntriesByType('resource')")
        assert {each["name"] for each in fetched} == {f"{server.url}/predict"}


def test_an_answer_that_quotes_the_users_markup_stays_text(browser, tiny):
    with running(tiny("bert", answers=True)) as server:
        server.predictor.predictions = lambda rows, _: [
            {"answer": context, "start": 0, "end": len(context), "probability": 0.5}
            for _, context in rows.tuples()
        ]
        browser.get(server.url)
        assert ask(browser, "what?", MARKUP)[1] == f"{MARKUP} 0.5000 0 11"
        assert not browser.find_elements("css selector", "output b")
