"""What a sentence-transformers folder says about turning a text into one vector."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import orjson
import torch
from safetensors.torch import load_file
from torch import Tensor
from torch.nn import functional

Pooling = Callable[[Tensor, Tensor], Tensor]
"""From token vectors (texts, tokens, dim) and a mask (texts, tokens, 1) to one vector a text."""


def _positions(mask: Tensor) -> Tensor:
    """Each token's position from 1, and 0 where it is masked."""
    return mask * torch.arange(1, mask.shape[1] + 1)[:, None]


def _mean(states: Tensor, weights: Tensor) -> Tensor:
    return (states * weights).sum(1) / weights.sum(1).clamp(min=1)


def _token_at(states: Tensor, positions: Tensor) -> Tensor:
    return states[torch.arange(len(states)), positions[:, 0]]


_POOLINGS: dict[str, Pooling] = {
    "cls": lambda states, mask: _token_at(states, mask.argmax(1)),
    "max": lambda states, mask: states.masked_fill(mask == 0, -1e9).amax(1),
    "mean": _mean,
    "mean_sqrt_len_tokens": lambda states, mask: _mean(states, mask) * mask.sum(1).sqrt(),
    "weightedmean": lambda states, mask: _mean(states, _positions(mask)),
    "lasttoken": lambda states, mask: _token_at(states, _positions(mask).argmax(1)),
}
"""In the order in which sentence-transformers concatenates them."""
_FLAG_NAMES = {"cls": "cls_token", "max": "max_tokens", "mean": "mean_tokens"}
_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "Identity": lambda vectors: vectors,
    "Tanh": torch.tanh,
    "ReLU": functional.relu,
    "GELU": functional.gelu,
}


class SentenceModules:
    """A folder without such files, or none, gives the mean of the tokens. Raises `ValueError` or
    `OSError` for modules that it cannot follow."""

    def __init__(self, folder: Path | None) -> None:
        settings = _optional(folder, "sentence_bert_config.json") or {}
        self.max_tokens: int | None = settings.get("max_seq_length")
        self._is_lower_case = bool(settings.get("do_lower_case"))
        prompts = _optional(folder, "config_sentence_transformers.json") or {}
        self.prompt: str = (prompts.get("prompts") or {}).get(
            prompts.get("default_prompt_name"), ""
        )
        self.pools_prompt = True
        self._poolings = [_POOLINGS["mean"]]
        self._layers: list[Callable[[Tensor], Tensor]] = []
        for module in _optional(folder, "modules.json") or ():
            assert folder is not None
            self._add(module["type"].rpartition(".")[2], folder, module["path"])

    def _add(self, kind: str, folder: Path, name: str) -> None:
        if kind == "Normalize":
            self._layers.append(functional.normalize)
        elif kind in ("Pooling", "Dense") and re.fullmatch(r"\d+_\w+", name):
            config = orjson.loads((folder / name / "config.json").read_bytes())
            if kind == "Dense":
                self._layers.append(_dense(config, folder / name))
            else:
                self._poolings = [_known(_POOLINGS, mode) for mode in _pooling_modes(config)]
                self.pools_prompt = config.get("include_prompt", True)
        elif (kind, name) != ("Transformer", ""):
            raise ValueError(f"the module {kind} in {name!r} is not supported")

    def prepared(self, text: str) -> str:
        return (self.prompt + text).lower() if self._is_lower_case else self.prompt + text

    def __call__(self, states: Tensor, mask: Tensor) -> Tensor:
        vectors = torch.cat([pool(states, mask[..., None]) for pool in self._poolings], dim=1)
        for layer in self._layers:
            vectors = layer(vectors)
        return vectors


def _optional(folder: Path | None, name: str) -> Any:
    if folder is None or not (folder / name).is_file():
        return None
    return orjson.loads((folder / name).read_bytes())


def _pooling_modes(config: dict[str, Any]) -> list[str]:
    """Newer files name the modes, and older ones have a flag for each."""
    if named := config.get("pooling_mode"):
        return [named] if isinstance(named, str) else named
    return [mode for mode in _POOLINGS if config.get(f"pooling_mode_{_FLAG_NAMES.get(mode, mode)}")]


def _dense(config: dict[str, Any], folder: Path) -> Callable[[Tensor], Tensor]:
    weights = {name: each.float() for name, each in load_file(folder / "model.safetensors").items()}
    activation = _known(_ACTIVATIONS, config["activation_function"].rpartition(".")[2])
    matrix, bias = weights["linear.weight"], weights.get("linear.bias")
    return lambda vectors: activation(functional.linear(vectors, matrix, bias))


def _known(functions: dict[str, Any], name: str) -> Any:
    if name not in functions:
        raise ValueError(f"{name!r} is not supported")
    return functions[name]
