"""One optimizer step: precision, micro-batches, clipping and AdamW."""

import contextlib
import dataclasses
import math
from typing import Any

import numpy as np
import torch
from determined import pytorch
from torch import Tensor, nn

from nlptrials import console
from nlptrials.config.hyperparameters import Hyperparameters
from nlptrials.data.batching import StepOrder
from nlptrials.data.tokens import Batch, Tokens
from nlptrials.errors import UserError
from nlptrials.models.base import TextModel
from nlptrials.models.bounded import Shapes
from nlptrials.models.devices import autocast, fastest_precision
from nlptrials.models.kernels import fastest_kernel, has_onednn
from nlptrials.models.lora import add_adapters
from nlptrials.models.packed import PackedModel, packed_body
from nlptrials.models.used_rows import keep_moments_by_row, use_rows
from nlptrials.recipe.plan import Plan
from nlptrials.training.few_shapes import FewShapes
from nlptrials.training.loaders import MicroBatch, Step
from nlptrials.training.objective import Objective

CLIP_EPSILON = 1e-6  # That of `clip_grad_norm_`.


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
        tokens: Tokens,
        subclassed: bool,
    ) -> None:
        """A `subclassed` trial may feed other tokens, freeze layers or hook into the step."""
        self.tokens, self.subclassed, self.body = tokens, subclassed, packed_body(model)
        self.one_row = one_row = tokens.batch(np.zeros(1, np.int64))
        self.plan, self.model, self.context, self.device = plan, model, context, context.device
        self.rank, self.ranks = context.distributed.rank, context.distributed.size
        compute = choose_compute(plan, model, self.device) if self.rank == 0 else None
        self._use(context.distributed.broadcast(compute))
        self.objective = objective
        if plan.settings.lora_rank:
            add_adapters(model, plan.settings)
        self.words = (
            use_rows(self.body, tokens.used_ids()) if self.body and not subclassed else None
        )
        if self.ranks > 1:
            _freeze_unused(model.to(self.device), one_row)
        self.wrapped: Any = context.wrap_model(model)
        self.optimizer = context.wrap_optimizer(make_optimizer(model, plan.settings))
        if self.body:
            keep_moments_by_row(self.optimizer, self.body.parts.words)
        self.loss: Tensor | None = None  # Of this step, once `update` has run.
        self._done = 0
        self._rate_scales = [1.0 for _ in self.optimizer.param_groups]
        self._trainable = [weight for weight in model.parameters() if weight.requires_grad]
        if self.ranks > 1:
            # DDP regroups gradients after its first step, which changes the order of their sums.
            # Left to happen in training, a resumed run would round differently.
            self.wrapped(one_row).sum().backward()
            model.zero_grad()

    def _use(self, compute: Compute) -> None:
        self.compute, self.model.kernel = compute, compute.kernel
        self.scaler = torch.GradScaler(self.device.type, enabled=compute.precision == "fp16")
        self.few_shapes: FewShapes | None = None  # Set up by the first step.

    def on_trial_startup(self, first_batch_idx: int, checkpoint_uuid: str | None) -> None:
        """Takes in what a trial subclass's `__init__` has changed."""
        if self.context.lr_schedulers:
            raise UserError("hyperparameters.schedule sets the rate. Remove wrap_lr_scheduler.")
        if self.ranks > 1 and not all(weight.requires_grad for weight in self._trainable):
            raise UserError("On several ranks, freeze weights in build_model, not in __init__.")
        peak = self.plan.settings.learning_rate
        self._rate_scales = [group["lr"] / peak for group in self.optimizer.param_groups]

    def begin_step(self, done: int) -> float:
        """Seed torch and set the learning rate, which it returns."""
        self.loss, self._done = None, done
        if done == 0 and (scale := self.plan.settings.probe_scale):
            # Only now, as the probe itself is validated, and may be kept, at step 0.
            for weight in self.model.output_layer.parameters():
                weight.detach().mul_(scale)
        if self.body and not self.few_shapes and self.plan.settings.backend == "eager":
            self.few_shapes = self._start_few_shapes(self.body)
        self._seed()
        rate = self.plan.schedule.learning_rate(done)
        for group, scale in zip(self.optimizer.param_groups, self._rate_scales, strict=True):
            group["lr"] = rate * scale
        return rate

    def _seed(self) -> None:
        # Determined saves only the chief's RNG, and validation draws from it, so each step reseeds.
        sequence = np.random.SeedSequence([self.plan.settings.seed, self._done, self.rank])
        seed = int(sequence.generate_state(1)[0])
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.manual_seed(seed)

    def _start_few_shapes(self, body: PackedModel) -> FewShapes:
        settings, precision = self.plan.settings, self.compute.precision
        parts = self.ranks * settings.gradient_accumulation_steps
        # Shards are even in tokens, and so not in rows.
        rows = min(settings.global_batch_size, math.ceil(2 * settings.global_batch_size / parts))
        shapes = Shapes.of(
            self.tokens.sizes, rows, settings.max_seq_length, settings.group_by_length
        )
        few_shapes = FewShapes(body, shapes, precision, self.one_row)
        wanted = settings.cuda_graphs and parts == 1 and precision != "fp16"
        if few_shapes.is_on and wanted and self.subclassed:
            console.say("The trial is a subclass, so its steps are not replayed as CUDA graphs.")
        elif few_shapes.is_on and wanted:
            few_shapes.use_graphs(
                self.optimizer, self._apply_gradients, self._seed, self._largest_batch()
            )
        return few_shapes

    def _largest_batch(self) -> list[Batch]:
        """Of the steps that are left, with its rows in two orders."""
        settings, sizes = self.plan.settings, self.tokens.sizes
        order = StepOrder(
            sizes, settings.global_batch_size, settings.seed, settings.group_by_length
        )
        rows = order.largest(range(self._done, max(self.plan.schedule.steps, self._done + 1)))
        return [self.tokens.batch(rows), self.tokens.batch(rows[::-1].copy())]

    def on_trial_shutdown(self) -> None:
        """Determined calls it however the training ends."""
        if self.few_shapes:
            self.few_shapes.release()

    def record(self) -> dict[str, Any]:
        """How the steps are computed, for result.json."""
        graphs = self.few_shapes.record() if self.few_shapes else {}
        return dataclasses.asdict(self.compute) | graphs

    def update(self, step: Step) -> Tensor:
        """Return a loss whose mean over the ranks is the step's, without waiting for the device."""
        self.loss = self._gradients_or_fall_back(step)
        replay = self.few_shapes.replayed_update() if self.few_shapes else None
        with self.words.decaying(self.optimizer) if self.words else contextlib.nullcontext():
            (replay or self._apply_gradients)()
        self.optimizer.zero_grad()
        return self.loss

    def _gradients_or_fall_back(self, step: Step) -> Tensor:
        """No weight has changed yet, so one rank can take the step again in a plainer way."""
        while self.few_shapes and self.few_shapes.is_on and self.ranks == 1:
            try:
                return self._gradients(step)
            except UserError:
                raise
            except Exception as error:
                self.few_shapes.fall_back(error)
            self.optimizer.zero_grad()
            self._seed()
        return self._gradients(step)

    def _gradients(self, step: Step) -> Tensor:
        loss = torch.zeros((), device=self.device)
        for part in step.micro_batches:
            syncs = self.ranks == 1 or part is step.micro_batches[-1]
            with contextlib.nullcontext() if syncs else self.wrapped.no_sync():
                share = self._loss(part) / step.rows * self.ranks  # DDP averages over the ranks.
                self.scaler.scale(share).backward()
            loss = loss + share.detach()
        if self.few_shapes:
            self.few_shapes.finish_backward()
        return loss

    def _apply_gradients(self) -> None:
        limit = self.plan.settings.max_grad_norm
        if limit and self._optimizer_can_clip():
            return self._step_clipped(limit)
        if limit:
            self.scaler.unscale_(self.optimizer)
            self._clip(limit)
        self.scaler.step(self.optimizer)
        self.scaler.update()

    def _optimizer_can_clip(self) -> bool:
        """A subclass may have another optimizer, and a captured step cannot branch on the norm."""
        if self.subclassed or self.scaler.is_enabled():
            return False
        return self.device.type == "cpu" and not (self.few_shapes and self.few_shapes.is_on)

    def _step_clipped(self, limit: float) -> None:
        """Fused AdamW divides by `grad_scale` as it reads the gradients, which saves a pass."""
        gradients = [weight.grad for weight in self._trainable if weight.grad is not None]
        scale = (nn.utils.get_total_norm(gradients) + CLIP_EPSILON) / limit
        vars(self.optimizer)["grad_scale"] = None if scale <= 1 else scale
        self.optimizer.step()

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

    def state_dict(self) -> dict[str, Any]:
        return {"compute": dataclasses.asdict(self.compute), "scaler": self.scaler.state_dict()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        compute = Compute(**state_dict["compute"])
        usable = self.device.type == "cpu" and has_onednn()
        self._use(compute if usable else Compute(compute.precision, "native"))
        self.scaler.load_state_dict(state_dict["scaler"])


def _freeze_unused(model: nn.Module, one_row: Batch) -> None:
    """DDP fails on a weight that gets no gradient, such as a pooler that no head reads."""
    model(one_row).sum().backward()
    for weight in model.parameters():
        weight.requires_grad_(weight.grad is not None)
    model.zero_grad()
