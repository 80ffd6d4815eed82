"""Runs each benchmark command of the manual, on the real models and a sample of the real data.

`make test-benchmarks` runs them. What they print is checked, and never how long they took.
"""

import argparse
import csv
import gzip
import json
import os
import random
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from support.browser import chromium_or_skip
from support.manual import PAGES
from support.tiny import ROOT

LINES = re.findall(r"`python (benchmarks/.*?)`", PAGES["results"].read_text())
SST2_MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
TINY_BERT = "google/bert_uncased_L-2_H-128_A-2"
DEV_ROWS = 64  # Of SST-2.
LABELS = 8  # Of each set of intents.
WITH_CONSTANTS = """
import importlib, json, pathlib, sys
constants, sys.argv = json.loads(sys.argv[1]), sys.argv[2:]
sys.path.insert(0, str(pathlib.Path(sys.argv[0]).parent))
script = importlib.import_module(pathlib.Path(sys.argv[0]).stem)
for name, value in constants.items():
    getattr(script, name)
    setattr(script, name, value)
script.main()
"""


def sampled(rows, count):
    return random.Random(0).sample(rows, min(count, len(rows)))


def sample_table(source, target, count):
    opener = gzip.open if source.suffix == ".gz" else open
    with opener(source, "rt", encoding="utf-8", newline="") as file:
        header, *rows = csv.reader(file)
    labels = sorted({label for _, label in rows})[:LABELS]
    with opener(target, "wt", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([header, *sampled([r for r in rows if r[1] in labels], count)])


def sample_lines(source, target, count):
    first, *lines = source.read_text(encoding="utf-8").removesuffix("\n").split("\n")
    target.write_text("\n".join([first, *sampled(lines, count)]) + "\n", encoding="utf-8")


def sample_clinc(source, target, count):
    splits = json.loads(source.read_bytes())
    labels = ["oos", *sorted({label for _, label in splits["train"]})[:LABELS]]
    kept = {name: [row for row in rows if row[1] in labels] for name, rows in splits.items()}
    target.write_text(json.dumps({name: sampled(rows, count) for name, rows in kept.items()}))


def link(source, target, _):
    target.symlink_to(source)


SAMPLES = {
    "banking77/train.csv": (sample_table, 1000),
    "banking77/test.csv": (sample_table, 100),
    "suite/hwu64/*.csv.gz": (sample_table, 200),
    "suite/trec/*.csv.gz": (sample_table, 200),
    "suite/bbc/*.csv.gz": (sample_table, 60),
    "clinc150/data_full.json": (sample_clinc, 200),
    "glue/SST-2/train.tsv": (sample_lines, 400),
    "glue/SST-2/dev.tsv": (sample_lines, DEV_ROWS),
    "glue/MRPC/train.tsv": (sample_lines, 128),
    "glue/MRPC/dev.tsv": (sample_lines, 50),
    "goemotions/*.tsv": (sample_lines, 1500),
    "goemotions/labels.txt": (link, None),
    "wnut17/*.*": (link, None),
}


@pytest.fixture(scope="module")
def whole_data():
    if "TEST_BENCHMARKS" not in os.environ:
        pytest.skip("`make test-benchmarks` runs it")
    if "NLPTRIALS_DATA" not in os.environ:
        pytest.fail("Set NLPTRIALS_DATA to the folder of data sets.", pytrace=False)
    return Path(os.environ["NLPTRIALS_DATA"]).resolve()


@pytest.fixture(scope="module")
def data(whole_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    for pattern, (write, count) in SAMPLES.items():
        for source in whole_data.glob(pattern):
            target = folder / source.relative_to(whole_data)
            target.parent.mkdir(parents=True, exist_ok=True)
            write(source, target, count)
    return folder


@pytest.fixture
def printed(data, tmp_path):
    """Runs the manual's line that starts so. `more` and the `constants` make the job small."""

    def run(start, more="", names=None, **constants):
        (line,) = [line for line in LINES if line.startswith(f"benchmarks/{start}")]
        names = {"DATA": str(data)} | (names or {})
        script, *words = (names.get(word, word) for word in shlex.split(f"{line} {more}"))
        patch = ["-c", WITH_CONSTANTS, json.dumps(constants)] if constants else []
        done = subprocess.run(
            [sys.executable, *patch, ROOT / script, *words],
            capture_output=True,
            text=True,
            cwd=tmp_path,
            env=os.environ | {"NLPTRIALS_DATA": str(data)},
        )
        print(done.stdout)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


def rows_of(printed, column):
    """The printed table that has this column, as a dict of cells for each first cell."""
    lines = printed.split("\n")
    start = next(at for at, line in enumerate(lines) if column in re.split(r" {2,}", line))
    header, *lines = lines[start : lines.index("", start)]
    names = list(re.finditer(r"\S+( \S+)*", header))
    ends = [name.start() for name in names[1:]] + [None]
    return {
        line.split("  ")[0]: {
            name[0]: line[name.start() : end].strip() for name, end in zip(names, ends, strict=True)
        }
        for line in lines
    }


def numbers(pattern, printed):
    found = re.search(pattern.replace("#", r"([\d.,]*\d(?:e-\d+)?)"), printed)
    return [float(each.replace(",", "")) for each in found.groups()]


def first_number(cell):
    return numbers("#", cell)[0]


def test_every_line_has_a_test():
    starts = re.findall(r'printed\(\s*"(.*?)"', Path(__file__).read_text())
    assert len(LINES) > 20
    assert [line for line in LINES if not line.split("/", 1)[1].startswith(tuple(starts))] == []


@pytest.mark.parametrize("line", LINES)
def test_a_benchmark_takes_the_arguments_that_its_figure_names(line, monkeypatch):
    """This much is quick enough for `make test`."""
    script, *arguments = shlex.split(line)
    if "argparse" not in (ROOT / script).read_text():
        assert not arguments
        return
    parse = argparse.ArgumentParser.parse_args

    def parse_and_stop(parser):
        parse(parser, arguments)
        raise SystemExit("accepted")

    for method in ("parse_args", "parse_intermixed_args"):
        monkeypatch.setattr(argparse.ArgumentParser, method, parse_and_stop)
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    with pytest.raises(SystemExit, match="accepted"):
        runpy.run_path(str(ROOT / script), run_name="__main__")


def test_wide_scores_every_contender_and_resumes(printed, tmp_path):
    first = printed("wide.py", names={"CASE": "banking77@4x"})
    row = rows_of(first, "ours")["banking77@4x"]
    assert min(float(row[who]) for who in ("ours", "probe", "release")) > 0.7
    assert 1 / LABELS < float(row["tfidf"]) < float(row["ours"])
    (scores,) = tmp_path.glob("runs/wide/*/*/0/scores.json")
    written = scores.stat().st_mtime_ns
    assert printed("wide.py", names={"CASE": "banking77@4x"}) == first
    assert scores.stat().st_mtime_ns == written


def test_wide_scores_by_evaluate_where_init_gets_no_test_file(printed):
    found = printed("wide.py", "--dev --no-test-file --who ours", {"CASE": "banking77@4x"})
    row = rows_of(found, "ours")["banking77@4x"]
    assert float(row["ours"]) > 0.7 and 0 < float(row["noise"]) < 0.1


def test_wide_refuses_an_unknown_contender(tmp_path):
    command = [sys.executable, ROOT / "benchmarks/wide.py", tmp_path, "--who", "ours,relaese"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 2 and "--who takes some of" in done.stderr


@pytest.mark.parametrize(
    ("script", "cases"), [("wide.py", "trec tweets@9"), ("labelling.py", "curve tweets")]
)
def test_no_setting_is_chosen_on_a_sealed_set(tmp_path, script, cases):
    command = [sys.executable, ROOT / "benchmarks" / script, tmp_path, *cases.split(), "--dev"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 1 and done.stderr.endswith("tweets. Leave out --dev.\n")


def test_probe_times_two_sides_that_both_learn(printed):
    found = printed("probe.py", "--repeats 1", TEST_ROWS=100)
    row = rows_of(found, "run, s")["1"]
    assert min(float(row["our accuracy"]), float(row["its accuracy"])) > 0.8
    ratio = float(row["run, s"]) / float(row["script, s"])
    assert numbers("run / script: #", found) == [pytest.approx(ratio, abs=0.01)]


def test_labelling_gains_from_labels(printed):
    small = {"POOL_ROWS": 200, "LONG_POOL_ROWS": 60, "STOPS": [0, 50], "RANDOM_LABELS": 50}
    rows = rows_of(printed("labelling.py", "--draws 1", **small), "0 labels")
    assert list(rows) == ["banking77", "hwu64", "bbc", "trec", "emotions"]
    before, after = ([float(row[f"{n} labels"]) for row in rows.values()] for n in (0, 50))
    assert min(before) > 0.3 and sum(after) > sum(before)


def test_the_labelling_page_names_a_missing_browser(printed, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(AssertionError, match="apt-get install chromium chromium-driver"):
        printed("labelling_page.py", "--rows 100 --keys 5")


def test_the_labelling_page_answers_each_key(printed):
    chromium_or_skip()
    found = printed("labelling_page.py", "--rows 100 --keys 5")
    assert numbers("Median # ms", found)[0] > 0
    assert numbers("# keys left # labels", found) == [5, 5]


def test_audit_finds_most_flips(printed):
    found = printed("audit.py", "--draws 1")
    share, top = numbers("draw 0: #% of the top # are flips", found)
    assert share > 70 and top == LABELS * 35 // 20 and numbers("mean: #", found) == [share]


def test_removing_the_top_words_matters_most(printed):
    top, other = numbers("falls by #, and at random by #", printed("explain.py DATA removal"))
    assert top > 3 * other > 0


def test_the_planted_word_is_first(printed, whole_data):
    found = printed("explain.py DATA planted", names={"DATA": str(whole_data)})
    assert min(numbers("100 sentences: # get its class, and it is first in #", found)) >= 95


def test_slices_are_named_only_when_planted(printed):
    hits, alarms = numbers(r"0\.9: #%, #%", printed("slices.py", "--runs 10"))
    assert hits >= 90 and alarms <= 10


def test_simulated_intervals_hold_the_truth(printed):
    found = printed("trust_simulation.py", "--samples 40")
    cases = [line.split("\t") for line in found.splitlines() if "\t" in line][1:]
    assert len(cases) == 9 and all(float(cells[-1]) >= 0.85 for cells in cases)
    assert max(map(float, re.findall(r"ours +(\S+)", found))) <= 0.15


def test_trust_is_measured_with_and_without_fine_tuning(printed):
    found = printed("trust.py", "--draws 0")
    draws = [json.loads(each) for each in re.findall(r"^\w+ 0 (\{.*)", found, re.M)]
    assert len(draws) == 2 and all(d["accuracy"] > 0.8 > 4 * d["calibration_error"] for d in draws)
    assert any(key.startswith("out of scope") for key in draws[1])


def test_a_retrained_model_is_scored_on_its_new_rows(printed):
    row = rows_of(printed("retraining.py", "--draws 0", FRESH_ROWS=300), "fresh")["0"]
    assert row["scored"] == "400"
    assert float(row["reported"]) == pytest.approx(float(row["fresh"]), abs=0.05)


def test_entities_are_those_of_pipeline(printed):
    found = printed("entities.py", "--sentences 30")
    equal, count, gap = numbers("first: # of 30 sentences are equal, with # .* within #", found)
    assert equal == 30 and count > 5 and gap < 1e-4


def test_speed_times_both_sides(printed):
    found = printed("speed.py", "--repeats 1 --scale 0.2", names={"CASE": "sst2"})
    row = rows_of(found, "ours rows/s")["sst2"]
    ratio = float(row["ours rows/s"]) / float(row["theirs rows/s"])
    assert row["rows"] == "77"
    assert first_number(row["ratio (range)"]) == pytest.approx(ratio, rel=0.05)


def test_counts_finds_fewer_operations_and_the_same_gradients(printed):
    found = printed("counts.py", f"--model {TINY_BERT}")
    steps, shapes = numbers("# steps have # shapes", found)
    ours, theirs = numbers("in a step: #, and transformers' #", found)
    assert shapes < steps and 0 < ours < theirs
    assert max(numbers("transformers: # in logits, # in gradients", found)) < 1e-4


def test_both_searches_take_the_same_steps(printed):
    rows = rows_of(printed("search.py", "--repeats 1"), "steps")
    assert rows["ours"]["steps"] == rows["Trainer"]["steps"] == str(4 * (128 // 16 + 128 // 32))
    assert min(float(rows[who]["best"]) for who in ("ours", "Trainer")) > 0.5


def test_every_runtime_is_as_right_as_pipeline(printed):
    rows = rows_of(printed("inference.py", "--repeats 1", SINGLE_ROWS=4), "correct")
    correct = {name: first_number(row["correct"]) for name, row in rows.items()}
    assert len(correct) == 11 and correct["pipeline"] > 0.8 * DEV_ROWS
    for name, count in correct.items():
        assert count == pytest.approx(correct["pipeline"], abs=2 if "int8" in name else 0), name


def test_start_up_times_both_sides(printed):
    rows = rows_of(printed("start_up.py", ROWS=1), "median ms")
    ours, theirs = rows["nlptrials.load"], rows["pipeline"]
    ratio = float(ours["median ms"]) / float(theirs["median ms"])
    assert first_number(ours["ratio (range)"]) == pytest.approx(ratio, abs=0.01, rel=0.02)


def test_every_server_is_as_right_as_pipeline(printed, cli, tmp_path):
    assert cli("export", SST2_MODEL, "--format", "onnx", "--out", tmp_path / "EXPORT").code == 0
    found = printed("serving.py", "--repeats 1 --singles 4", names={"MODEL": SST2_MODEL})
    rows = rows_of(found, "correct")
    (correct,) = {row["correct"] for row in rows.values()}
    right, asked = numbers("#/#", correct)
    assert len(rows) == 4 and asked == DEV_ROWS and right > 0.8 * asked


def test_the_server_stands_the_costliest_requests(printed):
    small = {"UNITS": {"words": "my card was charged twice "}, "MOST_HEALTH_SECONDS": 600}
    found = printed("serving_limits.py", "--generated 5", **small)
    assert found.endswith("No faults.\n")
    assert len(re.findall(r"^\w+ +long texts +200: ", found, re.M)) == 3


def test_the_soak_gets_every_answer(printed):
    found = printed("serving_soak.py", "--requests 2000")
    assert found.startswith("2,000 requests") and "1,800  good: as expected" in found


def test_preparation_reads_every_copy(printed):
    found = re.findall(r"(\d+)x, (\w+): ([\d,]+) training rows", printed("preparation.py"))
    assert [state for _, state, _ in found] == ["cold", "cached"] * 2
    for copies, _, rows in found:
        assert first_number(rows) == pytest.approx(0.99 * 400 * int(copies), rel=0.02)


def test_growth_measures_each_size(printed):
    sizes = {"columns": [10, 20], "classes": [5, 10], "trials": [2, 3]}
    found = re.findall(r"^(\d+) (\w+): .* MB on disk", printed("growth.py", SIZES=sizes), re.M)
    assert found == [(str(size), case) for case, own in sizes.items() for size in own]
