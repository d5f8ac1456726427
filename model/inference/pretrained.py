"""A frozen Hugging Face encoder for text or images, pooled in the way that it was trained."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from feat2vec.model.arrays.types import Floats
from feat2vec.model.errors import BadInput, import_extra
from feat2vec.model.fields.image import picture_of
from feat2vec.model.inference.pooling import unit
from feat2vec.model.inference.sentence_modules import SentenceModules

MAX_TEXT_TOKENS = 256
_TEXT_TOWERS = ("clip_text_model", "siglip_text_model", "siglip2_text_model")
"""The text halves of image-text models, saved alone. They pool their tokens themselves."""


class Pretrained:
    """Models of format 1 were trained on the mean of any text's tokens, and on the first token of
    any image. `is_format_1` keeps their vectors the same."""

    def __init__(self, folder: Path, is_image: bool, is_format_1: bool) -> None:
        library = import_extra("transformers", "pretrained")
        library.logging.set_verbosity_error()
        library.logging.disable_progress_bar()
        reader = library.AutoImageProcessor if is_image else library.AutoTokenizer
        options = {"local_files_only": True, "trust_remote_code": False}
        try:
            prepare = reader.from_pretrained(folder, **options)
            network = library.AutoModel.from_pretrained(
                folder, use_safetensors=True, dtype=torch.float32, **options
            ).eval()
            self._encoder = (
                _ImageEncoder(network, prepare, is_format_1)
                if is_image
                else _TextEncoder(network, prepare, None if is_format_1 else folder)
            )
            with torch.inference_mode():
                self._encoder.try_out()
        except Exception as error:  # a network for other input can fail in any way
            kind, cause = "an image" if is_image else "a text", str(error).strip().split("\n")[0]
            raise BadInput(f"{folder} does not hold {kind} encoder: {cause}") from error

    @torch.inference_mode()
    def __call__(self, values: Sequence[str]) -> Floats:
        return unit(self._encoder(values).flatten(1)).numpy()


class _ImageEncoder:
    def __init__(self, network: Any, processor: Any, is_format_1: bool) -> None:
        self._network, self._processor, self._is_format_1 = network, processor, is_format_1
        names = [name for name, _ in network.named_parameters()]
        self._has_class_token = any(name.endswith("cls_token") for name in names)
        # ViT's pooler is a layer that its training never used, and that most of its files lack.
        self._has_unused_pooler = "pooler.dense.weight" in names
        if hasattr(network.config, "mask_ratio"):  # MAE would hide patches at random
            network.config.mask_ratio = 0

    def try_out(self) -> None:
        self._encode([import_extra("PIL.Image", "pretrained").new("RGB", (64, 64))])

    def __call__(self, values: Sequence[str]) -> torch.Tensor:
        return torch.as_tensor(self._encode([picture_of(value) for value in values]))

    def _encode(self, pictures: list[Any]) -> Any:
        inputs = self._processor(pictures, return_tensors="pt")
        if hasattr(self._network, "get_image_features"):
            return self._network.get_image_features(**inputs).pooler_output
        output = self._network(**inputs)
        states, pooled = output.last_hidden_state, output.get("pooler_output")
        if self._is_format_1 and states.dim() == 3:
            return states[:, 0]
        if pooled is not None and not self._has_unused_pooler:
            return pooled
        if states.dim() == 4:
            return states.mean((2, 3))
        return states[:, 0] if self._has_class_token else states.mean(1)


class _TextEncoder:
    def __init__(self, network: Any, tokenizer: Any, folder: Path | None) -> None:
        """Without a `folder`, it pools as format 1 did."""
        self._tokenizer, self._modules = tokenizer, SentenceModules(folder)
        config = getattr(network.config, "text_config", network.config)
        limits = [MAX_TEXT_TOKENS, tokenizer.model_max_length, self._modules.max_tokens]
        self._max_tokens = min(filter(None, [*limits, _positions_of(config)]))
        # SigLIP reads its vector off the last position, and so was trained on full-length input.
        self._padding = "max_length" if config.model_type.startswith("siglip") else "longest"
        self._network, self._is_pooled = network, False
        if folder is None:
            return
        tokenizer.padding_side = "right"  # so that a text's positions do not depend on its batch
        if tokenizer.pad_token is None:
            tokenizer.pad_token = tokenizer.eos_token
        if hasattr(network, "get_text_features"):
            self._network, self._is_pooled = network.get_text_features, True
        elif hasattr(network, "encoder") and hasattr(network, "decoder"):
            self._network = network.encoder
        else:
            self._is_pooled = config.model_type in _TEXT_TOWERS

    def try_out(self) -> None:
        self(["a", "a b"])

    def __call__(self, values: Sequence[str]) -> torch.Tensor:
        inputs = self._tokenizer(
            list(map(self._modules.prepared, values)),
            padding=self._padding,
            truncation=True,
            max_length=self._max_tokens,
            return_tensors="pt",
        )
        output = self._network(**inputs)
        if self._is_pooled:
            return torch.as_tensor(output.pooler_output)
        mask = inputs["attention_mask"]
        if self._modules.prompt and not self._modules.pools_prompt:
            mask[:, : self._prompt_tokens()] = 0
        return self._modules(output.last_hidden_state, mask)

    def _prompt_tokens(self) -> int:
        """With any special token that starts a text, but not one that ends it."""
        tokens = self._tokenizer(self._modules.prepared(""))["input_ids"]
        return len(tokens) - (tokens[-1] in self._tokenizer.all_special_ids)


def _positions_of(config: Any) -> int | None:
    """How many tokens the network has positions for, if that is limited."""
    positions: int = getattr(config, "max_position_embeddings", 0)
    return positions if positions > 0 else None
