"""Ranges, brackets and stop decisions, against cases worked out by hand from Determined's rules."""

import math
import statistics
from collections import Counter

import pytest

from nlptrials import UserError
from nlptrials.config.experiment import load_experiment, parse_experiment
from nlptrials.config.ranges import Range
from nlptrials.config.searcher import Searcher
from nlptrials.search.asha import Pruner
from nlptrials.search.draws import draw
from nlptrials.search.ledger import Trial, editing, read_ledger
from nlptrials.search.standings import contenders, seed_summary, winner
from nlptrials.search.wording import describe
from support.tiny import ROOT

RATE = {"type": "log", "base": 10, "minval": -5, "maxval": -3}
ASHA = {"name": "adaptive_asha", "time_metric": "batches", "max_time": 160, "max_trials": 16}


def experiment(searcher, experiment_seed=0, **settings):
    return parse_experiment(
        {
            "data": {"task": "mrpc"},
            "hyperparameters": settings,
            "searcher": searcher,
            "reproducibility": {"experiment_seed": experiment_seed},
        }
    )


def draws(search, count, sampler="random", score=lambda values: 0.0):
    trials = []
    for _ in range(count):
        trials.append(trial := draw(search, trials, sampler))
        trial.status, trial.score = "completed", score(trial.values)
    return trials


@pytest.mark.parametrize(
    ("kind", "low", "high", "count", "expected"),
    [
        ("int", 0, 2, 3, [0, 1, 2]),
        ("int", 0, 2, 100, [0, 1, 2]),
        ("int", 0, 5, 3, [0, 3, 5]),  # 2.5 rounds away from zero, where Python's round gives 2.
        ("int", -5, 0, 3, [-5, -3, 0]),
        ("int", 1, 10, 4, [1, 4, 7, 10]),
        ("int", 2, 3, 1, [3]),
        ("double", 0.1, 0.5, 3, [0.1, 0.3, 0.5]),
        ("double", 0, 1, 1, [0.5]),
        ("log", -5, -3, 3, [1e-5, 1e-4, 1e-3]),
        ("log", -5, -3, 1, [1e-4]),
    ],
)
def test_grid_points(kind, low, high, count, expected):
    base = 10 if kind == "log" else None
    searched = Range(type=kind, minval=low, maxval=high, count=count, base=base)
    points = [searched.at(position) for position in searched.grid()]
    assert points == pytest.approx(expected, rel=1e-12)
    assert {type(point) for point in points} == {type(expected[0])}


def test_a_grid_visits_each_combination_once_with_the_seed_fastest():
    search = experiment(
        {"name": "grid"},
        seed={"type": "int", "minval": 1, "maxval": 2, "count": 5},
        schedule={"type": "categorical", "vals": ["linear", "cosine"]},
    )
    assert search.searcher.trial_count(search.space) == 4
    visited = [(trial.values["schedule"], trial.values["seed"]) for trial in draws(search, 4)]
    assert visited == [("linear", 1), ("linear", 2), ("cosine", 1), ("cosine", 2)]


def test_random_draws_are_uniform_inclusive_and_in_the_exponent():
    weights = [{"a": 1}, "balanced"]
    search = experiment(
        {"name": "random", "max_trials": 300},
        learning_rate=RATE,
        dropout={"type": "double", "minval": 0, "maxval": 0.5},
        global_batch_size={"type": "int", "minval": 1, "maxval": 3},
        class_weights={"type": "categorical", "vals": weights},
    )
    values = [trial.values for trial in draws(search, 300)]
    sizes = Counter(v["global_batch_size"] for v in values)
    assert set(sizes) == {1, 2, 3} and min(sizes.values()) > 75
    exponents = [math.log10(v["learning_rate"]) for v in values]
    assert -5 <= min(exponents) < -4.9 and -3.1 < max(exponents) <= -3
    assert statistics.median(exponents) == pytest.approx(-4, abs=0.2)  # In the value: -3.3.
    assert statistics.fmean(v["dropout"] for v in values) == pytest.approx(0.25, abs=0.03)
    assert 120 < [v["class_weights"] for v in values].count(weights[0]) < 180


def test_draws_depend_on_the_experiment_seed_alone():
    def rates(seed, score):
        search = experiment(ASHA, seed, learning_rate=RATE)
        return [trial.values for trial in draws(search, 8, score=score)]

    assert rates(0, lambda _: 0.0) == rates(0, lambda v: v["learning_rate"])
    assert rates(0, lambda _: 0.0) != rates(1, lambda _: 0.0)


def test_tpe_moves_towards_good_scores_and_away_from_failures():
    def miss(values):
        exponent = math.log10(values["learning_rate"])
        return None if exponent > -3.6 else abs(exponent + 4.5)

    search = experiment({"name": "random", "max_trials": 40}, learning_rate=RATE)
    late = {name: draws(search, 40, name, miss)[20:] for name in ("random", "tpe")}
    near = {n: sum(t.score is not None and t.score < 0.25 for t in ts) for n, ts in late.items()}
    assert near["tpe"] >= 2 * near["random"] > 0


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        # R = 3. Weights 16/3 and 4/2 share 16 trials as 11.6 and 4.4; the first takes the rest.
        ({}, [(12, (10, 40, 160)), (4, (40, 160))]),
        ({"mode": "aggressive", "max_time": 345}, [(16, (21, 86, 345))]),
        # Weights 16/3, 2 and 1: 10.24, 3.84 and 1.92.
        ({"mode": "conservative"}, [(12, (10, 40, 160)), (3, (40, 160)), (1, (160,))]),
        ({"max_trials": 15}, [(10, (40, 160)), (5, (160,))]),
        ({"max_time": 15, "mode": "aggressive"}, [(16, (3, 15))]),
        ({"max_rungs": 2, "mode": "aggressive"}, [(16, (40, 160))]),
        # R = 4, so 2 to 4 rungs. Weights 27/4, 3 and 3/2: 16.2, 7.2 and 3.6.
        (
            {"divisor": 3, "max_trials": 27, "max_time": 100},
            [(17, (3, 11, 33, 100)), (7, (11, 33, 100)), (3, (33, 100))],
        ),
        ({"bracket_rungs": [1, 4], "max_time": 20}, [(15, (1, 1, 5, 20)), (1, (20,))]),
    ],
)
def test_brackets(settings, expected):
    searcher = Searcher(**ASHA | settings)
    assert [(bracket.trials, bracket.rungs) for bracket in searcher.brackets()] == expected
    assert searcher.rungs() == sorted({rung for _, rungs in expected for rung in rungs})


def test_trials_fill_the_brackets_in_order():
    trials = draws(experiment(ASHA, learning_rate=RATE), 16)
    assert [trial.bracket for trial in trials] == [0] * 12 + [1] * 4


@pytest.fixture
def enter(tmp_path):
    """Starts a trial of a search with rungs 10, 40 and 160, and gives `report(step, score)`."""

    def start(bracket=0, sign=-1, status="running"):
        with editing(tmp_path) as ledger:
            ledger.append(Trial(len(ledger) + 1, {}, {}, bracket, status))
        pruner = Pruner(tmp_path, len(ledger), Searcher(**ASHA), "m", sign)
        return lambda step, score: pruner(step, {"m": score, "batches": step})

    return start


def test_a_trial_goes_on_only_among_the_best_quarter_so_far(enter):
    # Up to the seventh, only the best goes on, and a tie with it. From the eighth, the best two.
    scores = [0.5, 0.4, 0.6, 0.6, 0.55, 0.7, 0.65, 0.68, 0.66, 0.68]
    expected = [True, False, True, True, False, True, False, True, False, True]
    assert [enter()(10, score) for score in scores] == expected


def test_a_loss_is_ranked_the_other_way(enter):
    assert [enter(sign=1)(10, loss) for loss in (0.5, 0.6, 0.4)] == [True, False, True]


def test_only_rungs_are_judged_and_only_within_a_bracket(enter):
    leader, follower, other = enter(), enter(), enter(bracket=1)
    assert leader(10, 0.8) and leader(40, 0.9) and leader(160, 0.9)
    assert follower(9, 0.0) and follower(10, 0.8) and follower(39, 0.0)
    assert not follower(40, 0.85)
    assert other(10, 0.0) and other(40, 0.1)


def test_a_late_validation_answers_for_every_rung_that_it_passed(enter):
    leader = enter()
    assert leader(10, 0.5) and leader(40, 0.9)
    assert not enter()(50, 0.7)  # The best at rung 10, and second at rung 40.
    assert not enter()(10, 0.6)


def test_failed_trials_count_as_seen(enter):
    assert enter()(10, 0.9)
    for _ in range(5):
        enter(status="failed")
    assert not enter()(10, 0.7)  # Second of seven.
    assert enter()(10, 0.8)  # Second of eight.


def test_a_resumed_trial_hears_the_same_verdicts(enter, tmp_path):
    resumed, rival = enter(), enter()
    assert resumed(10, 0.5) and rival(10, 0.9) and rival(40, 0.9) and not resumed(40, 0.6)
    assert resumed(10, 0.5) and not resumed(40, 0.6)
    assert read_ledger(tmp_path)[0].rung_scores == [-0.5, -0.6]


def test_a_setting_wins_by_its_mean_over_seeds_and_not_by_its_luckiest():
    search = experiment(
        {"name": "grid"},
        seed={"type": "categorical", "vals": [0, 1]},
        learning_rate={"type": "categorical", "vals": [1, 2, 3]},
    )
    trials = draws(search, 6)
    for trial, accuracy in zip(trials, (0.9, 0.5, 0.7, 0.8, 0.95, 0.1), strict=True):
        trial.score, trial.outcome = -accuracy, {"metrics": {"accuracy": accuracy}}
    assert winner(search, trials).number == 4
    summary = seed_summary(trials[3], trials)
    assert summary["trials"] == [3, 4]
    assert summary["mean"]["accuracy"] == pytest.approx(0.75)
    assert summary["std"]["accuracy"] == pytest.approx(0.1 / math.sqrt(2))
    # A setting keeps one model while its seeds are still out.
    assert contenders(search, trials[:3]) == {1, 3}
    assert contenders(search, trials[:5]) == {4, 5}
    assert contenders(search, trials) == {4}


@pytest.mark.parametrize(
    ("searcher", "settings", "message"),
    [
        (ASHA | {"max_time": 3, "time_metric": "epochs"}, {}, "never stop.*time_metric: batches"),
        (ASHA | {"max_trials": 3}, {}, "never stop.*Raise max_trials"),
        (ASHA | {"max_rungs": 1}, {}, "never stop.*max_rungs"),
        (ASHA | {"bracket_rungs": [1]}, {}, "never stop"),
        (ASHA | {"divisor": 1}, {}, "searcher.divisor"),
        (ASHA | {"time_metric": None}, {}, "time_metric: batches"),
        (ASHA, {"patience": 2}, "patience would end the search short"),
        (ASHA, {"patience": {"type": "int", "minval": 1, "maxval": 3}}, "patience would end"),
        ({"name": "random"}, {}, "max_trials is missing"),
        ({"name": "grid"}, {}, "learning_rate has no count"),
        ({"name": "single"}, {}, "learning_rate is a range, but"),
        (ASHA, {"learning_rate": 1e-4}, "no hyperparameter is a range"),
        (ASHA, {"learning_rate": RATE | {"minval": 1e-5, "maxval": 1e-3}}, "-5, maxval: -3"),
        (ASHA, {"learning_rate": RATE | {"maxval": 1000}}, "exponents"),
        (ASHA, {"learning_rate": RATE | {"maxval": -5}}, "less than maxval"),
        (ASHA, {"learning_rate": RATE | {"base": None}}, "needs base"),
        (ASHA, {"learning_rate": RATE | {"type": "double"}}, "has no base"),
        (ASHA, {"seed": {"type": "categorical", "vals": []}}, "needs vals"),
        (ASHA, {"seed": {"type": "int", "minval": 0.5, "maxval": 2}}, "whole bounds"),
        (ASHA, {"seed": {"type": "double", "minval": 0, "maxval": 8}}, "hyperparameters.seed"),
        (ASHA, {"dropout": {"type": "double", "minval": 0, "maxval": 1}}, "dropout is 1"),
    ],
)
def test_a_search_that_cannot_work_is_refused(searcher, settings, message):
    with pytest.raises(UserError, match=message):
        experiment(searcher, **{"learning_rate": RATE} | settings)


@pytest.mark.parametrize(("name", "trials"), [("search", 16), ("grid", 6), ("seeds", 5)])
def test_shipped_searches(name, trials):
    search = load_experiment(ROOT / "experiments" / f"mrpc_{name}.yaml")
    assert search.searcher.trial_count(search.space) == trials
    assert search.document["checkpoint_storage"]["save_trial_best"] == 1


def test_a_setting_that_mostly_fails_does_not_win_on_its_lucky_seed():
    seeds = {"type": "categorical", "vals": [0, 1, 2]}
    search = experiment({"name": "grid"}, learning_rate=RATE | {"count": 2}, seed=seeds)
    trials = draws(search, 6, score=lambda values: -0.85)
    lucky, *others = (trial for trial in trials if trial.values["learning_rate"] > 1e-4)
    lucky.score = -0.86
    for trial in others:
        trial.status, trial.score = "failed", None
    assert winner(search, trials).values["learning_rate"] < 1e-4


@pytest.mark.parametrize(
    ("searcher", "settings"), [({"source_trial_id": 3}, {}), (ASHA, {"patience": 2})]
)
def test_a_trial_on_a_cluster_refuses_what_it_can_tell_is_wrong(searcher, settings):
    document = {"data": {"task": "mrpc"}, "hyperparameters": settings, "searcher": searcher}
    with pytest.raises(UserError, match=r"source_trial_id|patience"):
        parse_experiment(document, one_trial=True)


@pytest.mark.parametrize("name", ["模型/上", "modèle"])
def test_a_trials_values_are_shown_in_their_own_characters(name):
    assert describe({"teacher": name}) == f'teacher="{name}"'
