"""The adapter that runs any of transformers' own models, on padded batches."""

import contextlib
import copy
import inspect
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from transformers.utils import logging

from nlptrials.data.examples import Ints
from nlptrials.data.tokens import Batch
from nlptrials.models.base import Graph, TextModel
from nlptrials.models.devices import to_device, without_cudnn_attention
from nlptrials.models.traceable import columns_of
from nlptrials.tasks.head import TaskHead


@contextlib.contextmanager
def quiet_transformers() -> Iterator[None]:
    """Hide transformers' progress bars and loading reports. We check and say the same things."""
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()


class PaddedModel(TextModel):
    def __init__(self, network: Any, tokenizer: Any, head: TaskHead) -> None:
        super().__init__()
        self.network, self.tokenizer, self.task_head = network, tokenizer, head
        self.saved_config: dict[str, Any] = {}  # Where config.json differs from the network's.
        config = network.config
        self.reads_segments = (
            "token_type_ids" in tokenizer.model_input_names
            and "token_type_ids" in inspect.signature(network.forward).parameters
            and getattr(config, "type_vocab_size", 2) > 1
        )
        self.padding_id = config.pad_token_id or 0
        # A head that reads the last position must never find padding there.
        reads_last = getattr(config, "summary_type", None) == "last"
        self.pads_left = reads_last and not head.token_layer
        self.reads_end_token = config.is_encoder_decoder and not head.token_layer  # T5, BART.

    def __reduce__(self) -> tuple[Any, ...]:
        """Made again from the network, as a family's parts are closures, which do not pickle."""
        state = {name: getattr(self, name) for name in ("training", "kernel", "scale", "shift")}
        return type(self), (self.network, self.tokenizer, self.task_head), state

    @property
    def output_layer(self) -> nn.Linear:
        layers = [module for module in self.network.modules() if isinstance(module, nn.Linear)]
        body = set(self.network.base_model.modules())
        if self.network in body:  # TorchScript reads each property, and forgives only this error.
            raise AttributeError("A transformer without a head has no output layer.")
        outputs = self.network.config.num_labels
        return [each for each in layers if each not in body and each.out_features == outputs][-1]

    @property
    def word_embeddings(self) -> nn.Embedding:
        embeddings: nn.Embedding = self.network.get_input_embeddings()
        return embeddings

    def use_compiler(self) -> None:
        self.network.compile(dynamic=True)

    def train(self, mode: bool = True) -> Self:
        # transformers' own `train` also looks for hub kernels, which raises on the lazy device.
        for module in self.modules():
            module.training = mode
        return self

    def sequence_logits(self, batch: Batch) -> Tensor:
        return self.padded_logits(batch, len(batch.lengths), int(batch.lengths.max()))

    @without_cudnn_attention()
    def padded_logits(self, batch: Batch, sequences: int, length: int) -> Tensor:
        """Pad the batch to [sequences, length]. Each added sequence is one padding token."""
        lengths = np.pad(batch.lengths, (0, sequences - len(batch.lengths)), constant_values=1)
        columns = np.arange(length)
        mask = (columns[::-1] if self.pads_left else columns) < lengths[:, None]

        def padded(values: Ints, padding: int) -> Tensor:
            table = np.full(mask.size, padding)
            table[np.flatnonzero(mask)[: len(values)]] = values
            return to_device(table.reshape(mask.shape), self.device)

        ids, segments = padded(batch.ids, self.padding_id), padded(batch.segments, 0)
        inputs = (ids, self.attention_mask(mask), segments)
        return self._by_end_tokens(*inputs) if self.reads_end_token else self._logits(*inputs)

    def _by_end_tokens(self, *inputs: Tensor) -> Tensor:
        """Such a head refuses a batch whose rows hold different numbers of end tokens."""
        counts = (inputs[0] == self.network.config.eos_token_id).sum(1)
        groups = [(counts == count).nonzero()[:, 0] for count in counts.unique()]
        logits = torch.cat([self._logits(*(each[rows] for each in inputs)) for rows in groups])
        return logits[torch.cat(groups).argsort()]

    def _call(self, network: Any, ids: Tensor, mask: Tensor, segments: Tensor) -> Any:
        more = {"token_type_ids": segments} if self.reads_segments else {}
        return network(input_ids=ids, attention_mask=mask, **more, return_dict=True)

    def _logits(self, *inputs: Tensor) -> Tensor:
        found = self._call(self.network, *inputs)
        outputs = [found[name] for name in self.task_head.outputs]
        return torch.stack(outputs, -1) if len(outputs) > 1 else outputs[0]

    @without_cudnn_attention()
    def token_states(self, batch: Batch) -> Tensor:
        """[sequences, longest, hidden], padded on the right."""
        return self.states_graph(False)(*self.padded_inputs(batch))

    def states_graph(self, remove_padding: bool) -> Graph:
        return lambda *inputs: self._call(self.network.base_model, *inputs).last_hidden_state

    def graph(self, remove_padding: bool) -> Graph:
        def padded_on_the_left(ids: Tensor, mask: Tensor, segments: Tensor) -> Tensor:
            length = torch.ones_like(ids).sum(1, keepdim=True)  # A trace would fix `shape`.
            order = (columns_of(ids) + mask.sum(1, keepdim=True)) % length
            return self._logits(*(each.gather(1, order) for each in (ids, mask, segments)))

        if self.reads_end_token and hasattr(self.network, "classification_head"):
            return self._at_last_end_token
        return padded_on_the_left if self.pads_left else self._logits

    def _at_last_end_token(self, ids: Tensor, mask: Tensor, segments: Tensor) -> Any:
        """Traced, transformers' own head would give a row the end token of its neighbour."""
        network = self.network
        shift = getattr(network, "_shift_right", None)  # BART's body does this for itself.
        more = {"decoder_input_ids": shift(ids)} if shift else {}
        states = network.base_model(input_ids=ids, attention_mask=mask, use_cache=False, **more)[0]
        ends = (ids == network.config.eos_token_id).long()
        last = ends * (ends.cumsum(1) == ends.sum(1, keepdim=True)).long()
        return network.classification_head((states * last[:, :, None].type_as(states)).sum(1))

    def refusal(self, form: str, remove_padding: bool) -> str | None:
        return None if form == "transformers" else super().refusal(form, remove_padding)

    def attention_mask(self, real: NDArray[np.bool_]) -> Tensor:
        return to_device(real.astype(np.int64), self.device)

    def write(self, folder: Path, weights: Mapping[str, Tensor], max_length: int) -> None:
        own = {name.removeprefix("network."): tensor for name, tensor in weights.items()}
        self._describe_batches(max_length)
        with quiet_transformers():
            self.network.save_pretrained(folder, state_dict=own)
            self.tokenizer.save_pretrained(folder)
            if self.saved_config:
                config = copy.deepcopy(self.network.config)
                config.update(self.saved_config)
                config.save_pretrained(folder)

    def _describe_batches(self, max_length: int) -> None:
        """Make the saved tokenizer pad and truncate as training did."""
        settings = {
            "model_max_length": max_length,
            "padding_side": "left" if self.pads_left else "right",
            "truncation_side": "right",
        }
        for name, value in settings.items():
            setattr(self.tokenizer, name, value)
        self.tokenizer.init_kwargs |= settings  # Only these are saved.
        self.tokenizer.backend_tokenizer.no_padding()
        self.tokenizer.backend_tokenizer.no_truncation()
