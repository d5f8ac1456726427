"""The ranks beside the lead. It hands them all that a fit needs: they read no file or database."""

import numpy as np

from feat2vec.model.arrays.bags import Bags
from feat2vec.model.arrays.columns import Column
from feat2vec.model.arrays.files import under
from feat2vec.model.arrays.types import Arrays
from feat2vec.model.inference.table_model import Encoding
from feat2vec.model.network.data import Encoded
from feat2vec.model.records import Rows
from feat2vec.model.schema import Schema, Table
from feat2vec.model.training.checkpoint import Checkpoint
from feat2vec.model.training.distributed.process_group import ProcessGroup, process_group
from feat2vec.model.training.fit import Fit
from feat2vec.model.training.options import Device
from feat2vec.model.training.plan import Plan

NOTHING = Checkpoint({}, {})


def send_fit_to_workers(team: ProcessGroup, fit: Fit, data: dict[str, Encoded]) -> None:
    if team.size > 1:
        arrays = {
            f"data/{n}/{key}": a for n, own in data.items() for key, a in _packed(own).items()
        }
        team.broadcast_checkpoint(fit.bundle() | Checkpoint({}, arrays))


def stop_workers(team: ProcessGroup) -> None:
    team.broadcast_checkpoint(NOTHING)


def run_worker_rank(device: Device) -> None:
    with process_group(device, is_distributed=True) as team:
        while (bundle := team.broadcast_checkpoint(NOTHING)).facts:
            _fit_from(bundle, team).run()


def _fit_from(bundle: Checkpoint, team: ProcessGroup) -> Fit:
    facts, schema = bundle.facts, Schema.model_validate(bundle.facts["schema"])
    encodings = {n: Encoding(table, facts["states"][n], {}) for n, table in schema.tables.items()}
    data = {n: _unpacked(e, under(f"data/{n}/", bundle.arrays)) for n, e in encodings.items()}
    fit = Fit(Plan(schema, encodings, facts["labels"], data), frozenset(facts["space"]), team)
    fit.restore(bundle)
    return fit


def _columns_read(table: Table) -> list[str]:
    return list(filter(None, [table.weight, table.label.field if table.label else None]))


def _packed(data: Encoded) -> Arrays:
    arrays: Arrays = {"length": np.array([len(data)])}
    for at, bags in enumerate(data.bags.values()):
        arrays |= {f"bags/{at}/{key}": getattr(bags, key) for key in ("rows", "weights", "offsets")}
    for at, name in enumerate(_columns_read(data.table)):
        column = Column.of(data.rows.columns[name])
        arrays |= {f"columns/{at}/data": column.data, f"columns/{at}/offsets": column.offsets}
    return arrays | {f"refs/{ref}": rows for ref, rows in data.refs.items()}


def _unpacked(encoding: Encoding, arrays: Arrays) -> Encoded:
    table = encoding.table
    bags = {name: Bags(**under(f"bags/{at}/", arrays)) for at, name in enumerate(encoding.fields)}
    columns = {
        name: Column(**under(f"columns/{at}/", arrays))
        for at, name in enumerate(_columns_read(table))
    }
    keys = Column.of([""]).take(np.zeros(arrays["length"][0], np.int64))  # only their number counts
    return Encoded(table, Rows(keys, columns), bags, under("refs/", arrays))
