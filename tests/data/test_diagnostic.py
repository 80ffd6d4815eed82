"""An MNLI model writes GLUE's AX.tsv."""

import pytest

from support.made_up import write

PAIRS = "index\tsentence1\tsentence2\n0\tIt rained.\tIt was wet.\n1\tWe won.\tWe lost.\n"
LABELS = ("entailment", "neutral", "contradiction")


@pytest.fixture
def submit(cli, tiny, tmp_path, monkeypatch):
    tests = dict.fromkeys(("test_matched.tsv", "test_mismatched.tsv"), PAIRS)
    write(tmp_path / "data/glue/MNLI", tests)
    monkeypatch.setenv("NLPTRIALS_DATA", str(tmp_path / "data"))
    arguments = ["--task", "mnli", "--out", tmp_path / "out", "data.download_data=false"]
    return lambda: cli("predict", tiny("bert", LABELS), *arguments)


@pytest.mark.parametrize("place", ["AX/AX.tsv", "diagnostic/diagnostic.tsv"])
def test_a_submission_has_the_diagnostic_set(submit, tmp_path, place):
    write(tmp_path / "data/glue", {place: PAIRS})
    assert submit().code == 0
    assert (tmp_path / "out/AX.tsv").read_text() == (tmp_path / "out/MNLI-m.tsv").read_text()


def test_without_it_the_rest_is_written_and_a_warning_says_where_to_put_it(submit, tmp_path):
    output = submit()
    assert output.code == 0
    assert "AX.tsv is not written" in output.err
    assert f"Put AX.tsv in {tmp_path / 'data/glue/AX'}" in output.err
    assert sorted(file.name for file in (tmp_path / "out").iterdir()) == [
        "MNLI-m.tsv",
        "MNLI-mm.tsv",
    ]
