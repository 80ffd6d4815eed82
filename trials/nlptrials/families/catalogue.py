"""The families by name, without importing their trials."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class FamilySpec:
    name: str
    model_types: tuple[str, ...]  # As a checkpoint's config.json spells them.
    default_model: str | None


FAMILIES = {
    family.name: family
    for family in (
        FamilySpec("bert", ("bert",), "google-bert/bert-base-uncased"),
        FamilySpec("roberta", ("roberta", "xlm-roberta"), "FacebookAI/roberta-base"),
        FamilySpec("distilbert", ("distilbert",), "distilbert/distilbert-base-uncased"),
        FamilySpec("xlnet", ("xlnet",), "xlnet/xlnet-base-cased"),
        FamilySpec("lstm", ("lstm",), None),
    )
}
DEFAULT_FAMILY = FAMILIES["distilbert"]


def family_of(model_type: str | None) -> FamilySpec | None:
    """None for any other encoder, which `TextTrial` trains as it is."""
    return next((family for family in FAMILIES.values() if model_type in family.model_types), None)


def same_family(one: str, other: str) -> bool:
    return (family_of(one) or one) == (family_of(other) or other)


def default_model(model_type: str | None) -> str | None:
    family = family_of(model_type) if model_type else DEFAULT_FAMILY
    return family.default_model if family else None
