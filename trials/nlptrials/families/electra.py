"""ELECTRA: BERT's layers, after embeddings that may be narrower than they are."""

import dataclasses
from typing import Any

from nlptrials.families.bert import bert_like
from nlptrials.models.parts import EncoderParts
from nlptrials.models.spec import FamilySpec


def parts(network: Any) -> EncoderParts:
    found = bert_like(network, lambda first: network.classifier(first[:, None]))
    return dataclasses.replace(found, widen=getattr(network.base_model, "embeddings_project", None))


PLUGINS = [FamilySpec("electra", "google/electra-base-discriminator", parts=parts)]
