"""Finds the model that the hyperparameters name, or sets up a new one."""

from pathlib import Path

from tokenizers import Tokenizer

from nlptrials import console, plugins
from nlptrials.config.hyperparameters import Hyperparameters
from nlptrials.config.section import suggest
from nlptrials.data.examples import Examples
from nlptrials.distillation.teacher import Teacher
from nlptrials.errors import UserError
from nlptrials.io.cache import Cache
from nlptrials.models.folder import find_tokenizer, open_source
from nlptrials.models.source import IncompleteCheckpoint, NewModel, Source
from nlptrials.models.spec import FamilySpec, default_family, families, family_of


def find_source(
    settings: Hyperparameters,
    trial_family: str | None,
    texts: Examples,
    teacher: Teacher | None,
    cache: Cache,
) -> tuple[Source, str | None]:
    """The model to train, and its `model_name_or_path`, which may be a default."""
    wanted = trial_family or settings.model_type
    family = family_of(wanted) if wanted else default_family()
    name = settings.model_name_or_path or family.default_model
    if name is None and family.new is None:
        raise UserError(
            f"hyperparameters.model_type is {wanted}, which has no default model. Set "
            f"hyperparameters.model_name_or_path. {suggest(wanted, (f.name for f in families()))} "
            + plugins.HINT
        )
    borrowed = find_tokenizer(settings.tokenizer_name, cache) if settings.tokenizer_name else None
    source = _open(name, cache, borrowed, wanted) if name else None
    if family.new and (source is None or source.model_type != family.name):
        new = NewModel(settings, _named_tokenizer(source, borrowed), texts, teacher, cache)
        _refuse_others_keys(settings, f"a new {wanted}", family)
        return family.new(new), name
    assert source is not None
    if wanted and family.name != family_of(source.model_type).name:
        fix = "Use TextTrial" if trial_family else "Remove hyperparameters.model_type"
        raise UserError(
            f"{name} is a {source.model_type} model, not {wanted}. {fix}, or name a {wanted} model."
        )
    _refuse_others_keys(settings, source.name)
    if settings.prefix is not None:
        source.set_prefix(settings.prefix)
    return source, name


def _open(name: str, cache: Cache, tokenizer: Path | None, model_type: str | None) -> Source:
    try:
        return open_source(name, cache, tokenizer, model_type=model_type)
    except IncompleteCheckpoint as error:
        raise UserError(f"{error} Or name it in hyperparameters.{error.key}.") from None


def _named_tokenizer(named_model: Source | None, folder: Path | None) -> Tokenizer | None:
    if named_model:
        console.say(
            f"model_type names a new model, so only the tokenizer of {named_model.name} is used."
        )
        return named_model.tokenizer
    if folder:
        from nlptrials.models.checkpoint import open_tokenizer  # Takes seconds to import.

        return open_tokenizer(folder)[1]
    return None


def _refuse_others_keys(
    settings: Hyperparameters, model: str, own: FamilySpec | None = None
) -> None:
    for family in plugins.built_in("family"):
        for key in () if family is own else family.own_keys:
            if getattr(settings, key) and key not in plugins.declared():
                raise UserError(
                    f"hyperparameters.{key} sets up a new {family.title}, and {model} has no use "
                    f"for it. Remove it, or put model_type: {family.name} in place of the model."
                )
