"""A frozen Hugging Face encoder for text or images."""

from collections.abc import Sequence
from pathlib import Path

import torch

from feat2vec.model.arrays.types import Floats
from feat2vec.model.errors import BadInput, import_extra
from feat2vec.model.fields.image import picture_of
from feat2vec.model.inference.pooling import unit

MAX_TEXT_TOKENS = 256


class Pretrained:
    def __init__(self, folder: Path, is_image: bool) -> None:
        library = import_extra("transformers", "pretrained")
        library.logging.set_verbosity_error()
        library.logging.disable_progress_bar()
        reader = library.AutoImageProcessor if is_image else library.AutoTokenizer
        options = {"local_files_only": True, "trust_remote_code": False}
        try:
            self._prepare = reader.from_pretrained(folder, **options)
            self._network = library.AutoModel.from_pretrained(
                folder, use_safetensors=True, dtype=torch.float32, **options
            ).eval()
        except (OSError, ValueError, ImportError) as error:
            kind, cause = "an image" if is_image else "a text", str(error).strip().split("\n")[0]
            raise BadInput(f"{folder} does not hold {kind} encoder: {cause}") from error
        self._is_image = is_image

    @torch.inference_mode()
    def __call__(self, values: Sequence[str]) -> Floats:
        features = self._images(values) if self._is_image else self._texts(values)
        return unit(features.flatten(1)).numpy()

    def _images(self, values: Sequence[str]) -> torch.Tensor:
        inputs = self._prepare([picture_of(value) for value in values], return_tensors="pt")
        if hasattr(self._network, "get_image_features"):
            features = self._network.get_image_features(**inputs).pooler_output
        elif (output := self._network(**inputs)).last_hidden_state.dim() == 3:
            features = output.last_hidden_state[:, 0]
        else:
            features = output.pooler_output
        return torch.as_tensor(features)

    def _texts(self, values: Sequence[str]) -> torch.Tensor:
        longest = min(MAX_TEXT_TOKENS, self._prepare.model_max_length)
        inputs = self._prepare(
            list(values), padding=True, truncation=True, max_length=longest, return_tensors="pt"
        )
        states: torch.Tensor = self._network(**inputs).last_hidden_state
        present: torch.Tensor = inputs["attention_mask"][..., None]
        return (states * present).sum(1)
