"""A plug-in's network or head, with our output layer on top."""

import functools
import json
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from safetensors.torch import save_file
from tokenizers import Tokenizer
from torch import Tensor, nn

from nlptrials import plugins
from nlptrials.config.hyperparameters import Hyperparameters
from nlptrials.data.tokens import Batch
from nlptrials.errors import UserError
from nlptrials.models.base import Graph, TextModel, read_weights
from nlptrials.models.devices import to_device, without_cudnn_attention
from nlptrials.models.source import HEAD_FILE as HEAD_FILE
from nlptrials.models.source import Source
from nlptrials.models.spec import FamilySpec
from nlptrials.models.words import mask_token_of
from nlptrials.tasks import Task

if TYPE_CHECKING:
    from nlptrials.models.padded import PaddedModel


class Family(plugins.Plugin, nn.Module):
    """Made from `(vocab_size, settings)`. `forward(ids, mask, segments)` gives [batch, width].

    Each input is int64 [batch, length], padded on the right. `mask` is 1 for a real token.
    """

    role = "family"
    width: int

    @classmethod
    def family_spec(cls) -> FamilySpec:
        source = functools.partial(FamilySource, cls)
        name = f"a new {cls.name}"
        return FamilySpec(
            cls.name,
            new=lambda new: source(name, new.tokenizer()),
            open=source,
            defaults={"learning_rate": 1e-3, "precision": "fp32", **cls.defaults},
        )


class Head(plugins.Plugin, nn.Module):
    """Made from `(hidden_size, settings)`. `forward(states, mask)` gives [batch, width].

    `states` are a transformer's last, [batch, length, hidden_size], padded on the right.
    """

    role = "head"
    width: int


def made(plugin: Any, size: int, settings: Hyperparameters) -> Family | Head:
    module: Family | Head = plugin(size, settings.declared_by(plugin))
    if not isinstance(getattr(module, "width", None), int):
        raise UserError(
            f"The {plugin.role} {plugin.name} must set self.width to the number of its features."
        )
    return module


class _Plugged(TextModel):
    def __init__(self, features: Any, task: Task) -> None:
        super().__init__()
        self.features, self.output = features, nn.Linear(features.width, task.outputs)

    @property
    def output_layer(self) -> nn.Linear:
        return self.output

    def restore(self, file: Path) -> None:
        """Load the plug-in's weights, and the output layer's too if its size is unchanged."""
        saved, new = read_weights(file), self.state_dict()
        if saved["output.bias"].shape != self.output.bias.shape:
            saved |= {name: new[name] for name in ("output.weight", "output.bias")}
        shapes = [{k: v.shape for k, v in _own(each).items()} for each in (saved, new)]
        if differing := sorted(shapes[0].items() ^ shapes[1].items()):
            raise UserError(
                f"{file} does not fit {type(self.features).__name__}: {differing[0][0]} differs. "
                "Use the code and the sizes that it was trained with."
            )
        self.load_state_dict(new | saved)


def _own(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    # Copies, as safetensors refuses tensors that share their memory.
    return {k: v.contiguous().clone() for k, v in weights.items() if not k.startswith("body.")}


class FamilyModel(_Plugged):
    def __init__(self, features: Family | Head, task: Task, tokenizer: Tokenizer) -> None:
        super().__init__(features, task)
        self.tokenizer, self.reads_segments = tokenizer, bool(task.schema.pairs)

    @property
    def word_embeddings(self) -> nn.Embedding | None:
        return next((each for each in self.modules() if isinstance(each, nn.Embedding)), None)

    @without_cudnn_attention()
    def sequence_logits(self, batch: Batch) -> Tensor:
        return self.graph(False)(*self.padded_inputs(batch))

    def graph(self, remove_padding: bool) -> Graph:
        return lambda *inputs: self.output(self.features(*inputs))

    def write(self, folder: Path, weights: Mapping[str, Tensor], max_length: int) -> None:
        save_file(_own(weights), folder / "model.safetensors")
        self.tokenizer.save(str(folder / "tokenizer.json"))
        (folder / "config.json").write_text(json.dumps({"model_type": self.features.name}))


class FamilySource(Source):
    def __init__(
        self, family: type[Family], name: str, tokenizer: Tokenizer, saved: Path | None = None
    ) -> None:
        self.family, self.model_type = family, family.name
        self.name, self.tokenizer, self.saved = name, tokenizer, saved
        self.mask_token = mask_token_of(tokenizer)

    def build(self, task: Task, settings: Hyperparameters) -> TextModel:
        features = made(self.family, self.tokenizer.get_vocab_size(), settings)
        model = FamilyModel(features, task, self.tokenizer)
        if self.saved:
            model.restore(self.saved / "model.safetensors")
        return model


class HeadedModel(_Plugged):
    def __init__(self, body: "PaddedModel", head: nn.Module, task: Task) -> None:
        super().__init__(head, task)
        self.body, self.reads_segments, self.padding_id = body, body.reads_segments, body.padding_id
        if getattr(body.network, "pooler", None) is not None:  # The head takes its place.
            body.network.pooler.requires_grad_(False)

    @property
    def word_embeddings(self) -> nn.Embedding | None:
        return self.body.word_embeddings

    @property
    def has_kernel_choice(self) -> bool:
        return self.body.has_kernel_choice

    @without_cudnn_attention()
    def sequence_features(self, batch: Batch) -> Tensor:
        self.body.kernel = self.kernel
        mask = to_device(batch.real, self.device).long()
        features: Tensor = self.features(self.body.token_states(batch), mask)
        return features

    def sequence_logits(self, batch: Batch) -> Tensor:
        logits: Tensor = self.output(self.sequence_features(batch))
        return logits

    def graph(self, remove_padding: bool) -> Graph:
        states = self.body.states_graph(remove_padding)
        return lambda *inputs: self.output(self.features(states(*inputs), inputs[1]))

    def refusal(self, form: str, remove_padding: bool) -> str | None:
        if form == "transformers":
            return super().refusal(form, remove_padding)
        return self.body.refusal(form, remove_padding)

    def write(self, folder: Path, weights: Mapping[str, Tensor], max_length: int) -> None:
        self.write_body(folder, weights, max_length)
        save_file(_own(weights), folder / HEAD_FILE)

    def write_body(self, folder: Path, weights: Mapping[str, Tensor], max_length: int) -> None:
        body = {k.removeprefix("body."): v for k, v in weights.items() if k.startswith("body.")}
        self.body.write(folder, body, max_length)
