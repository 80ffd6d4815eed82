"""`nlptrials evaluate`"""

from typing import Annotated

from typer import Option

from nlptrials.cli.options import Device, Json, Model, Overrides
from nlptrials.cli.output import print_json, print_table
from nlptrials.errors import UserError


def command(
    model: Model,
    overrides: Overrides = None,
    task: Annotated[
        str | None, Option("--task", metavar="TASK", help="Score on a benchmark's dev set.")
    ] = None,
    data: Annotated[str | None, Option(metavar="FILE", help="Score on a labelled file.")] = None,
    limit: Annotated[
        int | None, Option(metavar="N", min=1, help="Score the first N rows only.")
    ] = None,
    device: Device = "auto",
    json: Json = False,
) -> None:
    """Score a model. Overrides are `data` keys: data.label=stars."""
    if (task is None) == (data is None):
        raise UserError("Give either --task TASK (a benchmark) or --data FILE (your own rows).")
    from nlptrials.config.document import override
    from nlptrials.inference.evaluation import evaluate

    settings = override({"data": {}}, overrides or ())
    if list(settings) != ["data"] or not isinstance(settings["data"], dict):
        raise UserError("evaluate takes only overrides of `data` keys, such as data.label=stars.")
    result = evaluate(model, task, data, settings["data"], limit, device)
    if json:
        print_json(result)
    else:
        print_table(["rows", str(result["rows"])], result["metrics"].items())
