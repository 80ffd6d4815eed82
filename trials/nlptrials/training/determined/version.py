"""Checks that the installed Determined, which may be a later fork, has the names that we use."""

import operator

import determined
import determined.pytorch

from nlptrials.errors import UserError

TESTED = "0.38.1"
_CONTROLLER = "pytorch._PyTorchTrialController"
_METHODS = (
    *("_run", "_train_with_boundaries", "_aggregate_training_metrics", "_validate"),
    *("_report_training_progress", "_checkpoint", "_save", "_load"),
)
NAMES = (
    *("pytorch._ShouldExit", "pytorch._TrainBoundary", "pytorch._TrainBoundaryType.TRAIN"),
    *("util.write_user_code", "core.DummyCheckpointContext", "core.DummyTrainContext"),
    *(f"{_CONTROLLER}.{method}" for method in _METHODS),
)
# Attributes of instances, by the class whose constructor sets them.
ATTRIBUTES = {
    "pytorch.PyTorchTrialContext": ("_exp_conf", "_hparams", "_per_slot_batch_size"),
    "core.TrainContext": ("_session", "_trial_id"),
    "TrialInfo": ("_config", "_steps_completed"),
    _CONTROLLER: ("val_from_previous_run",),
}


def _find(name: str) -> object:
    try:
        return operator.attrgetter(name)(determined)
    except AttributeError:
        return None


def check_private_names() -> None:
    missing = [name for name in NAMES if _find(name) is None]
    for owner, attributes in ATTRIBUTES.items():
        used = _find(f"{owner}.__init__.__code__.co_names")
        known = used if isinstance(used, tuple) else ()
        missing += [f"{owner}.{name}" for name in attributes if name not in known]
    if missing:
        raise UserError(
            f"Determined {determined.__version__} has no {', '.join(missing)}, which nlptrials "
            f"needs. Install determined=={TESTED}, or upgrade nlptrials."
        )
