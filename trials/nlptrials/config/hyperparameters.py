"""The `hyperparameters` section, with one value for each setting."""

from collections.abc import Mapping
from types import SimpleNamespace
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationInfo,
    create_model,
)
from pydantic import field_validator as validator

from nlptrials import plugins
from nlptrials.config.section import Section, built_in_or_plugged
from nlptrials.errors import UserError

HUGE = 10**12  # A limit for numbers that are multiplied or squared, so that they stay finite.
LOSSES = ("cross_entropy", "mse", "kl_div")

EMBEDDING_WORDS = ("teacher", "random")  # Any other `embeddings` is a file.
Precision = Literal["auto", "fp32", "bf16", "fp16"]
Pooling = Literal["first", "mean", "cls", "max", "last"]
Truncation = Literal["head", "head_tail", "windows"]
Weighting = Literal["softened", "balanced"]


class Hyperparameters(Section):
    """docs/configuration.md explains each key.

    A parsed section holds what the user gave. recipe/ sets the rest, and may put another value in
    place of a default here, so training reads a plan's settings and never these.
    """

    model_config = ConfigDict(extra="allow")  # For plug-ins' keys, which `parse` checks.

    plugins: list[str] | None = None
    callbacks: list[str] | None = None
    first_trial: Literal["recipe"] | None = None
    trial: str | None = None
    model_name_or_path: str | None = None
    tokenizer_name: str | None = None
    model_type: str | None = None
    head: str | None = None
    pooling: Pooling | None = None
    prefix: str | None = None
    pairs: Literal["apart", "aligned", "together"] | None = None
    probe: bool | None = None  # None is `auto`.
    probe_scale: Annotated[float, Field(gt=0, le=1)] | None = None
    names_as_rows: bool | None = None
    dropout: Annotated[float, Field(ge=0, lt=1)] | None = None
    embeddings: str | None = None
    embedding_size: PositiveInt | None = None
    hidden_size: PositiveInt | None = None

    max_seq_length: Annotated[int, Field(ge=4)] = 128
    truncation: Truncation = "head"
    max_windows: PositiveInt = 16
    doc_stride: NonNegativeInt | None = None

    global_batch_size: PositiveInt = 32
    gradient_accumulation_steps: PositiveInt = 1
    group_by_length: bool = False
    class_weights: Weighting | Literal[False] | dict[str, NonNegativeFloat] | None = None
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0

    learning_rate: PositiveFloat = 5e-5
    weight_decay: NonNegativeFloat = 0.01
    adam_epsilon: PositiveFloat = 1e-8
    max_grad_norm: NonNegativeFloat = 1.0

    epochs: Annotated[float, Field(ge=0, le=HUGE)] | None = None
    num_training_steps: PositiveInt | None = None
    warmup_ratio: Annotated[float, Field(ge=0, le=1)] = 0.1
    num_warmup_steps: NonNegativeInt | None = None
    schedule: Literal["linear", "cosine", "constant", "cyclic"] = "linear"
    cycle_epochs: Annotated[float, Field(gt=0, le=HUGE)] = 1.0

    validation_interval: PositiveInt | Literal["epoch", "end"] | None = None
    validation_steps: list[PositiveInt] = Field(default_factory=list)
    checkpoint_interval: PositiveInt | None = None
    patience: PositiveInt | None = None

    calibrate: bool | None = None
    target_precision: Annotated[float, Field(gt=0, lt=1)] | None = None

    teacher: str | None = None
    loss: str | None = None
    temperature: Annotated[float, Field(gt=0, le=HUGE)] | None = None
    alpha: Annotated[float, Field(ge=0, le=1)] | None = None
    augment: Annotated[float, Field(ge=0, le=1000)] | None = None

    precision: Precision = "auto"
    backend: Literal["eager", "compile", "lazy"] = "eager"
    kernel: Literal["auto", "native", "onednn"] = "auto"
    remove_padding: bool = True
    cuda_graphs: bool = True
    lora_rank: PositiveInt | None = None

    @classmethod
    def parse(cls, where: str, values: Any) -> Self:
        reserved = cls.model_fields.keys()
        if not isinstance(values, Mapping) or values.keys() <= reserved:
            return super().parse(where, values)
        fields: dict[str, Any] = {
            key: (Any if default is None else type(default), default)
            for key, default in plugins.declared().items()
            if key not in reserved
        }
        cls.refuse_unknown(where, values, [*cls.model_fields, *fields])
        theirs = {key: value for key, value in values.items() if key in fields}
        checked = create_model("Plugged", __base__=Section, **fields).parse(where, theirs)
        built_in = {key: value for key, value in values.items() if key not in fields}
        return cls.validated(where, built_in | checked.model_dump(exclude_unset=True))

    def given(self) -> dict[str, Any]:
        """The keys that have been set. `null` and `auto` leave a key to the recipe."""
        return self.model_dump(exclude_unset=True, exclude_none=True)

    @property
    def shrinks_probe(self) -> bool:
        return self.probe_scale is not None and self.probe_scale < 1

    @property
    def plugged_trial(self) -> str | None:
        return None if self.trial == "default" else self.trial

    @property
    def plugged_head(self) -> str | None:
        return None if self.head == "default" else self.head

    @property
    def pools(self) -> bool:
        """Whether the output layer reads a sentence embedding, and not the family's own head."""
        return self.pooling not in (None, "first") and not self.plugged_head

    @property
    def may_probe(self) -> bool:
        if self.plugged_head or self.tokenizer_name or self.backend == "lazy":
            return False
        return self.probe is not False

    @property
    def asks_for_probe(self) -> bool:
        return bool(self.probe) or self.epochs == 0

    @property
    def comparison(self) -> str | None:
        """How a pair is read, if the head compares its two texts."""
        return None if self.pairs == "together" else self.pairs

    @property
    def plugged_loss(self) -> str | None:
        return None if self.loss in LOSSES else self.loss

    def declared_by(self, plugin: Any) -> SimpleNamespace:
        """The `settings` that a plug-in is made with."""
        return SimpleNamespace(**plugins.settings_of(plugin, self.model_dump(exclude_none=True)))

    def check_ranks(self, ranks: int) -> None:
        if ranks > 1 and self.backend == "lazy":
            raise UserError("backend: lazy trains on one rank. Use one slot, or another backend.")

    @validator("probe", mode="before")
    @classmethod
    def _auto_is_unset(cls, probe: Any) -> Any:
        if probe == "auto":
            return None
        if isinstance(probe, str):
            raise ValueError("write true, false or auto")
        return probe

    @validator("loss")
    @classmethod
    def _known_loss(cls, name: str | None) -> str | None:
        return built_in_or_plugged("loss", name, LOSSES)

    @validator("head", "trial")
    @classmethod
    def _known_class(cls, name: str | None, info: ValidationInfo) -> str | None:
        return built_in_or_plugged(str(info.field_name), name, ("default",))

    @validator("callbacks", mode="before")
    @classmethod
    def _names_of_callbacks(cls, names: Any) -> Any:
        listed = names if isinstance(names, list | tuple | None) else [names]
        if not all(isinstance(name, str) for name in listed or ()):
            raise ValueError("list names here, and pass objects as run(..., callbacks=[...])")
        return listed

    @validator("class_weights", mode="before")
    @classmethod
    def _keys_are_text(cls, weights: Any) -> Any:
        if weights is None or weights is False or weights in get_args(Weighting):
            return weights
        if isinstance(weights, dict) and all(
            isinstance(weight, int | float) and weight >= 0 for weight in weights.values()
        ):
            return {str(label): weight for label, weight in weights.items()}
        raise ValueError(
            "write softened, balanced, false, or {type: const, val: {LABEL: WEIGHT}}, none negative"
        )
