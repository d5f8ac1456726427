"""Worker ranks. Rank 0 sends them the data and the weights, so they read no file or database."""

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

EMPTY_CHECKPOINT = Checkpoint({}, {})


def send_fit_to_workers(group: ProcessGroup, fit: Fit, data: dict[str, Encoded]) -> None:
    if group.size > 1:
        arrays = {
            f"data/{n}/{key}": a for n, own in data.items() for key, a in _packed(own).items()
        }
        group.broadcast_checkpoint(fit.checkpoint() | Checkpoint({}, arrays))


def stop_workers(group: ProcessGroup) -> None:
    group.broadcast_checkpoint(EMPTY_CHECKPOINT)


def run_worker_rank(device: Device) -> None:
    with process_group(device, is_distributed=True) as group:
        while (checkpoint := group.broadcast_checkpoint(EMPTY_CHECKPOINT)).metadata:
            _fit_from(checkpoint, group).run()


def _fit_from(checkpoint: Checkpoint, group: ProcessGroup) -> Fit:
    metadata, schema = checkpoint.metadata, Schema.model_validate(checkpoint.metadata["schema"])
    encodings = {
        n: Encoding(table, metadata["states"][n], {}) for n, table in schema.tables.items()
    }
    data = {n: _unpacked(e, under(f"data/{n}/", checkpoint.arrays)) for n, e in encodings.items()}
    fit = Fit(
        Plan(schema, encodings, metadata["labels"], data), frozenset(metadata["space"]), group
    )
    fit.restore(checkpoint)
    return fit


def _columns_read(table: Table) -> list[str]:
    return list(
        filter(None, [table.weight, table.time, table.label.field if table.label else None])
    )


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
    # workers need only the row count
    keys = Column.of([""]).take(np.zeros(arrays["length"][0], np.int64))
    return Encoded(table, Rows(keys, columns), bags, under("refs/", arrays))
