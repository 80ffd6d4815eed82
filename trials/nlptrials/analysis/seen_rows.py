"""Warns when a run starts from, or learns from, an earlier run that saw its held-out rows."""

from pathlib import Path

from nlptrials.data.examples import TEXT_NAMES, Corpus
from nlptrials.errors import UserError
from nlptrials.recipe.plan import Plan
from nlptrials.runs import layout
from nlptrials.runs.folder import RunFolder
from nlptrials.runs.predictions import read_predictions

Texts = set[tuple[str, ...]]


def seen_rows_warnings(plan: Plan) -> list[str]:
    settings, corpus = plan.settings, plan.corpus
    found = []
    if settings.teacher and corpus.folds:
        found.append(
            "If the teacher trained on these rows, that flatters the out-of-fold scores. "
            "Compare teacher and student on data.test."
        )
    start = settings.model_name_or_path if plan.source.local_folder else None
    for name in filter(None, (start, None if found else settings.teacher)):
        if (run := layout.run_of(name)) and (splits := _seen_splits(run, corpus)):
            advice = "Name a file of other rows in data.test."
            if corpus.test is not None and "test" not in splits:
                advice = "Go by the test score."
            found.append(
                f"{run} seems to have trained on some of the {' and '.join(splits)} rows, which "
                f"flatters their scores. {advice}"
            )
    return found


def _seen_splits(run: Path, corpus: Corpus) -> list[str]:
    """A run keeps only the texts that it scored. With folds, those are its training rows."""
    try:
        result, scored = RunFolder(run).result(), _texts(run, layout.PREDICTIONS)
        tested = _texts(run, layout.TEST_PREDICTIONS)
    except UserError:  # Only its model was needed, so damage here must not fail this run.
        return []
    splits = {"out-of-fold" if corpus.folds else "validation": corpus.validation}
    splits |= {} if corpus.test is None else {"test": corpus.test}
    if result and result.folds:
        return [name for name, rows in splits.items() if not scored.isdisjoint(rows.tuples())]
    scored |= tested
    if scored.isdisjoint(corpus.train.tuples()):
        return []  # These are other rows, or they are divided as they were then.
    return [name for name, rows in splits.items() if not scored.issuperset(rows.tuples())]


def _texts(run: Path, name: str) -> Texts:
    rows = read_predictions(run, name) if (run / name).is_file() else []
    return {tuple(row[key] for key in TEXT_NAMES if key in row) for row in rows}
