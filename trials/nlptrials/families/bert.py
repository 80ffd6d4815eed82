"""BERT, and the models that share its config, such as MiniLM and E5."""

from collections.abc import Callable
from typing import Any

from nlptrials.models.parts import EncoderParts, LayerParts
from nlptrials.models.spec import FamilySpec


def bert_like(network: Any, head: Callable[[Any], Any]) -> EncoderParts:
    """The parts of any network whose layers have BERT's names."""
    embeddings, config = network.base_model.embeddings, network.config
    return EncoderParts(
        words=embeddings.word_embeddings,
        positions=embeddings.position_embeddings,
        segments=embeddings.token_type_embeddings,
        norm=embeddings.LayerNorm,
        layers=[
            LayerParts(
                qkv=(
                    layer.attention.self.query,
                    layer.attention.self.key,
                    layer.attention.self.value,
                ),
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
        embedding_dropout=config.hidden_dropout_prob,
        hidden_dropout=config.hidden_dropout_prob,
        attention_dropout=config.attention_probs_dropout_prob,
        projection_dropout=config.hidden_dropout_prob,
    )


def parts(network: Any) -> EncoderParts:
    def head(first: Any) -> Any:
        return network.classifier(network.dropout(network.bert.pooler.dense(first).tanh()))

    return bert_like(network, head)


PLUGINS = [
    FamilySpec(
        "bert",
        "google-bert/bert-base-uncased",
        parts=parts,
        tanh_head=("bert.pooler.dense", "classifier"),
    )
]
