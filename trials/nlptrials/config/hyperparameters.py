"""The `hyperparameters` section, with one value for each setting."""

from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from pydantic import field_validator as validator

from nlptrials.config.section import Section

DEFAULT_EPOCHS = 3

Precision = Literal["auto", "fp32", "bf16", "fp16"]
Truncation = Literal["head", "head_tail", "windows"]


class Hyperparameters(Section):
    """docs/configuration.md explains each key. A family may have other defaults."""

    model_name_or_path: str | None = None
    tokenizer_name: str | None = None
    model_type: str | None = None
    dropout: Annotated[float, Field(ge=0, lt=1)] | None = None
    embeddings: str | None = None
    embedding_size: PositiveInt | None = None
    hidden_size: PositiveInt | None = None

    max_seq_length: Annotated[int, Field(ge=4)] = 128
    truncation: Truncation = "head"
    max_windows: PositiveInt = 16

    global_batch_size: PositiveInt = 32
    gradient_accumulation_steps: PositiveInt = 1
    group_by_length: bool = False
    class_weights: Literal["balanced"] | dict[str, NonNegativeFloat] | None = None
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0

    learning_rate: PositiveFloat = 5e-5
    weight_decay: NonNegativeFloat = 0.01
    adam_epsilon: PositiveFloat = 1e-8
    max_grad_norm: NonNegativeFloat = 1.0

    epochs: PositiveFloat | None = None
    num_training_steps: PositiveInt | None = None
    warmup_ratio: Annotated[float, Field(ge=0, le=1)] = 0.1
    num_warmup_steps: NonNegativeInt | None = None
    schedule: Literal["linear", "cosine", "constant", "cyclic"] = "linear"
    cycle_epochs: PositiveFloat = 1.0

    validation_interval: PositiveInt | None = None
    validation_steps: list[PositiveInt] = Field(default_factory=list)
    checkpoint_interval: PositiveInt | None = None
    patience: PositiveInt | None = None

    teacher: str | None = None
    loss: Literal["cross_entropy", "mse", "kl_div"] | None = None
    temperature: PositiveFloat | None = None
    alpha: Annotated[float, Field(ge=0, le=1)] | None = None
    augment: Annotated[float, Field(ge=0, le=1000)] | None = None

    precision: Precision = "auto"
    backend: Literal["eager", "compile", "lazy"] = "eager"
    kernel: Literal["auto", "native", "onednn"] = "auto"
    remove_padding: bool = True

    @validator("class_weights", mode="before")
    @classmethod
    def _keys_are_text(cls, weights: Any) -> Any:
        if weights is None or weights == "balanced":
            return weights
        if isinstance(weights, dict) and all(
            isinstance(weight, int | float) and weight >= 0 for weight in weights.values()
        ):
            return {str(label): weight for label, weight in weights.items()}
        raise ValueError("write balanced, or {type: const, val: {LABEL: WEIGHT}}, none negative")
