"""The families by name, without importing their trials."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class Family:
    name: str
    model_types: tuple[str, ...]  # As a checkpoint's config.json spells them.
    default_model: str | None


FAMILIES = {
    family.name: family
    for family in (
        Family("bert", ("bert",), "google-bert/bert-base-uncased"),
        Family("roberta", ("roberta", "xlm-roberta"), "FacebookAI/roberta-base"),
        Family("distilbert", ("distilbert",), "distilbert/distilbert-base-uncased"),
        Family("xlnet", ("xlnet",), "xlnet/xlnet-base-cased"),
        Family("lstm", ("lstm",), None),
    )
}
DEFAULT_FAMILY = FAMILIES["distilbert"]


def family_of(model_type: str | None) -> Family | None:
    """None for any other encoder, which `TextTrial` trains as it is."""
    return next((family for family in FAMILIES.values() if model_type in family.model_types), None)


def same_family(one: str, other: str) -> bool:
    return (family_of(one) or one) == (family_of(other) or other)


def default_model(model_type: str | None) -> str | None:
    family = family_of(model_type) if model_type else DEFAULT_FAMILY
    return family.default_model if family else None
