"""Torch networks that turn a field's encoded values into vectors, by name."""

from collections.abc import Callable, Sequence
from importlib.metadata import entry_points

import torch

from feat2vec.model.arrays.bags import Bag, Bags
from feat2vec.model.arrays.types import Floats
from feat2vec.model.errors import BadInput, listed, show
from feat2vec.model.extractors.base import Extractor
from feat2vec.model.extractors.cnn import Cnn
from feat2vec.model.extractors.mlp import Mlp
from feat2vec.model.extractors.sums import Linear, RowSum
from feat2vec.model.fields.encoders import Encoder

__all__ = ["Extractor", "build", "register_extractor", "restore"]

_BUILT_IN: dict[str, type[Extractor]] = {
    "bag": RowSum,
    "bins": RowSum,
    "linear": Linear,
    "pretrained": Linear,
    "cnn": Cnn,
    "mlp": Mlp,
}
_registered: dict[str, type[Extractor]] = {}


def register_extractor(name: str, extractor: type[Extractor]) -> None:
    """Lets a config name `extractor` as a field's `extractor = "name"`.

    Call it in every process that trains or loads the model. For a server, declare the class as
    an entry point in the group `feat2vec.extractors` instead.

        feat2vec.register_extractor("mean", MeanOfWords)  # see `Extractor`
        fields = {"title": {"type": "text", "extractor": "mean"}, "brand": "category"}
        items = {"source": "items.csv", "id": "id", "fields": fields}
        model = feat2vec.train({"tables": {"items": items}})
    """
    if name in _BUILT_IN:
        raise BadInput(f"the extractor {name!r} is built in: choose another name")
    _registered[name] = extractor


def build(name: str, encoder: Encoder, dim: int) -> Extractor:
    known = _BUILT_IN | _registered
    if name not in known:
        known |= {point.name: point.load() for point in entry_points(group="feat2vec.extractors")}
    if name not in known:
        raise BadInput(f"no extractor {show(name)} is registered; there are: {listed(known)}")
    return known[name](encoder.size, dim, **encoder.options)


def restore(
    name: str, encoder: Encoder, dim: int, parameters: dict[str, Floats]
) -> Callable[[Sequence[Bag]], Floats]:
    """A trained extractor as a function of encoded values."""
    extractor = build(name, encoder, dim).eval()
    extractor.load_state_dict({key: torch.tensor(value) for key, value in parameters.items()})

    @torch.inference_mode()
    def run(bags: Sequence[Bag]) -> Floats:
        return extractor.vectors(Bags.of(bags)).numpy()

    return run
