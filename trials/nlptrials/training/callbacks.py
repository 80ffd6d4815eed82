"""`nlptrials.Callback`, and what calls a run's callbacks. docs/python.md explains them."""

import contextlib
import copy
import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from nlptrials import plugins
from nlptrials.config.experiment import Experiment
from nlptrials.runs import layout
from nlptrials.runs.result import Result

NO_MORE_TRIALS = Path(layout.TRIALS, "no-more")  # In a search's folder, where every worker sees it.


@dataclasses.dataclass
class Run:
    """What a callback is told about: a whole run, a trial of a search, or a fold."""

    id: str  # It stays the same when the run is resumed.
    name: str
    out: Path | None  # The whole run's folder. A Determined trial has none.
    metric: str
    hyperparameters: dict[str, Any]
    parent: "Run | None" = None
    trial: int | None = None
    fold: int | Literal["final"] | None = None
    steps: int | None = None  # How many are planned, once it trains.
    stopping: bool = False

    def stop(self) -> None:
        """Validate and end this training, and keep its best model. A search goes on."""
        self.stopping = True

    def stop_search(self) -> None:
        """Draw no more trials. The search ends with the best of those that have begun."""
        if self.out and self.trial:
            (self.out / NO_MORE_TRIALS).touch()


class Callback(plugins.Plugin):
    """Watches a run, and may stop it. Override any of these methods."""

    role = "callback"
    # Whether steps may arrive a few seconds late, in groups. Otherwise each waits for the device.
    grouped_steps: ClassVar[bool] = False

    def on_start(self, run: Run) -> None:
        """The whole run starts, or is resumed."""

    def on_step(self, run: Run, step: int, metrics: dict[str, float]) -> None:
        """A step is done. They count from 1, and have a `loss` and a `learning_rate`."""

    def on_validation(self, run: Run, step: int, metrics: dict[str, float]) -> None:
        """The validation rows are scored."""

    def on_trial_end(self, run: Run, result: dict[str, Any]) -> None:
        """A trial of a search, a fold or the final model has ended."""

    def on_end(self, run: Run, result: dict[str, Any]) -> None:
        """The whole run has ended, failed or been interrupted. `result` is result.json's."""

    def close(self) -> None:
        """This process has no more to tell."""


class Callbacks:
    """The callbacks of one run. Another process is sent only the names, and makes its own."""

    def __init__(self, experiment: Experiment, objects: Sequence[Callback] = ()) -> None:
        self.files = experiment.hyperparameters.plugins or ()
        self.names = experiment.hyperparameters.callbacks or ()
        self.objects = objects

    def __getstate__(self) -> dict[str, Any]:
        return {"files": self.files, "names": self.names, "objects": ()}

    @functools.cached_property
    def all(self) -> list[Callback]:
        plugins.load(self.files)
        return [*(plugins.find("callback", name)() for name in self.names), *self.objects]

    @property
    def need_each_step(self) -> bool:
        watching = (each for each in self.all if type(each).on_step is not Callback.on_step)
        return any(not each.grouped_steps for each in watching)

    def close(self) -> None:
        for callback in vars(self).pop("all", ()):
            callback.close()


@dataclasses.dataclass(frozen=True)
class Events:
    """Tells the callbacks what happens in a run, or in one of its trials or folds."""

    callbacks: Callbacks
    run: Run

    @classmethod
    def of(
        cls,
        experiment: Experiment,
        run_id: str,
        out: Path | None,
        metric: str,
        objects: Sequence[Callback] = (),
    ) -> Self:
        """Those of a whole run. A search's hyperparameters are those that its trials share."""
        settings = experiment.hyperparameters
        values: dict[str, Any] = {}
        for name in settings.callbacks or ():
            values |= plugins.find("callback", name).defaults
        values |= settings.given()
        values = {key: value for key, value in values.items() if key not in experiment.space}
        name = str(experiment.document.get("name") or (out.name if out else "run"))
        return cls(Callbacks(experiment, objects), Run(run_id, name, out, metric, values))

    @contextlib.contextmanager
    def in_rank(self) -> Iterator[Self]:
        """For one training on several ranks, whose chief makes callbacks of its own."""
        with contextlib.closing(copy.copy(self.callbacks)) as own:
            yield dataclasses.replace(self, callbacks=own)

    def of_trial(self, number: int, values: Mapping[str, Any]) -> Self:
        settings = {**self.run.hyperparameters, **values}
        return self._child(f"trial {number}", trial=number, hyperparameters=settings)

    def of_fold(self, fold: int) -> Self:
        return self._child(f"fold {fold}", fold=fold)

    def of_final(self, values: Mapping[str, Any]) -> Self:
        settings = {**self.run.hyperparameters, **values}
        return self._child("final model", fold="final", hyperparameters=settings)

    def _child(self, name: str, **fields: Any) -> Self:
        parent = self.run
        child = dataclasses.replace(parent, id=f"{parent.id}/{name}", name=name, parent=parent)
        return dataclasses.replace(self, run=dataclasses.replace(child, **fields))

    @contextlib.contextmanager
    def whole_run(self, read_result: Callable[[], Result | None]) -> Iterator[None]:
        """Call `on_start`, and `on_end` however the block ends."""
        with contextlib.closing(self.callbacks):
            for callback in self.callbacks.all:
                callback.on_start(self.run)
            try:
                yield
            finally:
                result = read_result() if self.callbacks.all else None
                if result and result.status != "running":  # A detached search is not over.
                    for callback in self.callbacks.all:
                        callback.on_end(self.run, result.to_json())

    def step(self, step: int, metrics: Mapping[str, float]) -> None:
        for callback in self.callbacks.all:
            callback.on_step(self.run, step, dict(metrics))

    def validation(self, step: int, metrics: Mapping[str, float]) -> None:
        for callback in self.callbacks.all:
            callback.on_validation(self.run, step, dict(metrics))

    def trial_end(self, result: Result) -> None:
        for callback in self.callbacks.all:
            callback.on_trial_end(self.run, result.to_json())
