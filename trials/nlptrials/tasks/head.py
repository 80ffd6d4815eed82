"""A task's head: the layers between a transformer's last states and the task's logits."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class TaskHead:
    """The names are transformers' own, so that a trained model opens there too."""

    architecture: str = "ForSequenceClassification"  # How the model's class name ends.
    outputs: tuple[str, ...] = ("logits",)  # Several are stacked along the last dimension.
    labels: tuple[str, ...] = ("value",)  # For config.json, when the task has no labels.
    token_layer: str | None = None  # The linear layer of a head that scores every token.

    @property
    def axes(self) -> tuple[str, ...]:
        """The dimensions of an output whose size follows the input's."""
        return ("batch", "length") if self.token_layer else ("batch",)

    @property
    def reads_whole_texts(self) -> bool:
        """Whether it gives one answer for a row, and not one for each token."""
        return self.token_layer is None


TAGGING_HEAD = TaskHead("ForTokenClassification", token_layer="classifier")
