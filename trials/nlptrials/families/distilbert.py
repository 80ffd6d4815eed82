"""DistilBERT. It reads no segment ids."""

from typing import Any

from nlptrials.models.parts import EncoderParts, LayerParts
from nlptrials.models.spec import FamilySpec


def parts(network: Any) -> EncoderParts:
    embeddings, config = network.base_model.embeddings, network.config
    return EncoderParts(
        words=embeddings.word_embeddings,
        positions=embeddings.position_embeddings,
        segments=None,
        norm=embeddings.LayerNorm,
        layers=[
            LayerParts(
                qkv=(layer.attention.q_lin, layer.attention.k_lin, layer.attention.v_lin),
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
        embedding_dropout=config.dropout,
        hidden_dropout=config.dropout,
        attention_dropout=config.attention_dropout,
        projection_dropout=0.0,
    )


PLUGINS = [FamilySpec("distilbert", "distilbert/distilbert-base-uncased", parts=parts)]
