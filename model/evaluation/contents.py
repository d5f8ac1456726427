"""Counts records and unknown ids for the report, and rejects tables with nothing to train on."""

from typing import Any

import numpy as np

from feat2vec.model.errors import BadInput
from feat2vec.model.network.data import Encoded


def describe(tables: dict[str, Encoded]) -> dict[str, Any]:
    described = {}
    for name, data in tables.items():
        unknown = {}
        for ref, rows in data.refs.items():
            if len(missed := np.flatnonzero(rows < 0)):
                unknown[ref] = {"count": len(missed), "example": data.rows.columns[ref][missed[0]]}
        if len(data) and not len(data.resolved):
            ref = max(unknown, key=lambda ref: unknown[ref]["count"])
            problem = f"{data.table.refs[ref]} has no id {unknown[ref]['example']!r}"
            raise BadInput(f"no row of {name} names two known records: {problem}", ref)
        is_blank = not any(len(bags.rows) for bags in data.bags.values())
        if is_blank and data.table.embedded and not data.refs:
            raise BadInput(f"every embedded field of {name} is empty")
        described[name] = {"records": len(data), "unknown_ids": unknown}
    return described
