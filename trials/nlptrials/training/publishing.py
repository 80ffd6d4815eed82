"""Writes a trained model, and publishes a checkpoint's model and predictions in a run folder."""

import shutil
from collections.abc import Mapping
from pathlib import Path

from nlptrials import console
from nlptrials.data.decision import Decision
from nlptrials.errors import UserError
from nlptrials.files import link_or_copy, replacing
from nlptrials.inference.protected import save_data_files
from nlptrials.models.base import TextModel
from nlptrials.models.folder import save_model
from nlptrials.recipe.plan import Plan
from nlptrials.runs import layout
from nlptrials.runs.card import add_to_card
from nlptrials.runs.folder import RunFolder
from nlptrials.runs.predictions import load_logits, write_predictions
from nlptrials.runs.result import Result
from nlptrials.tasks.held_out import HeldOut

LOGITS = "validation_logits.safetensors"  # In a checkpoint of the best step.


def save_trained(
    folder: Path, model: TextModel, plan: Plan, decision: Decision, metrics: Mapping[str, float]
) -> None:
    """`metrics` are the validation scores of these very weights, if they have any."""
    schema = plan.task.with_decision(decision).schema
    base_digest = plan.digests().get("starting model") if plan.settings.lora_rank else None
    save_model(folder, model, schema, plan.settings, metrics, base_digest)
    save_data_files(folder, plan.data_files)
    plan.seen.write(folder)


def publish_model(checkpoint: Path, folder: RunFolder, plan: Plan) -> None:
    saved = checkpoint / layout.MODEL
    with replacing(folder.model) as draft:
        if (saved / "adapter_config.json").is_file():
            from nlptrials.models.merge import merge

            merge(saved, draft, plan.cache)
        else:
            shutil.copytree(saved, draft, copy_function=_link_weights)


def share_model(source: Path, target: Path) -> None:
    """Put a copy of a published model in place of any other."""
    with replacing(target) as draft:
        shutil.copytree(source, draft, copy_function=_link_weights)


def _link_weights(source: str, target: str) -> None:
    """Weights share the checkpoint's disk space. Small files, which users edit, are copies."""
    if source.endswith(".safetensors"):
        link_or_copy(source, target)
    else:
        shutil.copy(source, target)


def publish_predictions(
    checkpoint: Path, folder: RunFolder, plan: Plan, held_out: HeldOut | None = None
) -> None:
    """`held_out` is the checkpoint's, if it is still in memory."""
    saved = checkpoint / LOGITS
    if held_out is None:
        logits = load_logits(saved, f"Restore it, or delete {checkpoint} to train from the start.")
        held_out = HeldOut(plan.validation[""], logits)
    scored = held_out.scored(plan.task, plan.settings)
    same_logits = None if scored.task.decision.temperature else saved
    write_predictions(folder.predictions, scored, plan.truncated(scored.rows), same_logits)


def restore_best(folder: RunFolder, plan: Plan, result: Result) -> None:
    """Publish a finished run's model and predictions again, if they were deleted."""
    latest, step = folder.latest_checkpoint()
    checkpoint = folder.checkpoints / latest if latest and step == result.best_step else None
    if not folder.has_model:
        if checkpoint is None or not (checkpoint / layout.MODEL).is_dir():
            raise UserError(
                f"{folder.model} is gone, and no checkpoint holds the best model, of step "
                f"{result.best_step:,}. Restore it, or train again with another --out."
            )
        publish_model(checkpoint, folder, plan)
        add_to_card(folder.model, result)
        console.say(f"Published {folder.model} again, from the checkpoint.")
    if checkpoint and not folder.predictions.exists():
        publish_predictions(checkpoint, folder, plan)
