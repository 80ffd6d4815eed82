"""Times the labelling page in Chromium, from a key to the next text.

python benchmarks/labelling_page.py DATA [--rows 50000] [--keys 100]

The texts are SST-2's, as it has enough, and the 77 labels Banking77's, as more take longer to fit.
It needs selenium, chromium and chromedriver.
"""

import argparse
import csv
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import yaml
from selenium import webdriver
from selenium.webdriver.support.ui import WebDriverWait

from labelling import write_pool
from wide_sets import SETS

PAUSE = 0.3  # Seconds between keys: quicker than a reader, so that a fit is always under way.
FLAGS = ("--headless", "--no-sandbox", "--disable-background-networking")
TIMED_KEY = """
const done = arguments[0], start = performance.now();
const shown = () => requestAnimationFrame(() => done(performance.now() - start));
const watcher = new MutationObserver(() => { watcher.disconnect(); shown(); });
watcher.observe(document.getElementById("text"), {childList: true});
document.dispatchEvent(new KeyboardEvent("keydown", {key: "1"}));
"""


def milliseconds(url: str, keys: int) -> list[float]:
    options = webdriver.ChromeOptions()
    options.binary_location = str(shutil.which("chromium"))
    for flag in FLAGS:
        options.add_argument(flag)
    times = []
    with webdriver.Chrome(
        options, webdriver.ChromeService(shutil.which("chromedriver"))
    ) as browser:
        browser.get(url)
        WebDriverWait(browser, 60).until(lambda _: browser.find_element("id", "text").text)
        for _ in range(keys):
            time.sleep(PAUSE)
            times.append(browser.execute_async_script(TIMED_KEY))
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--rows", type=int, default=50_000)
    parser.add_argument("--keys", type=int, default=100)
    options = parser.parse_args()
    if not (shutil.which("chromium") and shutil.which("chromedriver")):
        parser.error(
            "chromium and chromedriver must be on the PATH. "
            "On Debian: apt-get install chromium chromium-driver"
        )
    pool = SETS["sst2"](options.data, "train")[: options.rows]
    names = sorted({label for _, label in SETS["banking77"](options.data, "train")})
    with tempfile.TemporaryDirectory() as folder:
        document = write_pool(Path(folder), pool, names).to_document()
        Path(folder, "texts.yaml").write_text(yaml.safe_dump(document), encoding="utf-8")
        label = ("label", "texts.yaml", "--out", "labelled.csv", "--port", "0")
        command = (sys.executable, "-m", "nlptrials", *label)
        with subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE, text=True) as server:
            try:
                lines = (re.search(r"http://127\S+", line) for line in server.stderr or ())
                times = milliseconds(next(filter(None, lines))[0], options.keys)
            finally:
                server.terminate()
                server.communicate()
        with Path(folder, "labelled.csv").open(encoding="utf-8-sig", newline="") as file:
            saved = sum(bool(row["label"]) for row in csv.DictReader(file))
    median, slow, slowest = np.percentile(times, [50, 95, 100])
    print(f"Median {median:.0f} ms, 95th percentile {slow:.0f}, slowest {slowest:.0f}.")
    print(f"{len(times)} keys left {saved} labels on the disk.")


if __name__ == "__main__":
    main()
