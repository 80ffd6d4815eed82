"""The labelling page, in a real browser."""

from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.ui import WebDriverWait

from support.browser import ODD_LABELS, assert_reads_well
from support.labelling import NAMES, labelled, messages, read

MARKUP = "<img src=x onerror=alert(1)>"


def shown(browser, name="text"):
    return browser.find_element("id", name).text


def opened(browser, url):
    browser.get(url)
    return WebDriverWait(browser, 60, 0.02).until(shown)


def press(browser, *keys):
    """Returns the text that comes next."""
    before = shown(browser)
    ActionChains(browser).send_keys(*keys).perform()
    WebDriverWait(browser, 60, 0.02).until(lambda _: shown(browser) != before)
    return shown(browser)


def test_keys_label_skip_undo_search_and_add(project, browser):
    project.write()
    with project.page() as url:
        first = opened(browser, url)
        assert "id: T" in shown(browser, "columns") and "channel: web" in shown(browser, "columns")
        second = press(browser, "2")
        assert labelled() == {first: "parcel"} and "1 of 120" in shown(browser, "status")
        press(browser, "s")
        assert (press(browser, "u"), press(browser, "u"), labelled()) == (second, first, {})
        assert not any(row["labelled_by"] for row in read())
        second = press(browser, "/", "LOG", Keys.ENTER)
        third = press(browser, "/", "sums 1", Keys.ENTER)
        assert labelled() == {first: "login", second: "sums 1"}
        assert opened(browser, url) == third and "sums 1" in shown(browser, "choices")


def test_several_labels_are_chosen_and_then_saved(project, browser):
    project.write(kind="multi_label")
    with project.page() as url:
        first = opened(browser, url)
        second = press(browser, "1", "2", "3", "2", Keys.ENTER)
        press(browser, Keys.ENTER)
        assert labelled() == {first: '["card", "login"]', second: "[]"}


def test_the_likeliest_of_many_labels_is_on_the_first_key(project, browser):
    project.write(names=[*(f"w{n} {word}" for n, word in enumerate("abcdefghij")), *NAMES])
    with project.page() as url:
        text = opened(browser, url)
        press(browser, "1")
        assert labelled() == {text: text.split()[-1]}


def test_markup_stays_text_and_odd_labels_read_well(project, browser):
    rows = [
        row | {"channel": f"{MARKUP}!", "text": f"{MARKUP} {row['text']}"} for row in messages()
    ]
    project.write(rows, names=[MARKUP, *ODD_LABELS, "card"])
    with project.page() as url:
        opened(browser, url)
        assert all(MARKUP in shown(browser, part) for part in ("text", "columns", "choices"))
        assert not browser.find_elements("tag name", "img")
        assert_reads_well(browser, "label")


def test_the_page_asks_for_the_key_and_says_when_the_server_is_gone(project, browser):
    project.write()
    with project.page(key="sesame") as url:
        browser.get(url)
        WebDriverWait(browser, 60, 0.02).until(lambda _: "API key" in shown(browser, "error"))
        browser.find_element("css selector", "#unlock input").send_keys("sesame", Keys.ENTER)
        text = WebDriverWait(browser, 60, 0.02).until(shown)
    ActionChains(browser).send_keys("1").perform()
    WebDriverWait(browser, 60, 0.02).until(lambda _: "not confirmed" in shown(browser, "error"))
    assert shown(browser) == text
