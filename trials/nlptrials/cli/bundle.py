"""`nlptrials bundle`"""

from pathlib import Path
from typing import Annotated

from typer import Option

from nlptrials import console
from nlptrials.cli.options import Config, Json, Overrides
from nlptrials.cli.output import print_json


def command(
    config: Config,
    out: Annotated[Path, Option(metavar="DIR", help="A new folder for the upload context.")],
    overrides: Overrides = None,
    offline: Annotated[
        bool, Option("--offline", help="Also stage the models, benchmarks and wheels.")
    ] = False,
    json: Json = False,
) -> None:
    """Write a cluster's upload context, and print its `det` command."""
    from nlptrials.runs.configs import open_config

    experiment = open_config(config, overrides)  # Before the slow import, to fail at once.
    from nlptrials.project.bundle import bundle

    made = bundle(experiment, out, offline)
    if offline:
        console.say(
            f"Every node must see {made['mount']}. If you copy it elsewhere, "
            "change its host_path under bind_mounts in experiment.yaml."
        )
    if json:
        print_json(made)
    else:
        print(made["command"])
