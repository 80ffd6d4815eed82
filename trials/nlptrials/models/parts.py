"""Where BERT, RoBERTa and DistilBERT keep their weights, and how their heads differ.

The names are those of the checkpoints' tensors, which outlast transformers' code.
"""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor, nn
from torch.nn import functional

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": functional.gelu,
    "gelu_new": partial(functional.gelu, approximate="tanh"),
    "gelu_pytorch_tanh": partial(functional.gelu, approximate="tanh"),
    "relu": functional.relu,
}


@dataclasses.dataclass(frozen=True)
class LayerParts:
    query: nn.Linear
    key: nn.Linear
    value: nn.Linear
    project: nn.Linear
    attention_norm: nn.LayerNorm
    expand: nn.Linear
    contract: nn.Linear
    output_norm: nn.LayerNorm


@dataclasses.dataclass(frozen=True)
class EncoderParts:
    words: nn.Embedding
    positions: nn.Embedding
    segments: nn.Embedding | None
    norm: nn.LayerNorm
    layers: list[LayerParts]
    head: Callable[[Tensor], Tensor]  # From first tokens [sequences, hidden] to logits.
    heads: int
    activation: str
    hidden_dropout: float
    attention_dropout: float
    projection_dropout: float


def _bert_like(network: Any, head: Callable[[Tensor], Tensor]) -> EncoderParts:
    embeddings, config = network.base_model.embeddings, network.config
    return EncoderParts(
        words=embeddings.word_embeddings,
        positions=embeddings.position_embeddings,
        segments=embeddings.token_type_embeddings,
        norm=embeddings.LayerNorm,
        layers=[
            LayerParts(
                query=layer.attention.self.query,
                key=layer.attention.self.key,
                value=layer.attention.self.value,
                project=layer.attention.output.dense,
                attention_norm=layer.attention.output.LayerNorm,
                expand=layer.intermediate.dense,
                contract=layer.output.dense,
                output_norm=layer.output.LayerNorm,
            )
            for layer in network.base_model.encoder.layer
        ],
        head=head,
        heads=config.num_attention_heads,
        activation=config.hidden_act,
        hidden_dropout=config.hidden_dropout_prob,
        attention_dropout=config.attention_probs_dropout_prob,
        projection_dropout=config.hidden_dropout_prob,
    )


def bert(network: Any) -> EncoderParts:
    def head(first: Tensor) -> Any:
        return network.classifier(network.dropout(network.bert.pooler.dense(first).tanh()))

    return _bert_like(network, head)


def roberta(network: Any) -> EncoderParts:
    return _bert_like(network, lambda x: network.classifier(x[:, None]))


def distilbert(network: Any) -> EncoderParts:
    embeddings, config = network.base_model.embeddings, network.config
    return EncoderParts(
        words=embeddings.word_embeddings,
        positions=embeddings.position_embeddings,
        segments=None,
        norm=embeddings.LayerNorm,
        layers=[
            LayerParts(
                query=layer.attention.q_lin,
                key=layer.attention.k_lin,
                value=layer.attention.v_lin,
                project=layer.attention.out_lin,
                attention_norm=layer.sa_layer_norm,
                expand=layer.ffn.lin1,
                contract=layer.ffn.lin2,
                output_norm=layer.output_layer_norm,
            )
            for layer in network.base_model.transformer.layer
        ],
        head=lambda x: network.classifier(network.dropout(network.pre_classifier(x).relu())),
        heads=config.n_heads,
        activation=config.activation,
        hidden_dropout=config.dropout,
        attention_dropout=config.attention_dropout,
        projection_dropout=0.0,
    )


LAYOUTS = {"bert": bert, "roberta": roberta, "xlm-roberta": roberta, "distilbert": distilbert}

# These number their positions from the padding id plus one, so 514 positions hold 512 tokens.
POSITIONS_AFTER_PADDING = ("roberta", "xlm-roberta", "camembert", "longformer", "mpnet")


# These were pretrained with segment ids, which transformers 5's tokenizer leaves out.
PRETRAINED_WITH_SEGMENTS = ("xlnet",)
