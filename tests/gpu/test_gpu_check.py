"""How `make gpu-check` judges a part. The parts themselves are in parts.py."""

import importlib

import pytest

from support.tiny import ROOT


@pytest.fixture
def gpu_check(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return importlib.import_module("gpu_check")


@pytest.mark.parametrize(
    ("code", "verdict", "note"),
    [
        ("print('note: 3 rows/s.')", "ok", "3 rows/s."),
        ("print('SKIPPED [1] a.py:1: One GPU.\\n1 skipped')", "skipped", "One GPU."),
        ("raise SystemExit('No kernel.')", "FAILED", "No kernel."),
        (
            "from nlptrials.training.few_shapes import FewShapes as F\n"
            "F._say(type('', (), {'fallbacks': []}), 'A graph', ValueError('Lost.'), 'goes on')",
            "FAILED",
            "warning: A graph failed, so training goes on: Lost.",
        ),
    ],
)
def test_a_fallback_fails_a_part_as_an_error_does(gpu_check, code, verdict, note):
    outcome = gpu_check.run(gpu_check.Part("part", 300, ("-c", code)), 300, {})
    assert (outcome.verdict, outcome.notes) == (verdict, [note])


def test_a_part_is_ended_at_its_limit(gpu_check):
    part = gpu_check.Part("part", 1, ("-c", "import signal; signal.pause()"))
    assert gpu_check.run(part, 0.2, {}).notes == ["It ran out of time."]
