"""The folder of a run that is given no `--out`."""

import hashlib
import re
from pathlib import Path

from nlptrials.config.experiment import Experiment
from nlptrials.runs.upgrade import former_suffixes, holds_earlier_run


def default_folder(name: str, experiment: Experiment, with_suffix: bool) -> Path:
    """runs/NAME, with a suffix that tells one set of overrides from another."""
    name = re.sub(r"[^\w-]+", "-", name).strip("-") or "run"
    if not with_suffix:
        return Path("runs", name)
    for suffix in former_suffixes(experiment):
        folder = Path("runs", f"{name}-{suffix}")
        if holds_earlier_run(folder):
            return folder
    suffix = hashlib.sha256(repr(experiment.to_document()).encode()).hexdigest()[:6]
    return Path("runs", f"{name}-{suffix}")
