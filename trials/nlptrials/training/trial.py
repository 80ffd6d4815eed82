"""The trial that every family shares, and that a plug-in may subclass."""

from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from determined import pytorch, util
from torch import Tensor

from nlptrials import plugins
from nlptrials.data.batching import StepOrder
from nlptrials.data.examples import Ints
from nlptrials.data.tokens import cached_tokens
from nlptrials.errors import UserError
from nlptrials.models import memory
from nlptrials.models.base import TextModel
from nlptrials.models.devices import autocast, scoring_budget, to_device
from nlptrials.models.start import starting_model
from nlptrials.probe.model import probe_for
from nlptrials.recipe.plan import Plan, prepare
from nlptrials.training import loaders
from nlptrials.training.determined.contexts import TrialContext, experiment_of
from nlptrials.training.determined.controller import StateOnCpu
from nlptrials.training.loaders import MicroBatch, Order, Step
from nlptrials.training.objective import Objective
from nlptrials.training.reducers import as_number
from nlptrials.training.step import Updater
from nlptrials.training.supervisor import Supervisor


class TextTrial(pytorch.PyTorchTrial, plugins.Plugin):
    """Trains what the context's `data` and hyperparameters describe. A batch is a step.

    docs/extending.md says what a subclass may override and use.
    """

    role = "trial"
    family: ClassVar[str | None] = None  # None takes the family from the checkpoint.

    def __init__(self, context: pytorch.PyTorchTrialContext) -> None:
        self.context = context
        plan = context.plan if isinstance(context, TrialContext) else None
        self.plan = plan = plan or _own_plan(context, self.family)
        plan.settings.check_ranks(context.distributed.size)
        if plan.settings.backend == "lazy":
            from nlptrials.models.lazy import lazy_device

            context.device = lazy_device()
        context.experimental.disable_auto_to_device()  # Models move only what they need.
        self.tokens = cached_tokens(plan.training, plan.encoder, plan.cache)
        self._objective = self._build_objective()
        with memory.explaining_memory(f"loading {plan.source.name}", memory.TO_LOAD):
            model = self.build_model()
            if plan.distillation:
                plan.distillation.teacher.release()
            subclassed = not type(self).__module__.startswith("nlptrials.training.")
            self.updater = Updater(context, plan, model, self._objective, self.tokens, subclassed)
        self.supervisor = Supervisor(context, plan, model)
        self.callbacks: dict[str, pytorch.PyTorchCallback] = {
            "updater": self.updater,
            "supervisor": self.supervisor,
        }
        if context.device.type == "lazy":
            self.callbacks["state_on_cpu"] = StateOnCpu()
        self.signals: list[int] = []  # Those that this rank has caught.
        _wrap_methods(self)

    def _build_objective(self) -> Objective:
        plan, device, ranks = self.plan, self.context.device, self.context.distributed
        weights = None if plan.label_weights is None else to_device(plan.label_weights, device)
        if plan.distillation is None:
            return Objective(plan.task, plan.settings, plan.corpus.train.gold, weights)
        teacher, parts = plan.distillation.teacher, plan.distillation.transfer.parts
        teacher.device = str(device) if device.type == "cuda" else "cpu"
        teacher_logits = teacher.label(parts, ranks.rank, ranks.size)
        return Objective(plan.task, plan.settings, parts[0].gold, weights, teacher_logits)

    @property
    def model(self) -> TextModel:
        """In training it is wrapped in DDP, if there are several ranks."""
        model: TextModel = self.updater.model
        return self.updater.wrapped if model.training else model

    @model.setter
    def model(self, _: object) -> None:
        raise UserError("A trial cannot replace its model. Write an nlptrials.Family or Head.")

    @property
    def optimizer(self) -> torch.optim.Optimizer:
        return self.updater.optimizer

    @optimizer.setter
    def optimizer(self, optimizer: torch.optim.Optimizer) -> None:
        if optimizer not in self.context.optimizers:  # A checkpoint holds only these.
            self.context.wrap_optimizer(optimizer)
        self.updater.optimizer = optimizer

    def logits(self, part: MicroBatch) -> Tensor:
        """The model's outputs, in the run's precision. A CPU validates in fp32, as it predicts."""
        device = self.context.device
        exact = device.type != "cuda" and not self.model.training
        with autocast(device, "fp32" if exact else self.updater.compute.precision):
            logits: Tensor = self.model(part.batch)
        return logits

    def targets(self, part: MicroBatch) -> Tensor:
        """The gold labels of a micro-batch's rows, on the model's device."""
        gold = {"train": self.plan.corpus.train, **self.supervisor.scores.splits}[part.split].gold
        if part.batch.rows.max() >= len(gold):
            raise UserError("The rows that only the teacher labels have no targets. Use losses().")
        targets = self.plan.task.batch_targets(gold[part.batch.rows], part.batch)
        return to_device(targets, self.context.device)

    def losses(self, logits: Tensor, part: MicroBatch) -> Tensor:
        """Each training row's loss, with any class weights, plug-in loss and teacher."""
        return self._objective.losses(logits, part.batch)

    def build_model(self) -> TextModel:
        plan = self.plan
        if plan.settings.probe:
            corpus, device = plan.corpus, self.context.device
            probe = probe_for(plan.task)(
                plan.source, plan.task, plan.settings, corpus, plan.cache, device
            )
            return probe.model_with(probe.fit())
        return starting_model(plan.source, plan.task, plan.settings, self._objective.gold)

    def build_training_data_loader(self, order: Order | None = None) -> pytorch.DataLoader:
        settings, sizes = self.plan.settings, self.tokens.sizes
        size, micro_batches = settings.global_batch_size, settings.gradient_accumulation_steps
        ours = StepOrder(sizes, size, settings.seed, settings.group_by_length)
        rows = loaders.steps_in_order(order, len(sizes), size) if order else ours.rows
        steps, ranks = ours.steps_per_epoch, self.context.distributed.size
        return loaders.training_loader(self.tokens, rows, steps, ranks, micro_batches)

    def build_validation_data_loader(self) -> pytorch.DataLoader:
        splits = {
            name: cached_tokens(examples, self.plan.encoder, self.plan.cache)
            for name, examples in self.supervisor.scores.splits.items()
        }
        budget = scoring_budget(self.context.device)
        return loaders.validation_loader(splits, budget, self.context.distributed.size)

    def train_batch(self, batch: Any, epoch_idx: int, batch_idx: int) -> dict[str, Any]:
        if not isinstance(batch, Step):
            raise UserError(
                "This train_batch takes only the batches of super().build_training_data_loader(). "
                "Pass that your own `order`, or override train_batch too."
            )
        rate = self.plan.schedule.learning_rate(batch.done)
        return {"loss": self.updater.update(batch), "learning_rate": rate}

    def evaluate_batch(self, batch: Any, batch_idx: int = 0) -> dict[str, Any]:
        return {"logits": self.logits(batch)}

    def get_batch_length(self, batch: Any) -> int:
        if not isinstance(batch, Step | MicroBatch):
            return super().get_batch_length(batch)
        micro_batches = batch.micro_batches if isinstance(batch, Step) else [batch]
        return sum(len(part.batch.rows) for part in micro_batches if not part.filler)


def _own_plan(context: pytorch.PyTorchTrialContext, family: str | None) -> Plan:
    """For a trial in a `Trainer` of the user's."""
    plan = prepare(experiment_of(context), family, one_model=True)
    plan.say_remarks()
    return plan


def _wrap_methods(trial: TextTrial) -> None:
    """Seed and record around the methods that Determined calls, whichever class defines them.

    The wrappers are set on the instance, so a subclass's `super()` does not reach them.
    """
    train, evaluate, callbacks = trial.train_batch, trial.evaluate_batch, trial.build_callbacks
    supervisor, ranks = trial.supervisor, trial.context.distributed.size
    own_reducers = trial.evaluation_reducer  # Called later, once a subclass's `__init__` has run.
    takes_index = util.has_param(evaluate, "batch_idx", 2)

    def train_batch(batch: Any, epoch_idx: int, batch_idx: int) -> dict[str, Any]:
        rate = trial.updater.begin_step(batch_idx)
        with memory.explaining_memory("training", memory.TO_TRAIN):
            returned: Any = train(batch=batch, epoch_idx=epoch_idx, batch_idx=batch_idx)
        metrics = dict(returned) if isinstance(returned, Mapping) else {"loss": returned}
        # Determined copies any tensor that it is given to the host, which would stall a GPU.
        loss = metrics.pop("loss", trial.updater.loss)
        if loss is None or (loss := torch.as_tensor(loss)).ndim:
            raise UserError('train_batch must return {"loss": ...}, with the loss as one number.')
        supervisor.losses.update(loss.detach().float())
        rows = batch.rows if isinstance(batch, Step) else trial.get_batch_length(batch) * ranks
        supervisor.history.rows += rows
        return {"learning_rate": rate, **metrics}

    def evaluate_batch(batch: Any, batch_idx: int = 0) -> dict[str, Any]:
        if not isinstance(batch, MicroBatch):
            raise UserError("build_validation_data_loader must give the batches of super()'s.")
        if batch.filler or trial.signals:
            return {}

        def score(rows: Ints) -> None:
            part = batch
            if len(rows) < len(batch.batch.rows):
                examples = supervisor.scores.splits[batch.split]
                tokens = cached_tokens(examples, trial.plan.encoder, trial.plan.cache)
                part = MicroBatch.of(tokens, rows, batch.split)
            record(part, batch_idx)

        with memory.explaining_memory("validating", memory.TO_VALIDATE):
            memory.in_halves(score, batch.batch.rows)
        return {}

    def record(batch: MicroBatch, batch_idx: int) -> None:
        metrics = evaluate(batch, batch_idx=batch_idx) if takes_index else evaluate(batch)
        if not isinstance(metrics, Mapping):
            raise UserError("evaluate_batch must return a dict of metrics, which may be empty.")
        logits = metrics["logits"] if "logits" in metrics else trial.logits(batch)
        supervisor.scores.update(batch, logits if logits.is_cuda else logits.cpu())
        suffix = f"_{batch.split}" if batch.split else ""
        reducers, mean = own_reducers(), pytorch.Reducer.AVG
        for name in sorted(metrics.keys() - {"logits"}):
            if name in trial.plan.task.metric_names:
                raise UserError(f"evaluate_batch returns {name}, as the task does. Rename yours.")
            reducer = reducers.get(name, mean) if isinstance(reducers, dict) else reducers
            value, rows = as_number(metrics[name]), len(batch.batch.rows)
            supervisor.extras.update((name + suffix, reducer, value, rows))

    def evaluation_reducer() -> pytorch.Reducer:
        return pytorch.Reducer.AVG  # Determined is left with no metric to reduce.

    def build_callbacks() -> dict[str, pytorch.PyTorchCallback]:
        return trial.callbacks | callbacks()

    for wrapper in (train_batch, evaluate_batch, evaluation_reducer, build_callbacks):
        setattr(trial, wrapper.__name__, wrapper)
