"""Small searches, and what two of them must share to be the same."""

LOSS = {"metric": "loss", "smaller_is_better": True}
WEIGHTS = "model/model.safetensors"
RATES = {"type": "log", "base": 10, "minval": -4, "maxval": -2}


def choices(*values):
    return {"type": "categorical", "vals": list(values)}


def searching(config, searcher, **settings):
    merged = config["hyperparameters"] | {"epochs": None} | settings
    return config | {"hyperparameters": merged, "searcher": LOSS | searcher}


def grid(config, **settings):
    return searching(config, {"name": "grid"}, **{"num_training_steps": 6} | settings)


def at_random(config, trials, **settings):
    settings = {"num_training_steps": 6, "learning_rate": RATES} | settings
    return searching(config, {"name": "random", "max_trials": trials}, **settings)


def outcomes(result):
    return [(t["status"], t["hyperparameters"], t["steps"], t["metrics"]) for t in result["trials"]]
