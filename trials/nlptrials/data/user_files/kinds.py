"""What a task provides so that its labels can be read from a file."""

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from nlptrials import plugins
from nlptrials.config.data import Reading, read_as
from nlptrials.data.examples import Ints, Schema
from nlptrials.data.user_files.columns import Texts
from nlptrials.data.user_files.labelling import LabelCells, Labelled
from nlptrials.io.tables.table import Table

if TYPE_CHECKING:
    from nlptrials.data.user_files.labelled_file import LabelledFile

ReadTable = Callable[[Table, Reading, dict[str, list[int]]], "LabelledFile | None"]


@dataclasses.dataclass(frozen=True)
class LabelReader:
    # Gives (rows, classes): rows[i] is in classes[i]. Splits keep the classes in proportion.
    classes: Callable[[NDArray[Any]], tuple[Ints, ...]]
    metric: Callable[[NDArray[Any]], str]  # Names the default metric for these targets.
    # For labels that can be read without their texts. `recognises` is asked if no kind is set.
    read_cells: Callable[[LabelCells, Reading], Labelled] | None = None
    recognises: Callable[[LabelCells, Reading], bool] = lambda cells, keys: False
    # For labels that point into their texts. It also gets the group's and the time's columns,
    # and returns None for a table of another kind.
    read_table: ReadTable | None = None
    several_labels: bool = False  # Whether a row may have several.
    labels_words: bool = False  # Whether a file may have a line for each word, as CoNLL's do.
    # For a file to predict on whose texts are in another form: the table with them as texts.
    with_texts: Callable[[Table, Any], tuple[Table, Texts] | None] = lambda table, key: None
    # The name of each of `classes`, where they do not index the schema's labels.
    class_names: Callable[[NDArray[Any]], list[str]] | None = None
    # How often each label occurs, where that is not the rows of each of `classes`.
    counts: Callable[[Schema, NDArray[Any]], dict[str, int]] | None = None


def reader_of(kind: str) -> LabelReader:
    reader: LabelReader = plugins.find("task", read_as(kind)).reader
    return reader


def allows_several(keys: Reading) -> bool | None:
    """Whether a row may have several labels. None until the kind is known."""
    return reader_of(keys.kind).several_labels if keys.kind else None


def candidates(keys: Reading) -> dict[str, LabelReader]:
    """The kinds that a file may be of, in the order in which to try them."""
    if keys.kind:
        return {keys.kind: reader_of(keys.kind)}
    return {task.name: task.reader for task in reversed([*plugins.built_in("task")])}
