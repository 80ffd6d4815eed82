"""RoBERTa and XLM-R: BERT's layers, with another head and other positions."""

from nlptrials.families.bert import bert_like
from nlptrials.models.spec import FamilySpec

PLUGINS = [
    FamilySpec(
        "roberta",
        "FacebookAI/roberta-base",
        other_types=("xlm-roberta",),
        parts=lambda network: bert_like(network, lambda first: network.classifier(first[:, None])),
        tanh_head=("classifier.dense", "classifier.out_proj"),
        positions_after_padding=True,
    )
]
