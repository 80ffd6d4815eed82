"""`nlptrials run`"""

from pathlib import Path
from typing import Annotated, Any

from typer import Exit, Option

from nlptrials.cli.options import Config, Device, Json, Overrides
from nlptrials.cli.output import print_json, print_slices, print_table
from nlptrials.errors import Interrupted
from nlptrials.runs import layout
from nlptrials.runs.result import Result
from nlptrials.runs.scores_text import (
    confidence_lines,
    interval_text,
    shown_metrics,
    verdict_line,
    weak_slice_lines,
)


def command(
    config: Config,
    overrides: Overrides = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="The run folder. Default: under runs/.")
    ] = None,
    device: Device = "auto",
    slots: Annotated[int | None, Option(metavar="N", min=1, help="Ranks for each trial.")] = None,
    workers: Annotated[
        int | None,
        Option(
            metavar="N",
            min=1,
            help="Trials or folds to run side by side. Default: 1, or more for a very small model.",
        ),
    ] = None,
    sampler: Annotated[
        str | None, Option(metavar="tpe", help="Draw a search's trials with Optuna's TPE.")
    ] = None,
    time_limit: Annotated[
        str | None,
        Option(metavar="DURATION", help="End a search in time, with its best model: 20m, 2h."),
    ] = None,
    engine: Annotated[
        str, Option(metavar="local|slurm|ray", help="Where the trials run.")
    ] = "local",
    sbatch: Annotated[
        list[str] | None,
        Option(metavar="OPTIONS", help="For Slurm: '--partition=gpu --time=4:00:00'."),
    ] = None,
    detach: Annotated[
        bool, Option("--detach", help="Submit the Slurm jobs, and do not wait for them.")
    ] = False,
    test: Annotated[bool, Option("--test", help="Run two steps, and keep nothing.")] = False,
    json: Json = False,
) -> None:
    """Train or search. The same command again resumes."""
    from nlptrials.api import run

    try:
        result = run(
            config,
            overrides,
            out,
            device=device,
            slots=slots,
            workers=workers,
            sampler=sampler,
            test=test,
            engine=engine,
            sbatch=sbatch or (),
            detach=detach,
            time_limit=time_limit,
        )
    except Interrupted as stop:  # Typer would turn SIGTERM's code into Ctrl-C's.
        raise Exit(128 + stop.signal) from None
    if not result:  # Under torchrun, only the chief has one.
        return
    if json:
        print_json(result)
    elif result["status"] == "running":
        print(f"The jobs go on. Repeat the command without --detach to finish {result['out']}.")
    else:
        summarise(Result.from_json(result), result.get("out"))


def summarise(result: Result, out: str | None) -> None:
    """The headline comes first. `out` is None after a test run."""
    if out is None:
        _print_scores(result)
        print("\nThe test run passed. Its scores mean nothing, and nothing was kept.")
        return
    print(*filter(None, [verdict_line(result), _headline(result)]), sep="\n", end="\n\n")
    if result.search:
        from nlptrials.search.wording import headline

        print("\n".join(headline(result)), end="\n\n")
    _print_scores(result)
    if result.distillation:
        _compare_with_teacher(result.distillation, result.metric, result.scored_on)
    if result.slices and result.weak_slices:
        print_slices(result.slices, result.weak_slices["metric"])
    print()
    confidence = confidence_lines(result.confidence, result.headline_split)
    for line in [*weak_slice_lines(result), *confidence]:
        print(line)
    print(f"{_which_model(result)}: {Path(out, layout.MODEL)}")
    print(f"The report: {Path(out, layout.REPORT)}")
    if size := _freed_by_deleting(checkpoints := Path(out, layout.CHECKPOINTS)):
        print(f"The run is over, so {checkpoints} can be deleted: {size / 1e6:,.1f} MB.")


def _headline(result: Result) -> str:
    scores, split = result.headline_metrics, result.headline_split
    if not scores:
        return "No score."
    rows = result.scored_rows("test" if result.test_metrics else "validation")
    score = scores.get(result.metric)
    if score is None:
        return f"Scored on {rows:,} {split} rows."
    ends = interval_text((result.intervals or {}).get(result.metric))
    interval = f" (95% interval {ends})" if ends else ""
    title = result.score_title(result.metric, split)
    return f"The {title} is {score:.4f}{interval}, on {rows:,} {split} rows."


def _print_scores(result: Result) -> None:
    where = " (test)" if result.test_metrics else ""
    columns = {"test": result.test_metrics} if result.test_metrics else {}
    if result.metrics:
        columns[result.held_out_title] = result.metrics
    for name, scores in result.headline_baselines.items():
        columns[result.baseline_title(name) + where] = scores
    rows = [
        [result.score_title(name, result.headline_split), *(c.get(name) for c in columns.values())]
        for name in shown_metrics(result.metrics or result.test_metrics or {}, result.metric)
    ]
    if rows:
        print_table(["", *columns], rows)


def _which_model(result: Result) -> str:
    step = f", from step {result.best_step:,}" if result.best_step else ""
    if result.folds:
        return f"The final model, of all {result.rows['train']:,} rows{step}"
    if result.steps and not result.best_step:
        return "The probe, which fine-tuning did not improve"
    return f"The best model{step}" if result.steps else "The model"


def _freed_by_deleting(folder: Path) -> int:
    """Bytes. Weights that model/ shares by a hard link would stay."""
    files = (file.stat() for file in folder.rglob("*") if file.is_file())
    return sum(file.st_size for file in files if file.st_nlink == 1)


def _compare_with_teacher(found: dict[str, Any], metric: str, scored_on: str) -> None:
    def column(side: dict[str, Any]) -> list[Any]:
        sizes = [side["parameters"] and f"{side['parameters']:,}", f"{side['bytes'] / 1e6:,.1f}"]
        return [side["metrics"].get(metric), *sizes, f"{side['rows_per_second']:,.0f}"]

    names = [f"{scored_on} {metric}", "parameters", "MB on disk", "rows a second"]
    rows = zip(names, column(found["teacher"]), column(found["student"]), strict=True)
    print()
    print_table(["", "teacher", "student"], [*rows, ("agreement", None, found["agreement"])])
