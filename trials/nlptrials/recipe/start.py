"""Finds the model that a trial starts from: a pretrained one, or a new one of random weights."""

import dataclasses
from pathlib import Path
from typing import Self

from tokenizers import Tokenizer

from nlptrials import plugins
from nlptrials.config.hyperparameters import Hyperparameters
from nlptrials.config.section import suggest
from nlptrials.errors import UserError
from nlptrials.io.cache import Cache
from nlptrials.models.folder import find_tokenizer, open_source
from nlptrials.models.source import IncompleteCheckpoint, Source
from nlptrials.models.spec import FamilySpec, default_family, families, family_of
from nlptrials.recipe.facts import DataFacts, ModelFacts
from nlptrials.recipe.resolve import choose_model


@dataclasses.dataclass(frozen=True)
class Start:
    """The model and the family that an experiment names, or that the recipe has chosen."""

    name: str | None
    wanted: str | None  # The model type that the experiment or its trial class asks for.
    of_trial_class: bool  # Whether it is the trial class that asks for it.
    reason: str | None  # Why, if the recipe chose the model.

    @classmethod
    def of(cls, given: Hyperparameters, data: DataFacts, trial_family: str | None = None) -> Self:
        if trial_family is None and given.plugged_trial:
            trial_family = plugins.find("trial", given.plugged_trial).family
        wanted = trial_family or given.model_type
        if given.model_name_or_path:
            return cls(given.model_name_or_path, wanted, bool(trial_family), None)
        family = family_of(wanted) if wanted else None
        name, reason = choose_model(given, family, data)
        if name is None and not (family and family.new):
            known = [each.name for each in families()]
            raise UserError(
                f"hyperparameters.model_type is {wanted}, which has no default model. Set "
                f"hyperparameters.model_name_or_path. {suggest(wanted, known)} {plugins.HINT}"
            )
        return cls(name, wanted, bool(trial_family), reason if name else None)

    @property
    def family(self) -> FamilySpec:
        return family_of(self.wanted) if self.wanted else default_family()

    def facts(self, given: Hyperparameters, data: DataFacts, cache: Cache) -> ModelFacts:
        return ModelFacts.of(self.name, self.family, given.tokenizer_name, data, cache)

    def is_new(self, named: Source | None) -> bool:
        """Whether the weights are random. A model that is named then only lends its tokenizer."""
        if self.family.new is None:
            return False
        return named is None or named.model_type != self.family.name

    def open(self, given: Hyperparameters, cache: Cache) -> Source | None:
        """The model of that name, once it is known to suit the other settings."""
        named = None
        if self.name:
            try:
                borrowed = _borrowed_folder(given, cache)
                named = open_source(self.name, cache, borrowed, model_type=self.wanted)
            except IncompleteCheckpoint as error:
                raise UserError(f"{error} Or name it in hyperparameters.{error.key}.") from None
        if named is None or self.is_new(named):
            own = {*self.family.own_keys, *self.family.defaults}
            _refuse_others_keys(given, f"a new {self.wanted}", own)
            return named
        family = family_of(named.model_type)
        if self.wanted and self.family.name != family.name:
            fix = "Use TextTrial" if self.of_trial_class else "Remove hyperparameters.model_type"
            raise UserError(
                f"{self.name} is a {named.model_type} model, not {self.wanted}. {fix}, or name a "
                f"{self.wanted} model."
            )
        _refuse_others_keys(given, named.name, set(family.defaults))
        return named


def borrowed_tokenizer(
    named: Source | None, settings: Hyperparameters, cache: Cache
) -> Tokenizer | None:
    """For a new model: the tokenizer of any model that is named, or of `tokenizer_name`."""
    if named:
        return named.tokenizer
    folder = _borrowed_folder(settings, cache)
    if folder is None:
        return None
    from nlptrials.models.checkpoint import open_tokenizer  # Takes seconds to import.

    return open_tokenizer(folder)[1]


def _borrowed_folder(settings: Hyperparameters, cache: Cache) -> Path | None:
    return find_tokenizer(settings.tokenizer_name, cache) if settings.tokenizer_name else None


def _refuse_others_keys(given: Hyperparameters, model: str, own: set[str]) -> None:
    """`own` are the keys that the model's family reads. A plug-in's part may read one too."""
    parts = {"head": given.plugged_head, "loss": given.plugged_loss, "trial": given.plugged_trial}
    for role, name in parts.items():
        if name:
            own = own | set(plugins.find(role, name).defaults)
    for family in plugins.built_in("family"):
        for key in family.own_keys:
            if getattr(given, key) and key not in own:
                raise UserError(
                    f"hyperparameters.{key} sets up a new {family.title}, and {model} has no use "
                    f"for it. Remove it, or put model_type: {family.name} in place of the model."
                )
