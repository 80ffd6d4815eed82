"""The manual's commands and Python run as they are written, on tiny models and a few rows."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import types
from pathlib import Path

import pytest

from support.manual import PAGES, Reader, blocks, commands
from support.tiny import ROOT, as_sentence_encoder, sample_rows, write_csv

MOST_WORDS = 20_000
HUB = {
    "distilbert/distilbert-base-uncased": ("distilbert",),
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english": (
        "distilbert",
        ("NEGATIVE", "POSITIVE"),
    ),
    "google-bert/bert-base-uncased": ("bert",),
    "google/bert_uncased_L-2_H-128_A-2": ("bert",),
    "FacebookAI/roberta-base": ("roberta",),
    "intfloat/e5-small-v2": ("bert",),
    "sentence-transformers/all-MiniLM-L12-v2": ("bert",),
    "sentence-transformers/all-MiniLM-L6-v2": ("bert",),
}
NOT_RUN = ("make test", "docker build")  # The first runs this file, and test_images.py the second.
# Set by support/with_clusters.sh, for the variable by which each engine finds its cluster.
CLUSTERS = {
    "slurm": ("NLPTRIALS_TEST_SLURM", "SLURM_CONF"),
    "ray": ("NLPTRIALS_TEST_RAY", "RAY_ADDRESS"),
}
INIT = "nlptrials init reviews.csv --out reviews.yaml"
TRAINED = [INIT, "nlptrials run reviews.yaml data.folds=false --out runs/reviews"]
AGAIN = [
    "nlptrials init may.csv --out may.yaml",
    "nlptrials run may.yaml data.folds=false --out runs/may",
]
# What a page takes for granted, from the README.
BEFORE = {
    **dict.fromkeys(("audit", "clusters", "distillation", "extending", "python"), (INIT,)),
    **dict.fromkeys(("export", "training"), TRAINED),
    **dict.fromkeys(("explaining", "search"), (*TRAINED, *AGAIN)),
    "serving": [*TRAINED, "nlptrials export runs/reviews --format onnx --out exports/reviews"],
}


@pytest.fixture
def checkout(tiny, benchmarks, tmp_path, monkeypatch):
    """A folder is preferred to the hub model of the same name."""
    monkeypatch.chdir(tmp_path)
    for folder in ("experiments", "examples"):
        shutil.copytree(ROOT / folder, folder)
    for name, kind in HUB.items():
        shutil.copytree(tiny(*kind), name)
    Path("data/sample").mkdir(parents=True)
    rows = [row | {"channel": ("web", "app")[n % 2]} for n, row in enumerate(sample_rows())]
    for file in ("data/sample/tickets.csv", "reviews.csv"):
        write_csv(file, rows[:60])
    write_csv("may.csv", rows[30:120])
    write_csv("june.csv", rows[120:180])
    write_csv("messages.csv", [{"text": row["text"]} for row in rows[:70]])
    shutil.copy(ROOT / "data/sample/names.txt", "names.txt")
    shutil.copy(ROOT / "data/sample/new_tickets.txt", "data/sample")
    shutil.rmtree("intfloat/e5-small-v2")
    as_sentence_encoder(tiny("bert"), "intfloat/e5-small-v2")


def here(page):
    """The page's commands that need no Slurm or Ray."""
    return [
        line for line in commands(page) if "--engine" not in line and not line.startswith(NOT_RUN)
    ]


@pytest.mark.parametrize("page", [page for page in PAGES if here(page)])
def test_the_commands_give_what_the_page_says(cli, checkout, page):
    with Reader(cli) as reader:
        for line in [*BEFORE.get(page, []), *here(page)]:
            reader.follow(line)


@pytest.mark.parametrize("line", [c for page in PAGES for c in commands(page) if "--engine" in c])
def test_the_commands_run_on_an_engine(cli, checkout, monkeypatch, line):
    ours, theirs = CLUSTERS[re.search(r"--engine (\w+)", line)[1]]
    if ours not in os.environ:
        pytest.skip("no cluster: see tests/support/with_clusters.sh")
    monkeypatch.setenv(theirs, os.environ[ours])
    with Reader(cli) as reader:
        reader.follow("nlptrials init reviews.csv --search --out search.yaml")
        reader.follow(line)


def test_no_command_hides_in_another_kind_of_block():
    kinds = {
        kind for page in PAGES.values() for kind in re.findall(r"^```(\w+)", page.read_text(), re.M)
    }
    assert kinds == {"sh", "python", "yaml"}


def installed(source, folder):
    """An environment with nlptrials from that source, and with our other packages."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    pip = [sys.executable, "-m", "pip", "--python", folder / "bin/python", "install", "--quiet"]
    subprocess.run([*pip, "--no-deps", "--no-compile", source], check=True)
    (packages,) = folder.glob("lib/*/site-packages")
    (packages / "others.pth").write_text(sysconfig.get_path("purelib"))
    return {file.relative_to(packages) for file in (packages / "nlptrials").rglob("*.*")}


@pytest.mark.slow
def test_the_readmes_paths_work_from_a_wheel_and_a_git_url_installs_the_same(checkout, tmp_path):
    source, unwanted = tmp_path / "source", shutil.ignore_patterns("__pycache__", "*.egg-info")
    shutil.copytree(ROOT / "trials", source / "trials", ignore=unwanted)
    for name in ("setup.cfg", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for words in (["init", "--quiet"], ["add", "."], ["commit", "--quiet", "--message=All"]):
        subprocess.run([*git, *words], check=True)
    files = {file.relative_to(source / "trials") for file in source.glob("trials/nlptrials/**/*.*")}
    build = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "-w", "wheels", source]
    subprocess.run(build, check=True)
    assert installed(f"git+{source.as_uri()}", tmp_path / "from-git") == files
    assert installed(next(Path("wheels").iterdir()), tmp_path / "from-wheel") == files
    program = str(tmp_path / "from-wheel/bin/nlptrials")

    def cli(*words):
        done = subprocess.run([program, *words], capture_output=True, text=True)
        return types.SimpleNamespace(code=done.returncode, out=done.stdout, err=done.stderr)

    with Reader(cli, [program]) as reader:
        for line in here("README"):
            if not line.startswith("make"):
                reader.follow(line)


def test_the_python_of_the_manual_gives_what_it_says(checkout):
    names = {}
    exec("\n".join(blocks("python", "python")), names)
    found = types.SimpleNamespace(**names)
    assert found.result["hyperparameters"]["epochs"] == 2 and len(found.answers[0]["words"]) == 5
    expected = [each["label"] for each in found.model.predict(list(found.tickets["text"]))]
    assert list(found.tickets["predicted"]) == expected
    assert found.chances.shape == (1, 4) and found.chances.sum() == pytest.approx(1)
    assert found.by_kappa["metric"] == "cohen_kappa_score"
    best = max(entry["metrics"]["accuracy"] for entry in found.enough["history"])
    assert found.enough["ended_by"] == ("callback" if best >= 0.9 else "length")
    assert found.trial.optimizer.state


def test_the_test_kits_example_passes(checkout):
    names = {}
    exec("\n".join(blocks("extending", "python")), names)
    names["test_the_cnn_is_sound"]()
    assert {page for page in PAGES if blocks(page, "python")} == {"python", "extending"}


def test_the_manual_is_short():
    pages = [path for name, path in PAGES.items() if name != "CHANGELOG"] + [
        ROOT / "data/README.md"
    ]
    assert sum(len(path.read_text().split()) for path in pages) <= MOST_WORDS


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", PAGES[page].read_text()):
        target = PAGES[page].parent / path if path else PAGES[page]
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
