"""One trial class for each family. The networks differ in models/; the training step does not."""

from nlptrials import plugins
from nlptrials.recipe.plan import Plan
from nlptrials.training.trial import TextTrial


class BertTrial(TextTrial):
    """BERT, through the padding-free encoder."""

    family = "bert"


class RobertaTrial(TextTrial):
    """RoBERTa and XLM-R, through the padding-free encoder. They read no segment ids."""

    family = "roberta"


class DistilBertTrial(TextTrial):
    """DistilBERT, through the padding-free encoder. It reads no segment ids."""

    family = "distilbert"


class XLNetTrial(TextTrial):
    """XLNet, through transformers' own model, padded on the left."""

    family = "xlnet"


class LSTMTrial(TextTrial):
    """A BiLSTM, with a vocabulary learnt from the training rows."""

    family = "lstm"


def trial_class(plan: Plan) -> type[TextTrial]:
    if plan.settings.plugged_trial:
        plugged: type[TextTrial] = plugins.find("trial", plan.settings.plugged_trial)
        return plugged
    return TextTrial
