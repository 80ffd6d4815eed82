"""Writes an upload context for one experiment, so that a cluster needs no checkout.

The hook, requirements.txt and detignore.txt in this folder link to the files of trials/, and a
wheel holds copies of them.
"""

import shlex
from pathlib import Path
from typing import Any

from nlptrials.config.cluster import LOG_POLICY
from nlptrials.config.document import Document, dump_document
from nlptrials.config.experiment import ENTRYPOINT, IMAGE, Experiment
from nlptrials.config.paths import resolve
from nlptrials.data.corpus import load_corpus, read_dataset
from nlptrials.errors import UserError
from nlptrials.io.cache import Cache
from nlptrials.io.outputs import Output
from nlptrials.io.tables.folders import visible_files
from nlptrials.models.spec import family_of
from nlptrials.project.bundle.inputs import Inputs
from nlptrials.project.bundle.stage import OFFLINE, Stage
from nlptrials.project.bundle.wheels import download_wheels
from nlptrials.recipe.facts import DataFacts
from nlptrials.recipe.metric import choose_metric
from nlptrials.recipe.plan import prepare
from nlptrials.recipe.resolve import FOLDS_NEED_RUN, MODEL_DECIDING_KEYS
from nlptrials.recipe.start import Start
from nlptrials.tasks import task_for

HERE = Path(__file__).parent
PACKAGE = HERE.parents[1]
# Determined's own list would drop any data file or class that is called terraform.
ALSO_IGNORED = f"/{OFFLINE}/\n!/data/**\n"


def bundle(experiment: Experiment, out: Path, offline: bool = False) -> dict[str, Any]:
    """Write the context to `out`, whole or not at all, and say how to submit it."""
    output = Output.new_folder(out, "a bundle")
    target = output.target
    if experiment.data.fold_count:
        raise UserError(FOLDS_NEED_RUN)
    stage = Stage(target, offline)
    sources = (file for file in visible_files(PACKAGE) if "__pycache__" not in file.parts)
    stage.upload("nlptrials", {file.as_posix(): PACKAGE / file for file in sources})
    inputs = Inputs(experiment, stage, Cache.open(experiment.data.cache))
    data, data_left = inputs.data(), list(inputs.left_to_cluster)
    model = _default_model(experiment, inputs, data_left)
    document = {
        **experiment.document,
        "entrypoint": experiment.document.get("entrypoint") or ENTRYPOINT,
        "data": data,
        "hyperparameters": inputs.hyperparameters(model),
        "searcher": _searcher(experiment, inputs, data_left),
        "environment": _environment(experiment.document, stage),
        "log_policies": _log_policies(experiment.document),
    }
    if offline:
        mount = {"host_path": str(stage.mount), "container_path": str(stage.mount)}
        document["bind_mounts"] = [*inputs.bind_mounts, mount | {"read_only": True}]

    with output.writing() as draft:
        stage.write(draft)
        names = ("startup-hook.sh", "requirements.txt", "detignore.txt")
        texts = {name: (HERE / name).read_text(encoding="utf-8") for name in names}
        texts[".detignore"] = texts.pop("detignore.txt") + ALSO_IGNORED
        texts["experiment.yaml"] = dump_document(document)
        for name, text in texts.items():
            (draft / name).write_text(text, encoding="utf-8", newline="\n")
        if offline:
            download_wheels(texts["requirements.txt"], draft / OFFLINE / "wheels")
    command = ["det", "experiment", "create", str(target / "experiment.yaml"), str(target)]
    return {
        "command": shlex.join(command),
        "upload_bytes": stage.upload_bytes,
        "mount": str(stage.mount) if offline else None,
    }


def _default_model(experiment: Experiment, inputs: Inputs, data_left: list[str]) -> str | None:
    """The model that the recipe will choose, if the experiment names none and that can be told."""
    given, offline = experiment.hyperparameters, inputs.stage.offline
    if given.model_name_or_path is not None:
        return None
    searched = sorted(experiment.space.keys() & MODEL_DECIDING_KEYS)
    if searched and offline:
        raise UserError(
            f"hyperparameters.{searched[0]} is a range, so each trial would download its default "
            "model. With --offline, name the model, or search model_name_or_path."
        )
    if searched:
        return None
    if not data_left:
        data = DataFacts.of(read_dataset(experiment.data, inputs.cache), experiment)
        name: str | None = resolve(Start.of(given, data).name, None)  # A folder comes first.
        return name
    if offline and not (given.model_type and family_of(given.model_type).new):
        raise UserError(
            f"The default model depends on the data, and {data_left[0]} is not here. With "
            "--offline, name one in hyperparameters.model_name_or_path."
        )
    return None


def _searcher(experiment: Experiment, inputs: Inputs, data_left: list[str]) -> Document:
    """The searcher with its metric, which the master requires. Checks the inputs that are local."""
    searcher = experiment.searcher
    if not inputs.left_to_cluster:
        searcher = prepare(experiment, one_model=True).experiment.searcher
    elif not data_left:
        corpus = load_corpus(experiment.data, inputs.cache)
        searcher = searcher.with_metric(choose_metric(searcher, corpus, task_for(corpus.schema)))
    elif searcher.metric is None:
        raise UserError(
            f"searcher.metric is missing, and {data_left[0]} is not here to tell it from. "
            "Set it, and searcher.smaller_is_better."
        )
    else:
        searcher.check_direction()
    kept = searcher.model_dump(include={"name", "metric", "smaller_is_better"})
    return {**(experiment.document.get("searcher") or {}), **kept}


def _log_policies(document: Document) -> list[Document]:
    """The config's own, and ours unless one of them has its name."""
    given = document.get("log_policies") or []
    if not isinstance(given, list) or not all(isinstance(policy, dict) for policy in given):
        raise UserError("log_policies must be a list of maps, each with a name and a pattern.")
    named = any(policy.get("name") == LOG_POLICY["name"] for policy in given)
    return given if named else [*given, LOG_POLICY]


def _environment(document: Document, stage: Stage) -> Document:
    environment = document.get("environment") or {}
    if not isinstance(environment, dict):
        raise UserError(f"environment must be a map of settings, not {environment!r}.")
    environment = environment | {"image": environment.get("image") or IMAGE}
    if not stage.offline:
        return environment
    # Determined runs pip too, before the hook. These variables reach both.
    wheels = (stage.mount / "wheels").as_uri()
    added = ["PIP_NO_INDEX=1", f"PIP_FIND_LINKS={wheels}", "HF_HUB_OFFLINE=1"]
    given = environment.get("environment_variables") or []
    variables: list[str] | dict[str, list[str]]
    if isinstance(given, list):
        variables = [*given, *added]
    elif isinstance(given, dict):
        kinds = dict.fromkeys(("cpu", "gpu" if "gpu" in given else "cuda", "rocm")) | given
        variables = {kind: [*(listed or []), *added] for kind, listed in kinds.items()}
    else:
        raise UserError("environment.environment_variables must be a list of NAME=VALUE.")
    return environment | {"environment_variables": variables}
