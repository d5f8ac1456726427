"""`feat2vec evaluate --test`: scores a stored model on a file."""

from pathlib import Path
from typing import Any

import numpy as np

from feat2vec.model.sources import read_table
from feat2vec.service.store.home import Home


def evaluate(home: Home, version: str, test: Path, table: str | None) -> dict[str, Any]:
    """The report's `tasks`, and how many of the file's `rows` are `already_stored`: the model has
    probably been trained on those."""
    model = home.load(version)
    tables = model.schema.tables
    if table is None:
        supervised = [name for name, spec in tables.items() if spec.refs or spec.label]
        table = supervised[0] if len(supervised) == 1 else None
    name = model.schema.table_named(table)
    source = tables[name].model_copy(update={"source": test.name})
    rows = read_table(name, source, test.parent)[1]
    catalogue = {name: home.catalogue.rows(name, spec) for name, spec in tables.items()}

    from feat2vec.model import evaluation

    return {
        "tasks": evaluation.evaluate(model, catalogue, name, rows),
        "rows": len(rows),
        "already_stored": int(np.isin(rows.keys.hashes, catalogue[name].keys.hashes).sum()),
    }
