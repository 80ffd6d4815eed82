"""ModernBERT, Ettin and mmBERT: rotary positions, local windows, pre-norm, a gated feed-forward."""

from typing import Any

from nlptrials.models.parts import EncoderParts, LayerParts
from nlptrials.models.spec import FamilySpec


def parts(network: Any) -> EncoderParts:
    body, config = network.base_model, network.config

    def head(states: Any) -> Any:
        return network.classifier(network.drop(network.head(states)))

    return EncoderParts(
        words=body.embeddings.tok_embeddings,
        positions=None,
        segments=None,
        norm=body.embeddings.norm,
        layers=[
            LayerParts(
                qkv=(layer.attn.Wqkv,),
                project=layer.attn.Wo,
                attention_norm=layer.attn_norm,
                expand=layer.mlp.Wi,
                contract=layer.mlp.Wo,
                output_norm=layer.mlp_norm,
                window=config.local_attention // 2 if kind == "sliding_attention" else None,
                rotary_base=config.rope_parameters[kind]["rope_theta"],
            )
            for layer, kind in zip(body.layers, config.layer_types, strict=True)
        ],
        head=head,
        heads=config.num_attention_heads,
        activation=config.hidden_activation,
        embedding_dropout=config.embedding_dropout,
        hidden_dropout=0.0,
        attention_dropout=config.attention_dropout,
        projection_dropout=config.attention_dropout,
        activation_dropout=config.mlp_dropout,
        pre_norm=True,
        gated=True,
        final_norm=body.final_norm,
        pooling="mean" if config.classifier_pooling == "mean" else "first",
        token_head=head,
    )


PLUGINS = [FamilySpec("modernbert", "answerdotai/ModernBERT-base", parts=parts)]
