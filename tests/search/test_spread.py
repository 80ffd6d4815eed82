"""The threads and the workers of a search that names no `--workers`."""

from types import SimpleNamespace

import psutil
import pytest
import torch

import nlptrials
from nlptrials.models.devices import using_threads
from nlptrials.search import spread, start
from support.searches import RATES, WEIGHTS, at_random, choices, grid, outcomes, searching
from support.tiny import ROOT, sample_rows, write_csv
from support.training import changed

ASHA = {"name": "adaptive_asha", "max_trials": 8, "time_metric": "batches", "max_time": 64}
AS_ANY_OTHER = (1, False)


@pytest.fixture(autouse=True)
def the_sample_is_large(monkeypatch):
    """Six steps on it repay a worker, as `at_random` and `grid` take."""
    monkeypatch.setattr(spread, "LEAST_BYTES", 20_000)
    monkeypatch.setattr(spread, "BYTES_TO_REPAY_A_START", 10_000)


@pytest.fixture
def workers(monkeypatch, tmp_path):
    """How many would start on a machine of this size, and whether each has one thread."""

    def stop(jobs):
        raise KeyboardInterrupt((len(jobs), jobs[0].on_one_thread))

    def started(search, cores=4, gigabytes=64, container="max", **options):
        memory = SimpleNamespace(available=gigabytes * 2**30)
        (tmp_path / "memory.max").write_text(f"{container}\n")
        monkeypatch.setattr(spread, "CONTAINERS_MEMORY", tmp_path / "memory.max")
        monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
        monkeypatch.setattr(torch, "get_num_threads", lambda: cores)
        monkeypatch.setattr(start, "run_here", stop)
        out = tmp_path / str(len(list(tmp_path.iterdir())))
        with pytest.raises(KeyboardInterrupt) as stopped:
            nlptrials.run(search, out=out, device="cpu", **options)
        return stopped.value.args[0]

    return started


def test_a_narrow_model_gets_a_worker_for_each_core_that_has_work_and_memory(config, workers):
    twelve = at_random(config, 12)
    assert workers(twelve) == workers(grid(config, seed=choices(*range(5)))) == (4, True)
    assert workers(twelve, cores=64) == (8, True)
    assert workers(twelve, gigabytes=5) == workers(twelve, container=5 * 2**30) == (2, True)
    assert workers(twelve, gigabytes=1) == workers(twelve, time_limit="10s") == (1, True)
    assert workers(at_random(config, 4, num_training_steps=1)) == (1, True)
    twelve["searcher"]["max_concurrent_trials"] = 3
    assert workers(twelve) == (3, True)


def test_any_other_search_has_one_worker_with_every_thread(config, tiny, workers, tmp_path):
    eight, wide = at_random(config, 8), tiny("bert", hidden_size=spread.WIDEST + 64)
    long_rows = [row | {"text": row["text"] * 20} for row in sample_rows()]
    others = [
        changed(eight, {"max_train_rows": 50}),
        changed(eight, {"train": write_csv(tmp_path / "long.csv", long_rows)}),
        changed(eight, model_name_or_path=wide),
        changed(eight, model_name_or_path=choices(tiny("bert"), wide)),
        changed(eight, plugins=[str(ROOT / "examples/parts.py")]),
        eight | {"searcher": eight["searcher"] | {"max_concurrent_trials": 1}},
        searching(config, ASHA, learning_rate=RATES),
    ]
    assert list(map(workers, others)) == [AS_ANY_OTHER] * len(others)
    for options in ({"workers": 1}, {"sampler": "tpe"}, {"callbacks": [nlptrials.Callback()]}):
        assert workers(eight, **options) == AS_ANY_OTHER


@pytest.mark.slow
def test_it_grows_exactly_from_this_process_to_workers(config, tmp_path, capsys):
    def run(trials, name):
        result = nlptrials.run(at_random(config, trials), out=tmp_path / name, device="cpu")
        return outcomes(result), (tmp_path / name / WEIGHTS).read_bytes()

    with using_threads(2):
        run(1, "grown")
        assert "Starting" not in capsys.readouterr().err and torch.get_num_threads() == 2
        assert run(3, "grown") == run(3, "whole")
        assert "Starting 2 workers" in capsys.readouterr().err


@pytest.mark.parametrize(("first", "then"), [(None, 1), (1, None)])
def test_the_command_in_best_yaml_has_the_winners_own_threads(config, tmp_path, first, then):
    def run(workers, *rates):
        search = grid(config, learning_rate=choices(*rates), num_training_steps=2)
        return nlptrials.run(search, out=tmp_path, device="cpu", workers=workers)

    with using_threads(2):
        run(first, 1e-3)
        result = run(then, 1e-3, 1e30)
    command = (tmp_path / "best.yaml").read_text().splitlines()[0].partition("search: ")[2]
    assert result["compute"]["threads"] == (2 if first else 1)
    assert command == f"{'' if first else 'OMP_NUM_THREADS=1 '}nlptrials run best.yaml"
