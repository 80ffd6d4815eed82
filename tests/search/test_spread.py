"""The workers of a search that does not say how many."""

from types import SimpleNamespace

import psutil
import pytest
import torch

import nlptrials
from nlptrials.search import spread, start
from support.searches import RATES, WEIGHTS, at_random, choices, grid, outcomes, searching
from support.tiny import ROOT

LONG = {"num_training_steps": 63}  # Of 32 rows.
ASHA = {"name": "adaptive_asha", "max_trials": 8, "time_metric": "batches", "max_time": 64}
AS_ASKED = (1, None)


@pytest.fixture
def workers(monkeypatch, tmp_path):
    """How many would start, and with how many threads, on a machine of this size."""

    def stop(jobs):
        raise KeyboardInterrupt((len(jobs), jobs[0].threads))

    def started(search, cores=4, gigabytes=64, **options):
        memory = SimpleNamespace(available=gigabytes * 2**30)
        monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
        monkeypatch.setattr(torch, "get_num_threads", lambda: cores)
        monkeypatch.setattr(start, "run_here", stop)
        out = tmp_path / str(len(list(tmp_path.iterdir())))
        with pytest.raises(KeyboardInterrupt) as stopped:
            nlptrials.run(search, out=out, device="cpu", **options)
        return stopped.value.args[0]

    return started


def test_a_narrow_model_gets_a_worker_for_each_core_that_has_work_and_memory(config, workers):
    twelve = at_random(config, 12, **LONG)
    assert workers(twelve) == workers(grid(config, seed=choices(*range(5)), **LONG)) == (4, 1)
    assert workers(twelve, cores=64) == (8, 1)
    assert workers(twelve, gigabytes=5) == (2, 1)
    assert workers(twelve, gigabytes=1) == workers(at_random(config, 1, **LONG)) == (1, 1)
    twelve["searcher"]["max_concurrent_trials"] = 3
    assert workers(twelve) == (3, 1)


def test_any_other_search_stays_in_this_process(config, tiny, workers):
    def eight(**settings):
        return at_random(config, 8, **LONG | settings)

    wide = tiny("bert", hidden_size=spread.WIDEST + 64)
    assert workers(eight(), workers=1) == workers(eight(), cores=1) == AS_ASKED
    assert workers(eight(num_training_steps=62)) == AS_ASKED
    assert workers(eight(model_name_or_path=wide)) == AS_ASKED
    assert workers(eight(model_name_or_path=choices(tiny("bert"), wide))) == AS_ASKED
    assert workers(eight(), sampler="tpe") == AS_ASKED
    assert workers(searching(config, ASHA, learning_rate=RATES)) == AS_ASKED
    assert workers(eight(), callbacks=[nlptrials.Callback()]) == AS_ASKED
    assert workers(eight(plugins=[str(ROOT / "examples/parts.py")])) == AS_ASKED


@pytest.mark.slow
def test_it_grows_and_repeats_exactly_on_its_workers(config, tmp_path, monkeypatch):
    def run(search, name):
        result = nlptrials.run(search, out=tmp_path / name, device="cpu")
        return result, (tmp_path / name / WEIGHTS).read_bytes()

    with monkeypatch.context() as patch:
        patch.setattr(torch, "get_num_threads", lambda: 2)
        whole, weights = run(at_random(config, 3, **LONG), "whole")
        run(at_random(config, 1, **LONG), "grown")
        grown, grown_weights = run(at_random(config, 3, **LONG), "grown")
    assert outcomes(grown) == outcomes(whole) and grown_weights == weights
    assert whole["compute"]["threads"] == 1
    best = tmp_path / "whole/best.yaml"
    assert "OMP_NUM_THREADS=1 nlptrials run best.yaml" in best.read_text()
    assert run(best, "again")[1] == weights
