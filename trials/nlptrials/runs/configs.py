"""Opens the config that a command names, which may be one that a run saved."""

import functools
import os
from collections.abc import Callable, Mapping
from typing import Any

from nlptrials.config.document import Document, Overrides
from nlptrials.config.experiment import Experiment, load_experiment
from nlptrials.files import expanded
from nlptrials.runs import layout
from nlptrials.runs.folder import RunFolder
from nlptrials.runs.upgrade import holds_earlier_run, upgrade_experiment


def open_config(
    config: str | os.PathLike[str] | Mapping[str, Any],
    overrides: Overrides | None = None,
    prepare_data: Callable[[Document], Document] = dict,
) -> Experiment:
    """`load_experiment`, but a run's own config repeats that run, whichever release wrote it."""
    if not isinstance(config, Mapping):
        path = expanded(config)
        is_saved = path.name in (layout.EXPERIMENT, layout.BEST_EXPERIMENT)
        if is_saved and holds_earlier_run(path.parent):
            schema = RunFolder(path.parent).recorded_schema()
            upgrade = functools.partial(upgrade_experiment, schema=schema)
            return load_experiment(config, overrides, prepare_data, upgrade)
    return load_experiment(config, overrides, prepare_data)
