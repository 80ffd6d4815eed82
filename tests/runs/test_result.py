"""The typed result reads and writes result.json as earlier releases did."""

import json

import pytest

from nlptrials.runs.result import Result
from support.tiny import ROOT


@pytest.mark.parametrize("run", ["bert", "lstm"])
def test_a_released_result_is_written_back_unchanged(run):
    record = json.loads((ROOT / "tests/format_1" / run / "result.json").read_text())
    assert Result.from_json(record).to_json() == record


@pytest.mark.parametrize(
    ("fields", "status"),
    [
        ({"ended_by": "searcher"}, "stopped"),
        ({"ended_by": None}, "interrupted"),
        ({"ended_by": "searcher", "search": {"best_trial": 1}}, "interrupted"),
    ],
)
def test_stopped_means_pruned(fields, status):
    result = Result.from_json({"status": "stopped", **fields})
    assert (result.status, result.to_json()["status"]) == (status, "stopped")


def test_a_pruned_trial_that_is_interrupted_reads_back_as_interrupted():
    written = Result(ended_by="searcher").cut_short(KeyboardInterrupt()).to_json()
    assert Result.from_json(written).status == "interrupted"


def test_a_search_with_no_scored_trial_has_no_scores():
    failed = Result(search={"best_trial": None}, trials=[]).cut_short(ValueError("why"))
    expected = {"format", "name", "status", "metric", "search", "trials", "error"}
    assert set(failed.to_json()) == expected
