"""Opens an experiment's train file for labelling."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from nlptrials import console
from nlptrials.config.data import DataConfig, read_as
from nlptrials.config.experiment import Experiment
from nlptrials.data.corpus import Dataset
from nlptrials.data.examples import Corpus, Examples, Ints
from nlptrials.data.user_files.columns import find_texts
from nlptrials.data.user_files.in_progress import NAMED_KINDS
from nlptrials.data.user_files.labelled_file import LabelledFile
from nlptrials.data.user_files.loading import open_train, read_train
from nlptrials.data.user_files.rows import read_columns
from nlptrials.data.user_files.splits import shuffled_texts
from nlptrials.errors import UserError
from nlptrials.io.cache import Cache
from nlptrials.io.tables.own_sheets import PERSON
from nlptrials.io.tables.sources import STDIN
from nlptrials.labelling.learner import Answers, Learner
from nlptrials.labelling.session import Session
from nlptrials.labelling.sheet import keys_for, open_sheet, sheet_output
from nlptrials.models.devices import choose_device
from nlptrials.probe.model import Probe
from nlptrials.project.audit import suspect_rows
from nlptrials.project.audit.probe import probe_plan
from nlptrials.tasks import task_for


@contextlib.contextmanager
def open_session(
    experiment: Experiment,
    out: Path,
    device: str = "auto",
    labeller: str = PERSON,
    suspects: bool = False,
) -> Iterator[tuple[Session, dict[str, Any]]]:
    """The session, and the `data` keys with which the experiment trains on its sheet."""
    data, cache = experiment.data, Cache.open(experiment.data.cache)
    if data.train in (None, STDIN):
        raise UserError("`label` takes a file of your own. Name one in data.train.")
    output, chosen = sheet_output(out, data), choose_device(device)
    given = read_train(data, cache)
    _check_kind(given)
    console.warn(*given.warnings)
    with open_sheet(output, data, given.schema, cache) as sheet:
        keys = keys_for(sheet, data, given.schema)
        experiment = experiment.with_data(keys | {"label": sheet.cells.marks[0]})
        data = experiment.data
        file, texts = read_train(data, cache), _texts(data, cache)
        if len(texts) != len(sheet.cells.rows):
            raise UserError(
                f"{out} has {len(sheet.cells.rows):,} rows, and reads as {len(texts):,}, so labels "
                f"would go to the wrong ones. Save {given.source} as a plain CSV, and start anew."
            )
        train = file.examples
        corpus = Corpus(file.schema, file.metric, train, train, pool=file.pool)
        plan = probe_plan(experiment, Dataset.undivided(corpus, train))
        console.warn(*plan.warnings)
        probe = Probe(plan.source, plan.task, plan.settings, corpus, cache, chosen)
        answers = _answers(file)
        learner = Learner(plan, probe, texts, _order(texts, answers, data.split_seed))
        rows = suspect_rows(experiment, device) if suspects else None
        yield Session(sheet, data, texts, learner, answers, labeller, rows), keys


def _check_kind(file: LabelledFile) -> None:
    if any(map(str.isdecimal, file.schema.columns.get("label_names", ()))):
        raise UserError(
            f"{file.source} numbers its labels from 0, and their names are other numbers, so the "
            "two would be confused. Put words in data.label_names, such as `1 star`."
        )
    if file.schema.pairs or read_as(file.schema.kind) not in NAMED_KINDS:
        what = "pairs" if file.schema.pairs else file.schema.kind
        raise UserError(
            f"`label` gives one label or several to single texts, and {file.source} is for {what}. "
            "For pairs and scores, `nlptrials audit` picks rows to label in a spreadsheet."
        )


def _texts(data: DataConfig, cache: Cache) -> Examples:
    with open_train(data, cache) as table:
        return read_columns(table, find_texts(table, data.text), {})[0]


def _answers(file: LabelledFile) -> Answers:
    assert file.examples.numbers is not None
    task = task_for(file.schema)
    gold = task.gold(file.examples.gold)
    labels = [tuple(own) if task.takes_several_labels else (own,) for own in gold]
    return dict(zip(file.examples.numbers.tolist(), labels, strict=True))


def _order(texts: Examples, answers: Answers, seed: int) -> Ints:
    """A row for each distinct text, a labelled one if it has any, in an order of their own."""
    rows = np.flatnonzero(~texts.blank())
    rows = rows[np.argsort(~np.isin(rows, list(answers)), kind="stable")]
    return rows[shuffled_texts(texts.text_hashes()[rows], seed)]
