"""One vector space for records that mix text, categories, numbers and images."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from feat2vec.api import Model, load, train
    from feat2vec.client import AsyncClient, Client, ServiceError
    from feat2vec.model.errors import Feat2VecError
    from feat2vec.model.extractors import Extractor, register_extractor

__all__ = [
    "AsyncClient",
    "Client",
    "Extractor",
    "Feat2VecError",
    "Model",
    "ServiceError",
    "load",
    "register_extractor",
    "train",
]

# Imported on first use: a client needs no NumPy, and a server no torch.
_MODULES = {
    "api": ("Model", "load", "train"),
    "client": ("AsyncClient", "Client", "ServiceError"),
    "model.errors": ("Feat2VecError",),
    "model.extractors": ("Extractor", "register_extractor"),
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"feat2vec.{module}"), name)
    raise AttributeError(f"module 'feat2vec' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
