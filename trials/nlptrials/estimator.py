"""`nlptrials.TextClassifier`: `run` and `load` as a scikit-learn estimator."""

import contextlib
import copy
import functools
import numbers
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from nlptrials import api, console
from nlptrials.config import objects
from nlptrials.config.document import Document, override
from nlptrials.config.experiment import load_experiment
from nlptrials.data.user_files import store_frames
from nlptrials.data.user_files.labelling import is_missing, spelled
from nlptrials.errors import UserError
from nlptrials.files import expanded
from nlptrials.io.cache import Cache
from nlptrials.io.tables.cells import fold
from nlptrials.loading import load
from nlptrials.runs.folder import RunFolder
from nlptrials.tasks.base import Prediction

if TYPE_CHECKING:
    from nlptrials.training.callbacks import Callback

COLUMNS = ("text", "pair")
FEW_ROWS = 20  # Too few to tell whole numbers that are classes from those that are amounts.


class TextClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Gives one label to each text or pair, with the recipe that `nlptrials.run` chooses.

    Args:
        model: A hub name or a folder. None lets the recipe choose.
        epochs: Passes over the rows. 0 fits only a probe, and None lets the recipe choose.
        learning_rate: AdamW's peak rate. None lets the recipe choose. Giving one fine-tunes
            a model whose recipe is the probe alone.
        max_seq_length: Tokens that are read of each row. None lets the recipe choose.
        random_state: Seeds the training and the split.
        overrides: Any other keys of an experiment, as in {"data.folds": 5}.
        callbacks: `nlptrials.Callback` objects, which watch `fit`.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        verbose: Whether `fit` shows its progress and its warnings.

    Attributes:
        classes_: The labels, in the order of `predict_proba`'s columns.
        model_: The trained model, as `nlptrials.load` returns it.
        experiment_: Its config, with every default filled in.
        result_: What `nlptrials.run` returned.

    Example:
        >>> classifier = TextClassifier().fit(texts, labels)
        >>> classifier.predict(["I was charged twice."])
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | None = None,
        *,
        epochs: float | None = None,
        learning_rate: float | None = None,
        max_seq_length: int | None = None,
        random_state: int = 0,
        overrides: Mapping[str, Any] | None = None,
        callbacks: Sequence["Callback"] = (),
        device: str = "auto",
        verbose: bool = True,
    ) -> None:
        self.model = model
        self.epochs = epochs
        self.learning_rate = learning_rate
        self.max_seq_length = max_seq_length
        self.random_state = random_state
        self.overrides = overrides
        self.callbacks = callbacks
        self.device = device
        self.verbose = verbose

    # An argument named sample_weight would tell scikit-learn that weights are supported.
    def fit(self, X: Any, y: Any, *refused: Any, out: str | os.PathLike[str] | None = None) -> Self:
        """Train on texts and their labels.

        Args:
            X: Texts: a list, or one column. Two columns are pairs.
            y: One label for each row, of any hashable type. Continuous numbers are refused.
            out: A run folder to keep, which can be exported, served or resumed. Without it,
                nothing of the run or its rows stays on the disk.
        """
        if refused:
            raise UserError(
                "fit takes no sample weights, nor any other third argument. To weigh classes, pass "
                'overrides={"hyperparameters.class_weights": "balanced"}. To keep the run folder, '
                "write fit(X, y, out=DIR)."
            )
        columns, (classes, codes) = _texts(X), _classes(y)
        if len(codes) != len(columns["text"]):
            raise UserError(
                f"{len(columns['text'])} texts have {len(codes)} labels. Give one each."
            )
        names = _names(classes)
        table = pa.table({**columns, "label": [names[code] for code in codes]})
        document, passed = objects.take_objects(self._settings(list(columns), names))
        passed = [_given_classes(each, dict(zip(names, classes, strict=True))) for each in passed]
        messages = contextlib.nullcontext() if self.verbose else console.muted()
        with api.in_turn(), messages, _run_folder(out) as folder:
            experiment = override(document, {"data.train": store_frames({"train": table})["train"]})
            plugged = experiment.get("hyperparameters", {}).get("plugins") or ()
            listed = [*([plugged] if isinstance(plugged, str) else plugged), *passed] or None
            experiment = self._with_epochs(override(experiment, {objects.LISTED: listed}))
            result = api.run(experiment, out=folder, device=self.device, callbacks=self.callbacks)
            self.model_ = load(folder, self.device)
            experiment = RunFolder(expanded(folder)).experiment() or experiment
        if not out:
            del result["out"], experiment["data"]["train"]
            self.model_.nearest = None  # Its rows are gone.
        self.classes_, self.experiment_, self.result_ = classes, experiment, result
        self._columns = list(X.columns) if hasattr(X, "columns") else None
        return self

    def predict(self, X: Any) -> NDArray[Any]:
        """The likeliest label of each row of `X`, as `fit` was given it."""
        predictions = self._predictions(X)
        codes = {name: code for code, name in enumerate(self.model_.schema.labels)}
        return self.classes_[[codes[prediction["label"]] for prediction in predictions]]

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """Each label's probability: [rows, classes], in the order of `classes_`."""
        predictions, names = self._predictions(X), self.model_.schema.labels
        rows = [[each["probabilities"][name] for name in names] for each in predictions]
        return np.array(rows, np.float64).reshape(len(rows), len(names))

    def __getstate__(self) -> dict[str, Any]:
        """Warnings and errors quote rows, and a pickle gets shared."""
        state = dict(super().__getstate__())
        if "result_" in state:
            state["result_"] = _without_messages(state["result_"])
        return state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.one_d_array = True
        return tags

    def _predictions(self, X: Any) -> list[Prediction]:
        check_is_fitted(self)
        if self._columns and hasattr(X, "columns"):
            if missing := [name for name in self._columns if name not in X.columns]:
                raise UserError(f"X has no column {missing[0]!r}, which `fit` read. Add it.")
            X = X[self._columns]
        columns = _texts(X)
        if (len(columns) == 2) != self.model_.schema.pairs and columns["text"]:
            raise UserError(f"X has {len(columns)} column(s) of text. Give as many as `fit` had.")
        return self.model_.predict(columns) if columns["text"] else []

    def _with_epochs(self, document: Document) -> Document:
        """scikit-learn searches by one `fit` for each value, so a rate has to ask for steps."""
        if self.learning_rate is None or document["hyperparameters"].get("epochs") is not None:
            return document
        from nlptrials.recipe.plan import prepare  # Slow to import.
        from nlptrials.recipe.resolve import MOST_EPOCHS_AFTER_PROBE

        experiment = load_experiment(document)
        with objects.in_use(experiment.objects):
            if prepare(experiment).schedule.steps:
                return document
        return override(document, {"hyperparameters.epochs": MOST_EPOCHS_AFTER_PROBE})

    def _settings(self, text: list[str], labels: list[str]) -> Document:
        chosen = {
            "hyperparameters.model_name_or_path": self.model,
            "hyperparameters.epochs": self.epochs,
            "hyperparameters.learning_rate": self.learning_rate,
            "hyperparameters.max_seq_length": self.max_seq_length,
            "hyperparameters.seed": self.random_state,
            "data.split_seed": self.random_state,
        }
        given = {key: value for key, value in chosen.items() if value is not None}
        defaults = {"name": "TextClassifier", "data.kind": "classification"}
        rows = {"data.text": text if text[1:] else text[0], "data.label": "label"}
        document = override(override({}, defaults | given), self.overrides or ())
        return override(document, rows | {"data.labels": labels})


@contextlib.contextmanager
def _run_folder(out: str | os.PathLike[str] | None) -> Iterator[str | os.PathLike[str]]:
    """Without `out`, nothing is left of the run, nor of its rows in the cache."""
    if out:
        yield out
        return
    with tempfile.TemporaryDirectory() as scratch, Cache.keeping_rows_in(Path(scratch, "cache")):
        yield Path(scratch, "run")


def _without_messages(result: dict[str, Any]) -> dict[str, Any]:
    result = copy.deepcopy(result)
    result["warnings"] = []
    for trial in result.get("trials", ()):
        trial.pop("error", None)
    return result


def _texts(X: Any) -> dict[str, list[str]]:
    """One column of texts, or two for pairs."""
    cells = np.asarray(X if hasattr(X, "shape") or isinstance(X, str) else list(X), object)
    cells = cells[:, None] if cells.ndim == 1 else cells
    if cells.ndim != 2 or cells.shape[1] not in (1, 2):
        raise UserError(
            f"X has the shape {cells.shape}. Give a list or a column of texts, or two columns "
            "for pairs."
        )
    for (row, _), cell in np.ndenumerate(cells):
        if not isinstance(cell, str):
            raise UserError(f"Row {row} of X is {cell!r}. Give it a string, or drop the row.")
    return {name: list(map(str, column)) for name, column in zip(COLUMNS, cells.T, strict=False)}


def _classes(y: Any) -> tuple[NDArray[Any], list[int]]:
    """The distinct labels, sorted if they can be, and each row's place among them."""
    if y is None or (hasattr(y, "shape") and y.shape[1:] not in ((), (1,))):
        raise UserError("y must be one label for each text. For several, use nlptrials.run.")
    labels = list(np.asarray(y).ravel() if hasattr(y, "shape") else y)
    for row, label in enumerate(labels):
        if isinstance(label, list | set | np.ndarray):
            raise UserError(f"Row {row} of y is {label!r}. For several labels, use nlptrials.run.")
        if label is None or (not isinstance(label, str) and str(label) in ("nan", "<NA>", "NaT")):
            raise UserError(f"Row {row} of y is {label!r}. Give it a label, or drop the row.")
    if sign := _sign_of_a_quantity(labels):
        raise UserError(
            f"y is continuous: {sign}. To predict a number, use nlptrials.run with "
            "data.kind: regression. If these are classes, give them as strings."
        )
    distinct = list(dict.fromkeys(labels))
    if len(distinct) < 2:
        raise UserError(f"y has {len(distinct)} class(es). Give rows of at least two.")
    with contextlib.suppress(TypeError):
        distinct = sorted(distinct)
    classes = np.fromiter(distinct, object)
    kinds = set(map(type, distinct))
    if len(kinds) == 1 and (kinds <= {bool, int, float} or isinstance(distinct[0], np.generic)):
        classes = np.array(distinct)
    places = {label: place for place, label in enumerate(distinct)}
    return classes, [places[label] for label in labels]


def _sign_of_a_quantity(labels: list[Any]) -> str | None:
    """What shows that numbers are no classes, by the two signs that scikit-learn goes by."""
    if not all(isinstance(label, numbers.Real) for label in labels):
        return None
    for row, label in enumerate(labels):
        if label % 1:
            return f"row {row} is {label}"
    values = set(labels)
    are_codes = values == set(range(len(values)))  # Each class may have just one row.
    if len(labels) > FEW_ROWS and len(values) > len(labels) / 2 and not are_codes:
        return f"its {len(labels):,} rows have {len(values):,} different numbers"
    return None


def _names(classes: NDArray[Any]) -> list[str]:
    """What the model calls each class. A file's labels `Yes` and `yes` would be read as one."""
    names = [spelled(str(label)) for label in classes]
    if any(map(is_missing, names)) or len(set(map(fold, names))) < len(names):
        return [f"class_{place}" for place in range(len(names))]
    return names


def _given_classes(passed: Callable[..., Any], classes: Mapping[str, Any]) -> Callable[..., Any]:
    """A metric function gets labels as `fit` did, not by their names."""
    if isinstance(passed, type):
        return passed

    @functools.wraps(passed)
    def score(gold: list[str], answers: list[str]) -> Any:
        return passed([classes[name] for name in gold], [classes[name] for name in answers])

    score.__name__ = objects.name_of(passed)
    return score
