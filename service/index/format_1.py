"""Reads the interactions of an index of format 1. Homes rebuild theirs, but the folder of a saved
model holds the only copy."""

from pathlib import Path

import numpy as np

from feat2vec.model.arrays.files import map_arrays
from feat2vec.model.arrays.types import Arrays
from feat2vec.model.schema import Schema
from feat2vec.service.index.interactions import Links, link_arrays


def converted_links(folder: Path, schema: Schema) -> dict[str, Arrays]:
    """The `link_arrays` of each interactions table. Format 1 only says which records are linked,
    so every table between the same users and items gets all those pairs, as untimed likes."""
    old, converted = map_arrays(folder / "links.safetensors"), {}
    for name, table in schema.tables.items():
        if table.refs:
            direction = "/".join(table.refs[ref] for ref in table.roles)
            users, size = old[f"{direction}/from"], len(old[f"{direction}/from"])
            keys, weights = np.zeros(size, np.int32), np.ones(size, np.float32)
            links = Links(old[f"{direction}/to"], keys, np.full(size, -np.inf), weights)
            converted[name] = link_arrays(table, table.roles[0], users, links)
    return converted
