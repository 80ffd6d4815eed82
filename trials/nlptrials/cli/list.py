"""`nlptrials list`"""

from typing import Any

from nlptrials import plugins
from nlptrials.cli.options import Json, Plugins
from nlptrials.cli.output import print_json, print_table


def command(plugin: Plugins = None, json: Json = False) -> None:
    """List the families, tasks and benchmarks, plug-ins included."""
    plugins.load(plugin or ())
    from nlptrials.data.benchmarks import BENCHMARKS
    from nlptrials.tasks import TASKS

    sections: dict[str, list[dict[str, Any]]] = {
        "families": [
            {"name": f.name, "default_model": f.default_model} for f in plugins.built_in("family")
        ],
        "tasks": [{"name": name, "description": task.description} for name, task in TASKS.items()],
        "benchmarks": [
            {
                "name": b.name,
                "kind": b.schema.kind,
                "metric": b.metric,
                "description": b.description,
            }
            for b in BENCHMARKS.values()
        ],
    }
    titles = {
        "family": "families",
        "task": "tasks",
        "benchmark": "benchmarks",
        "head": "heads",
        "loss": "losses",
        "trial": "trials",
        "callback": "callbacks",
    }
    for role, title in titles.items():
        for name, each in plugins.of_role(role).items():
            row = {"name": name, "description": each.description, "plugin": True}
            sections.setdefault(title, []).append(row)
    if json:
        print_json(sections)
        return
    for title, rows in sections.items():
        keys = list({key: None for row in rows for key in row})
        print_table([title, *keys[1:]], [[row.get(key) for key in keys] for row in rows])
        print()
    print("Any other transformers encoder, such as DeBERTa, trains too.")
