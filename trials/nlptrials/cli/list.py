"""`nlptrials list`"""

from typing import Any

from nlptrials.cli.options import Json
from nlptrials.cli.output import print_json, print_table


def command(json: Json = False) -> None:
    """List the families, tasks and benchmarks."""
    from nlptrials.data.benchmarks import BENCHMARKS
    from nlptrials.families.catalogue import FAMILIES
    from nlptrials.tasks import TASKS

    sections: dict[str, list[dict[str, Any]]] = {
        "families": [{"name": f.name, "default_model": f.default_model} for f in FAMILIES.values()],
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
    if json:
        print_json(sections)
        return
    for title, rows in sections.items():
        print_table([title, *list(rows[0])[1:]], [list(row.values()) for row in rows])
        print()
    print("Any other transformers encoder, such as ELECTRA, DeBERTa or ModernBERT, trains too.")
