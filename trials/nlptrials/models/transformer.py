"""Opens a transformers checkpoint, and picks the forward pass for it."""

import copy
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers

from nlptrials import console, plugins
from nlptrials.config.hyperparameters import Hyperparameters
from nlptrials.data.examples import Schema
from nlptrials.errors import UserError
from nlptrials.models import checkpoint, mean_layer
from nlptrials.models.base import TextModel
from nlptrials.models.lora import import_peft
from nlptrials.models.packed import PackedModel, unsupported_setting
from nlptrials.models.padded import PaddedModel
from nlptrials.models.paired import PAIRED_MODELS
from nlptrials.models.plugged import HEAD_FILE, HeadedModel, made
from nlptrials.models.pooled import PooledModel
from nlptrials.models.prefix import has_prefix, with_prefix, with_separate_texts
from nlptrials.models.source import Source
from nlptrials.models.spec import family_of
from nlptrials.tasks import TASKS, Task
from nlptrials.tasks.head import TaskHead


def _auto_class(head: TaskHead) -> Any:
    return getattr(transformers, f"AutoModel{head.architecture}")


class TransformerSource(Source):
    backends = ("eager", "compile", "lazy")

    def __init__(
        self,
        name: str,
        folder: Path,
        tokenizer_folder: Path,
        weights: Callable[[], Path],
        model_type: str | None = None,
    ) -> None:
        """`weights` gives the folder with its weights downloaded."""
        self.name, self.folder, self._weights = name, folder, weights
        self.config = checkpoint.read_config(name, folder, model_type)
        self.model_type = self.config.model_type
        self.family = family_of(self.model_type)
        if not self._has_head(TaskHead()) or getattr(self.config, "quantization_config", None):
            raise UserError(
                f"{name} ({self.model_type}) is quantised, or is not a model that classifies text. "
                "Name an encoder such as BERT."
            )
        own_config = self.config if tokenizer_folder == folder else None
        self.wrapper, self.tokenizer = checkpoint.open_tokenizer(tokenizer_folder, own_config)
        if self.tokenizer.get_vocab_size() > getattr(self.config, "vocab_size", math.inf):
            raise UserError(
                f"The tokenizer has {self.tokenizer.get_vocab_size():,} tokens, and {name} only "
                f"{self.config.vocab_size:,}. Use the tokenizer that it was trained with."
            )
        self._choose_padding()
        self.mask_token = self.wrapper.mask_token or self.wrapper.unk_token or "_"
        self.max_length = self._length_limit()
        self.width = getattr(self.config, "hidden_size", None)
        self.schema = self._head_schema()
        if self.family.pretrained_with_segments and self.schema is None:
            names = ["input_ids", "token_type_ids", "attention_mask"]
            self.wrapper.model_input_names = self.wrapper.init_kwargs["model_input_names"] = names

    def _has_head(self, head: TaskHead) -> bool:
        return type(self.config) in _auto_class(head)._model_mapping

    def _choose_padding(self) -> None:
        """The saved tokenizer pads with the same token, so that `pipeline` can batch."""
        if (padding := checkpoint.padding_id(self.config, self.wrapper)) is None:
            raise UserError(
                f"{self.name} has no padding, end or unknown token to fill a batch with. "
                'Name one as "pad_token" in its tokenizer_config.json.'
            )
        self.config.pad_token_id = padding
        if self.wrapper.pad_token is None:
            self.wrapper.pad_token = self.tokenizer.id_to_token(padding)

    def _length_limit(self) -> int | None:
        positions = getattr(self.config, "max_position_embeddings", None) or 0
        return self.family.length_limit(positions, self.config.pad_token_id)

    def _head_schema(self) -> Schema | None:
        """What the checkpoint's head was trained for, if it has one."""
        names = self.config.architectures or ()
        tasks = [t for t in TASKS.values() if any(t.head.architecture in name for name in names)]
        return next(filter(None, (task.schema_of(self.config) for task in tasks)), None)

    def set_prefix(self, prefix: str) -> None:
        """An empty one only removes the prefix of an earlier run."""
        if prefix or (self.reading and has_prefix(self.tokenizer)):
            self.wrapper, self.tokenizer = with_prefix(self.wrapper, self.tokenizer, prefix)

    def separate_pairs(self) -> None:
        if not self.tokenizer.num_special_tokens_to_add(False):
            raise UserError(
                f"{self.name} adds no token to a text, so it could not embed an empty one. Name a "
                "sentence encoder, or set hyperparameters.pairs to together."
            )
        self.wrapper, self.tokenizer = with_separate_texts(self.wrapper, self.tokenizer)

    def check(self, task: Task, settings: Hyperparameters) -> None:
        self._check_pooling(task, settings)
        if settings.plugged_head and settings.backend == "lazy":
            raise UserError("backend: lazy takes no other head. Remove hyperparameters.head.")
        if settings.lora_rank and settings.backend == "lazy":
            raise UserError("backend: lazy takes no adapters. Remove hyperparameters.lora_rank.")
        if settings.lora_rank:
            import_peft()
        if not self._has_head(task.head):
            raise UserError(
                f"transformers has no {task.name} head for {self.name} ({self.model_type}). "
                "Name an encoder such as BERT."
            )
        if self.config.is_encoder_decoder and (settings.plugged_head or settings.backend == "lazy"):
            key = "head" if settings.plugged_head else "backend"
            raise UserError(
                f"{self.name} is an encoder-decoder, which takes no hyperparameters.{key}. "
                "Remove it, or name an encoder such as BERT."
            )
        if self.local_folder:
            checkpoint.check_weight_files(self.name, self.local_folder)

    def _check_pooling(self, task: Task, settings: Hyperparameters) -> None:
        pooling = self.trained_pooling
        if pooling and settings.pooling != pooling and not settings.plugged_head:
            raise UserError(
                f"{self.name} was trained with pooling: {pooling}, and trains further only with "
                "that, on the eager or compile backend. Or start from the model that it started "
                "from."
            )
        comparison = self.trained_comparison
        if comparison and task.schema.pairs and settings.comparison != comparison:
            raise UserError(
                f"{self.name} was trained with pairs: {comparison}, and trains further only with "
                "that. Or start from the model that it started from."
            )
        if task.head.token_layer and (settings.pools or settings.prefix):
            keys = "pooling or prefix" if task.labels_words else "pooling, probe or prefix"
            raise UserError(
                f"{task.name} reads each token, so it takes no {keys}. Remove them from "
                "hyperparameters, and name a model that was trained without them."
            )
        if self.config.is_encoder_decoder and settings.pools:
            raise UserError(
                f"{self.name} is an encoder-decoder, which takes no pooling or probe. Remove them "
                "from hyperparameters, or name a sentence encoder."
            )

    def build(self, task: Task, settings: Hyperparameters) -> TextModel:
        headed = settings.plugged_head is not None or settings.pools
        kind = transformers.AutoModel if headed else _auto_class(task.head)
        network = self._load(kind, task, settings.dropout)
        saved_plainly = self.trained_pooling == "mean" and not self.trained_comparison
        if headed and saved_plainly and mean_layer.fits(self.config):
            mean_layer.remove(network)
        self.family.adapt(network)
        if settings.backend == "lazy":
            from nlptrials.models.lazy import LazyModel

            return LazyModel(network, self.wrapper, task.head, settings.max_seq_length)
        packed = settings.remove_padding and self.family.parts is not None
        if packed and (setting := unsupported_setting(network.config)):
            console.say(f"{self.name} sets {setting}, so transformers' own padded model runs it.")
            packed = False
        model = (PackedModel if packed else PaddedModel)(network, self.wrapper, task.head)
        if settings.shrinks_probe:  # No dropout suits this training, and not a later one.
            model.saved_config = self._dropout_rates()
        if settings.backend == "compile":
            model.use_compiler()
        return self._with_head(model, task, settings) if headed else model

    def _with_head(self, body: PaddedModel, task: Task, settings: Hyperparameters) -> HeadedModel:
        if name := settings.plugged_head:
            head = made(plugins.find("head", name), body.network.config.hidden_size, settings)
            model, trained = HeadedModel(body, head, task), (self.reading or {}).get("head") == name
        else:
            kind = PAIRED_MODELS[settings.comparison] if settings.comparison else PooledModel
            model = kind(body, task, str(settings.pooling))
            trained = bool(self.trained_pooling) and self.trained_comparison == settings.comparison
        if trained:
            model.restore(self.folder / HEAD_FILE)
        return model

    def _dropout_rates(self) -> dict[str, float]:
        return {
            name: value
            for name, value in self.config.to_dict().items()
            if ("dropout" in name or name.endswith("pdrop")) and type(value) in (int, float)
        }

    def _load(self, kind: Any, task: Task, dropout: float | None) -> Any:
        config = copy.deepcopy(self.config)
        config.id2label = dict(enumerate(task.schema.labels or task.head.labels))
        config.label2id = {label: index for index, label in config.id2label.items()}
        if task.schema != self.schema:  # Otherwise a cross-encoder's copy would lose its sigmoid.
            config.problem_type = task.problem_type
        if dropout is not None:
            config.update(dict.fromkeys(self._dropout_rates(), dropout))
        folder = self._weights()
        with checkpoint.reading("weights", self.name):
            network, report = kind.from_pretrained(
                folder,
                config=config,
                dtype=torch.float32,
                ignore_mismatched_sizes=True,
                output_loading_info=True,
                trust_remote_code=False,
                weights_only=True,
            )
        self._refuse_random_weights(network, report)
        return network

    def _refuse_random_weights(self, network: Any, report: dict[str, Any]) -> None:
        """transformers fills what it cannot find with noise. Only a new head may be filled so."""
        body = "" if network.base_model is network else f"{network.base_model_prefix}."
        keeps_head = body and type(network).__name__ in (self.config.architectures or ())
        missing = [
            key
            for key in report["missing_keys"]
            if keeps_head or (key.startswith(body) and "pooler." not in key)
        ]
        missing += [key for key, *_ in report["mismatched_keys"] if key.startswith(body)]
        if missing:
            raise UserError(
                f"{self.name} lacks {len(missing)} of the weights that its config describes, such "
                f"as {min(missing)}. Download or save it again."
            )
