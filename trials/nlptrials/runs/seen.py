"""Finds which texts a model has seen: from its own record, or from its run if it has none."""

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path

from nlptrials import console
from nlptrials.config.data import DataConfig
from nlptrials.data.corpus import load_corpus, trained_texts
from nlptrials.data.examples import TEXT_NAMES, Examples
from nlptrials.data.seen import SEEN_FILE, UNKNOWN, Seen
from nlptrials.data.user_files.loading import read_train
from nlptrials.errors import UserError
from nlptrials.files import expanded
from nlptrials.inference.protected import is_training_file
from nlptrials.io.cache import Cache
from nlptrials.io.tables.guards import looks_guarded, unguarded
from nlptrials.runs import layout
from nlptrials.runs.folder import RunFolder
from nlptrials.runs.layout import is_ours, own_folder
from nlptrials.runs.predictions import read_predictions


def seen_by(model: str, cache: Cache) -> Seen:
    """`model` is any name that `load` takes."""
    return _seen_by(model, cache, frozenset())


def seen_before(model: str, file: str | None, cache: Cache, override: str) -> Seen:
    """For rows of `file`. An export has no record of its texts, but it knows its training file.

    `override` is how the user can score the rows all the same.
    """
    seen = seen_by(model, cache)
    if file and not len(seen.hashes) and is_training_file(model, expanded(file)):
        raise UserError(
            f"{model} was trained on {file}, and has no record of which rows. Name a file of other "
            "rows, or for an export, the run that it was made from. To score them on purpose, add "
            f"{override}."
        )
    return seen


def seen_for_scoring(models: Iterable[str], file: str | None) -> dict[str, Seen]:
    """For each model, the texts that it trained on or was tuned on."""
    cache = Cache.open()
    return {
        model: seen_before(model, file, cache, "--include-seen").with_tuned_on() for model in models
    }


def _seen_by(model: str, cache: Cache, later: frozenset[Path]) -> Seen:
    """`later` are the models that led here. One of them may since have taken this one's place."""
    folder = own_folder(model)
    if os.path.isfile(folder / SEEN_FILE):
        return Seen.read(folder)
    run = folder.parent
    if run.parent.name == layout.CHECKPOINTS:
        run = run.parent.parent
    if folder.name != layout.MODEL or not os.path.isfile(run / layout.MARK) or folder in later:
        return UNKNOWN
    try:
        return _seen_in_run(RunFolder(run), cache, later | {folder})
    except (UserError, LookupError):  # Its model is of use without the rest.
        return UNKNOWN


def _seen_in_run(run: RunFolder, cache: Cache, later: frozenset[Path]) -> Seen:
    result = run.result()
    if result is None:
        return UNKNOWN
    data = run.data()
    with console.muted():
        seen = _training_texts(run, data, cache)
    if data.train and run.predictions.exists():
        seen |= Seen(tuned_on=_scored_texts(run.predictions).hashes)
    start, teacher = map(result.hyperparameters.get, ("model_name_or_path", "teacher"))
    if start and (is_ours(start) or (os.path.isabs(start) and not os.path.exists(start))):
        seen |= _seen_by(start, cache, later)
    if teacher:
        seen |= _seen_by(teacher, cache, later)
    return seen


def _training_texts(run: RunFolder, data: DataConfig, cache: Cache) -> Seen:
    result = run.result()
    assert result
    scored = _scored_texts(run.predictions) if result.folds else Seen()
    if (
        result.folds
        and result.scored_rows("validation") == result.rows["train"]
        and not data.unlabeled
    ):
        return scored
    files = [data.train, data.validation, data.test, data.unlabeled]
    if not any(isinstance(file, str) and "://" in file for file in files):  # Nothing is fetched.
        with contextlib.suppress(UserError):
            corpus = load_corpus(data, cache)
            if corpus.digests() == result.digests:
                return trained_texts(corpus, data) | _without_guards(corpus.train)
        if data.train and not data.unlabeled and not data.max_train_rows:
            with contextlib.suppress(UserError):
                return _before_it_grew(run, data, cache)
    return scored | UNKNOWN


def _before_it_grew(run: RunFolder, data: DataConfig, cache: Cache) -> Seen:
    """The file's first rows are the run's, as its digest may confirm."""
    result = run.result()
    assert result
    shares = {"validation": run.predictions, "test": run.test_predictions}
    shares = {name: file for name, file in shares.items() if isinstance(getattr(data, name), float)}
    if result.folds:
        shares.pop("validation", None)
    held_out = Seen()
    for file in shares.values():
        held_out |= _scored_texts(file)
    total = result.rows["train"] + sum(result.rows[name] for name in shares)
    rows = read_train(data, cache).examples.head(total)
    rows = rows.where(~held_out.among(rows))
    confirmed = rows.digest == (result.digests or {}).get("train")
    return Seen(rows.text_hashes(), confirmed) | _without_guards(rows)


def _scored_texts(predictions: Path) -> Seen:
    lines = read_predictions(predictions.parent, predictions.name)
    columns = [[line[name] for line in lines] for name in TEXT_NAMES if name in lines[0]]
    rows = Examples.of(*columns)
    return Seen(rows.text_hashes()) | _without_guards(rows)


def _without_guards(rows: Examples) -> Seen:
    """A run on an audit's sheet learnt some texts with a `'`, which their own file lacks."""
    changed = [tuple(map(unguarded, row)) for row in rows.tuples() if any(map(looks_guarded, row))]
    return Seen(Examples.of(*zip(*changed, strict=True)).text_hashes()) if changed else Seen()
