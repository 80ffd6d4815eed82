"""One optimizer step: precision, micro-batches, clipping and AdamW."""

import contextlib
import dataclasses
from typing import Any

import numpy as np
import torch
from determined import pytorch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from nlptrials.config.hyperparameters import Hyperparameters
from nlptrials.data.tokens import Batch
from nlptrials.errors import UserError
from nlptrials.models.base import TextModel
from nlptrials.models.devices import autocast, fastest_precision
from nlptrials.models.kernels import fastest_kernel, has_onednn
from nlptrials.training.loaders import MicroBatch, Step
from nlptrials.training.objective import Objective
from nlptrials.training.plan import Plan


@dataclasses.dataclass(frozen=True)
class Compute:
    precision: str
    kernel: str


def choose_compute(plan: Plan, model: TextModel, device: torch.device) -> Compute:
    settings = plan.settings
    precision = fastest_precision(device) if settings.precision == "auto" else settings.precision
    eager_fp32 = (device.type, settings.backend, precision) == ("cpu", "eager", "fp32")
    if not (eager_fp32 and model.has_kernel_choice):
        return Compute(precision, "native")
    if settings.kernel == "onednn" and not has_onednn():
        raise UserError("This build of torch has no oneDNN. Remove hyperparameters.kernel.")
    kernel = fastest_kernel(plan.cache) if settings.kernel == "auto" else settings.kernel
    return Compute(precision, kernel)


def make_optimizer(model: nn.Module, settings: Hyperparameters) -> torch.optim.Optimizer:
    decayed: list[Tensor] = []
    exempt: list[Tensor] = []
    for name, weight in model.named_parameters():
        # Norms have one dimension. XLNet's attention biases have two.
        (exempt if weight.ndim < 2 or name.endswith("bias") else decayed).append(weight)
    groups = [
        {"params": decayed, "weight_decay": settings.weight_decay},
        {"params": exempt, "weight_decay": 0.0},
    ]
    if settings.backend == "lazy":
        from nlptrials.models.lazy import LazyAdamW

        return LazyAdamW(groups, settings.learning_rate, settings.adam_epsilon)
    return torch.optim.AdamW(groups, settings.learning_rate, eps=settings.adam_epsilon, fused=True)


class Updater(pytorch.PyTorchCallback):
    """As a callback, it keeps the precision, the kernel and fp16's loss scale in checkpoints."""

    def __init__(
        self,
        context: pytorch.PyTorchTrialContext,
        plan: Plan,
        model: TextModel,
        objective: Objective,
        probe: Batch,
    ) -> None:
        self.plan, self.model, self.device = plan, model, context.device
        self.rank, self.ranks = context.distributed.rank, context.distributed.size
        compute = choose_compute(plan, model, self.device) if self.rank == 0 else None
        self._use(context.distributed.broadcast(compute))
        self.objective = objective
        if self.ranks > 1:
            _freeze_unused(model.to(self.device), probe)
        self.wrapped = context.wrap_model(model)
        self.optimizer = context.wrap_optimizer(make_optimizer(model, plan.settings))
        if self.ranks > 1:
            # DDP regroups gradients after its first pass, which changes the order of their sums.
            # Left to happen in training, a resumed run would round differently.
            self.wrapped(probe).sum().backward()
            model.zero_grad()

    def _use(self, compute: Compute) -> None:
        self.compute, self.model.kernel = compute, compute.kernel
        self.scaler = torch.GradScaler(self.device.type, enabled=compute.precision == "fp16")

    def update(self, step: Step) -> Tensor:
        """Returns this rank's part of the step's mean loss, without waiting for the device."""
        self._reseed(step.done)
        loss = torch.zeros((), device=self.device)
        for part in step.micro_batches:
            with self._synchronising(part is step.micro_batches[-1]):
                share = self._loss(part) / step.rows
                self.scaler.scale(share * self.ranks).backward()  # DDP averages over the ranks.
            loss = loss + share.detach()
        if limit := self.plan.settings.max_grad_norm:
            self.scaler.unscale_(self.optimizer)
            self._clip(limit)
        for group in self.optimizer.param_groups:
            group["lr"] = self.plan.schedule.learning_rate(step.done)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()
        return loss

    def _clip(self, limit: float) -> None:
        if self.device.type == "lazy":
            from nlptrials.models.lazy import clip_gradients

            clip_gradients(self.model.parameters(), limit)
        else:
            nn.utils.clip_grad_norm_(self.model.parameters(), limit)

    def _loss(self, part: MicroBatch) -> Tensor:
        with autocast(self.device, self.compute.precision):
            logits = self.wrapped(part.batch)
        loss = self.objective.losses(logits, part.batch).sum()
        return loss * 0.0 if part.filler else loss

    def _synchronising(self, last: bool) -> contextlib.AbstractContextManager[Any]:
        if isinstance(self.wrapped, DistributedDataParallel) and not last:
            return self.wrapped.no_sync()
        return contextlib.nullcontext()

    def _reseed(self, done: int) -> None:
        # Determined saves only the chief's RNG, and validation draws from it, so each step reseeds.
        sequence = np.random.SeedSequence([self.plan.settings.seed, done, self.rank])
        seed = int(sequence.generate_state(1)[0])
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.manual_seed(seed)

    def state_dict(self) -> dict[str, Any]:
        return {"compute": dataclasses.asdict(self.compute), "scaler": self.scaler.state_dict()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        compute = Compute(**state_dict["compute"])
        usable = self.device.type == "cpu" and has_onednn()
        self._use(compute if usable else Compute(compute.precision, "native"))
        self.scaler.load_state_dict(state_dict["scaler"])


def _freeze_unused(model: nn.Module, probe: Batch) -> None:
    """DDP fails on a weight that gets no gradient, such as a pooler that no head reads."""
    model(probe).sum().backward()
    for weight in model.parameters():
        weight.requires_grad_(weight.grad is not None)
    model.zero_grad()
