"""Records and helpers that the model's tests share."""

from pathlib import Path

import numpy as np

from feat2vec.model.inference.backbones import FeatureCache
from feat2vec.model.schema import read_config
from feat2vec.model.sources import read_sources
from feat2vec.model.training.plan import Plan
from feat2vec.model.training.tokenised import TokenisedData
from tests import data

NEW = [data.item(number) for number in range(1000, 1060)]


def purity(model, records=NEW, keys=data.FIELDS, k=5):
    """The share of new records' neighbours that come from their own aisle."""
    return np.mean(
        [
            data.aisle(result["id"]) == data.aisle(record["id"])
            for record in records
            for result in model.similar(record={key: record[key] for key in keys}, k=k)
        ]
    )


def with_likes(likes, items=None, fields=data.FIELDS, users=None, more=None, **keys):
    """A config of items, users and likes. `more` are the likes' context fields."""
    made = data.catalogue(items or data.items(), fields)
    made["tables"]["users"] = (
        {"source": users, "id": "id", "fields": {"club": "category"}} if users else {}
    )
    made["tables"]["likes"] = {"source": likes, "fields": data.REFS | (more or {}), **keys}
    return made


def ids(results):
    return [result["id"] for result in results]


def tokenised_of(config):
    sources = read_sources(*read_config(config))
    return TokenisedData(sources.schema, sources.dataset(), Path(), FeatureCache())


def plan_of(config):
    tokenised = tokenised_of(config)
    return Plan.of(tokenised, tokenised.everything, tokenised.states(tokenised.everything))
