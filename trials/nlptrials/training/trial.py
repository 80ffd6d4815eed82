"""The trial that every family shares."""

from typing import Any, ClassVar

import numpy as np
from determined import pytorch

from nlptrials.data.batching import StepOrder
from nlptrials.data.tokens import cached_tokens
from nlptrials.models.devices import autocast, scoring_budget, to_device
from nlptrials.models.start import starting_model
from nlptrials.training.determined.harness import StateOnCpu, experiment_of
from nlptrials.training.loaders import MicroBatch, Step, training_loader, validation_loader
from nlptrials.training.objective import Objective
from nlptrials.training.plan import Plan, prepare
from nlptrials.training.step import Updater
from nlptrials.training.supervisor import Supervisor


class TextTrial(pytorch.PyTorchTrial):
    """Trains what the context's `data` and hyperparameters describe. A batch is a step."""

    family: ClassVar[str | None] = None  # None takes the family from the checkpoint.

    def __init__(self, context: pytorch.PyTorchTrialContext, plan: Plan | None = None) -> None:
        self.context = context
        self.plan = plan = plan or prepare(experiment_of(context), self.family)
        plan.settings.check_ranks(context.distributed.size)
        if plan.settings.backend == "lazy":
            from nlptrials.models.lazy import lazy_device

            context.device = lazy_device()
        context.experimental.disable_auto_to_device()  # Models move only what they need.
        self.tokens = cached_tokens(plan.training, plan.encoder, plan.cache)
        objective = self._objective()
        self.model = starting_model(plan.source, plan.task, plan.settings, objective.gold)
        if plan.distillation:
            plan.distillation.teacher.release()
        probe = self.tokens.batch(np.zeros(1, np.int64))
        self.updater = Updater(context, plan, self.model, objective, probe)
        self.supervisor = Supervisor(context, plan, self.model)
        self.callbacks: dict[str, pytorch.PyTorchCallback] = {
            "updater": self.updater,
            "supervisor": self.supervisor,
        }
        if context.device.type == "lazy":
            self.callbacks["state_on_cpu"] = StateOnCpu()
        self.interrupted = False  # Set by a signal handler.

    def _objective(self) -> Objective:
        plan, device, ranks = self.plan, self.context.device, self.context.distributed
        weights = None if plan.label_weights is None else to_device(plan.label_weights, device)
        if plan.distillation is None:
            return Objective(plan.task, plan.settings, plan.corpus.train.gold, weights)
        teacher, parts = plan.distillation.teacher, plan.distillation.transfer.parts
        teacher.device = str(device) if device.type == "cuda" else "cpu"
        teacher_logits = teacher.label(parts, ranks.rank, ranks.size)
        return Objective(plan.task, plan.settings, parts[0].gold, weights, teacher_logits)

    def build_callbacks(self) -> dict[str, pytorch.PyTorchCallback]:
        return self.callbacks

    def build_training_data_loader(self) -> pytorch.DataLoader:
        settings = self.plan.settings
        order = StepOrder(
            self.tokens.sizes, settings.global_batch_size, settings.seed, settings.group_by_length
        )
        ranks, micro_batches = self.context.distributed.size, settings.gradient_accumulation_steps
        return training_loader(self.tokens, order, ranks, micro_batches)

    def build_validation_data_loader(self) -> pytorch.DataLoader:
        splits = {
            name: cached_tokens(examples, self.plan.encoder, self.plan.cache)
            for name, examples in self.supervisor.scores.splits.items()
        }
        budget = scoring_budget(self.context.device)
        return validation_loader(splits, budget, self.context.distributed.size)

    def train_batch(self, batch: Any, epoch_idx: int, batch_idx: int) -> dict[str, Any]:
        self.supervisor.begin_step(batch.rows)
        # Determined copies any tensor that we return to the host, which would stall a GPU.
        self.supervisor.losses.update(self.updater.update(batch))
        return {"learning_rate": self.plan.schedule.learning_rate(batch.done)}

    def evaluate_batch(self, batch: Any, batch_idx: int = 0) -> dict[str, Any]:
        if not (batch.filler or self.interrupted):
            device = self.context.device
            # On a CPU, the scores are those that the saved model gives, in fp32.
            precision = self.updater.compute.precision if device.type == "cuda" else "fp32"
            with autocast(device, precision):
                logits = self.model(batch.batch)
            self.supervisor.scores.update(batch, logits if logits.is_cuda else logits.cpu())
        return {}

    def get_batch_length(self, batch: Step | MicroBatch) -> int:
        micro_batches = batch.micro_batches if isinstance(batch, Step) else [batch]
        return sum(len(part.batch.rows) for part in micro_batches if not part.filler)
