"""Which rank's error a failed launch reports."""

import os
from types import SimpleNamespace

import pytest

from nlptrials.engines import launch
from nlptrials.errors import UserError


def fail_on_rank_1(init_method):
    if os.environ["RANK"] == "1":
        raise UserError("rank 1 failed")


def test_a_ranks_error_reaches_the_caller():
    with pytest.raises(UserError, match="rank 1 failed"):
        launch.launch(fail_on_rank_1, ranks=2, threads=1)


def test_the_earliest_error_is_the_cause_whatever_it_says():
    first, second = UserError("a download was reset by peer"), RuntimeError("connection closed")
    failed = {
        0: SimpleNamespace(failure=lambda: (2.0, second)),
        1: SimpleNamespace(failure=lambda: (1.0, first)),
    }
    assert launch._cause(failed) is first
