"""Takes erased records out of loaded models and the feature cache."""

from collections.abc import Iterable
from contextlib import suppress
from typing import cast

import orjson

from feat2vec.model.errors import BadInput
from feat2vec.model.fields.encoders import Vocabulary
from feat2vec.model.inference.model import TrainedModel
from feat2vec.service.store.home import Home
from feat2vec.service.store.registry import Registry
from feat2vec.service.store.rows import owner_of


def erased_since_training(home: Home, version: str) -> list[tuple[str, str]]:
    """Tables and ids, also of records that have been PUT again."""
    return home.catalogue.erased(Registry(home.database).get(version).revision)


def forget(model: TrainedModel, erased: Iterable[tuple[str, str]]) -> None:
    """Makes these ids unknown to the model, so that nothing reads what it learned for them.

    It changes the model in place, for all snapshots: an id is never learned again, and no request
    pays for a lookup. The recommenders share the tables' vocabularies.
    """
    for name, key in erased:
        if (table := model.tables.get(owner_of(name))) is not None:
            ids = table.encoding.encoders.get(table.encoding.table.id or "")
            if isinstance(ids, Vocabulary) and (row := ids.rows.pop(key, None)) is not None:
                cast(list[str], ids.entities)[row] = ""  # a warm start matches rows by these


def prune_feature_cache(home: Home) -> None:
    """Keeps only what the encoders of this home's models make of the present records."""
    if not home.features_path.exists():
        return
    backbones = {}
    for folder in home.models.glob("[!.]*"):
        with suppress(BadInput):  # a damaged model reads no features
            for name, table in home.load(folder.name).tables.items():
                for field, backbone in table.encoding.backbones.items():
                    backbones[name, field, backbone.digest] = backbone
    keys = [
        backbone.cache_key(orjson.loads(data).get(field))
        for (name, field, _), backbone in backbones.items()
        for _, data in home.catalogue.scan(name)
    ]
    home.features.retain(keys)
