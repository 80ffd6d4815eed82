import base64
import os
import shutil
from pathlib import Path

import pytest

FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync"
)


def chromium_or_skip():
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium and driver):
        pytest.skip("chromium and chromedriver are not installed")
    return chromium, driver


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    from selenium import webdriver

    chromium, driver = chromium_or_skip()
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    profile = f"--user-data-dir={tmp_path_factory.mktemp('profile')}"
    for flag in (*FLAGS.split(), profile, *["--no-sandbox"] * (os.geteuid() == 0)):
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as opened:
        yield opened


LONG = "a_label_that_is_far_too_long_for_a_phone_and_has_no_space_anywhere_in_it_"
ODD_LABELS = (f"{LONG}one", f"{LONG}two", "مشكلة في الدفع (بطاقة)", "<b>בעיה</b>")
LOOKS = [(width, scheme) for width in (375, 1280) for scheme in ("light", "dark")]

# What a reader would see as broken. A table may scroll in a box of its own.
FAULTS = """
const faults = [], width = document.documentElement.clientWidth;
if (document.documentElement.scrollWidth > width) faults.push("The page scrolls sideways");
const pen = document.createElement("canvas").getContext("2d", {willReadFrequently: true});
function luminance(colours) {
  for (const colour of colours) { pen.fillStyle = colour; pen.fillRect(0, 0, 1, 1); }
  const linear = [...pen.getImageData(0, 0, 1, 1).data].map((each) => (each / 255) ** 2.2);
  return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2] + 0.05;
}
const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
while (texts.nextNode()) {
  const text = texts.currentNode.data.trim(), owner = texts.currentNode.parentElement;
  if (!text || !owner.checkVisibility() || owner.closest("svg, :disabled")) continue;
  const range = new Range();
  range.selectNodeContents(texts.currentNode);
  const {left, right} = range.getBoundingClientRect();
  if (!owner.closest(".scroll") && (left < 0 || right > width)) faults.push(`Out of view: ${text}`);
  if (/^[0-9.,%]+$/.test(text) && range.getClientRects().length > 1) faults.push(`Broken: ${text}`);
  if (text.includes("`")) faults.push(`A backtick: ${text}`);
  const layers = [];
  for (let at = owner; at; at = at.parentElement) {
    layers.unshift(getComputedStyle(at).backgroundColor);
  }
  const ratio = luminance(layers) / luminance([getComputedStyle(owner).color]);
  if (Math.max(ratio, 1 / ratio) < 4) faults.push(`Too faint: ${text}`);
}
return faults;
"""


def look(browser, width, scheme):
    """A window cannot be made as narrow as a phone."""
    size = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
    features = [{"name": "prefers-color-scheme", "value": scheme}]
    browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})


def assert_reads_well(browser, name):
    """On a phone and a desk, light and dark. SCREENSHOTS names a folder for a picture of each."""
    for width, scheme in LOOKS:
        look(browser, width, scheme)
        if folder := os.environ.get("SCREENSHOTS"):
            height = browser.execute_script("return document.documentElement.scrollHeight")
            whole = {"x": 0, "y": 0, "width": width, "height": height, "scale": 1}
            options = {"clip": whole, "captureBeyondViewport": True}
            picture = browser.execute_cdp_cmd("Page.captureScreenshot", options)["data"]
            Path(folder, f"{name}-{width}-{scheme}.png").write_bytes(base64.b64decode(picture))
        assert browser.execute_script(FAULTS) == [], (width, scheme)
        paper = browser.execute_script("return getComputedStyle(document.body).backgroundColor")
        assert paper == {"light": "rgb(255, 255, 255)", "dark": "rgb(20, 24, 30)"}[scheme]
