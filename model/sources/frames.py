"""Data frames of pandas, Polars and Arrow."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

from feat2vec.model.arrays.columns import CHUNK
from feat2vec.model.arrays.disk import slices
from feat2vec.model.errors import BadInput, listed, show
from feat2vec.model.schema import Schema, Table
from feat2vec.model.sources.cells import Cells, find_columns, plain_name
from feat2vec.model.sources.documents import Documents, add_documents
from feat2vec.model.sources.typed import duckdb_connection, fetch_rows, plain


def read_frame(origin: str, frame: Any, wanted: list[str]) -> Cells:
    """`frame` may also be a list of dicts."""
    cells = Cells(wanted)
    if isinstance(frame, list):
        add_documents(Documents(origin, "row", enumerate(map(plain, frame), 1)), cells)
        cells.check_keys(origin)
        return cells
    positions = find_columns(wanted, column_names(frame), origin)
    rows = _pandas_rows(frame, positions) if _is_pandas(frame) else _rows(frame, positions, origin)
    cells.add(f"{origin}, row", enumerate(rows, 1))
    return cells


def column_names(frame: Any) -> list[str]:
    """In pandas, the named levels of the index follow the columns."""
    if _is_pandas(frame):
        return list(map(str, [*frame.columns, *_index_levels(frame)]))
    if _is_polars(frame):
        return list(frame.collect_schema())
    if hasattr(frame, "column_names"):  # Arrow
        return list(frame.column_names)
    kind = type(frame).__name__
    raise BadInput(f"expected a list of dicts, or a pandas, Polars or Arrow table, not {kind}")


def _is_pandas(frame: Any) -> bool:
    return hasattr(frame, "iloc") and frame.ndim == 2


def _is_polars(frame: Any) -> bool:
    return hasattr(frame, "collect_schema")


def _index_levels(frame: Any) -> list[Any]:
    return [name for name in frame.index.names if name is not None and name not in frame.columns]


def _pandas_rows(frame: Any, positions: list[int]) -> Iterator[Sequence[Any]]:
    """Not through DuckDB, which turns a column of mixed objects, or of sets, into their text."""
    levels = _index_levels(frame)
    for part in (frame.iloc[rows] for rows in slices(len(frame), CHUNK)):
        width = part.shape[1]
        columns = (
            part.iloc[:, at] if at < width else part.index.get_level_values(levels[at - width])
            for at in positions
        )
        yield from zip(*map(_values, columns))


def _values(column: Any) -> list[Any]:
    """Missing values are left out of the array, as with them it would turn integers into floats."""
    present = column[is_present := column.notna()]
    if column.dtype.kind == "M":  # in UTC
        values = present.to_numpy("datetime64[us]").astype(str).tolist()
    elif (array := present.to_numpy()).dtype.kind in "mM":  # NumPy would give nanoseconds
        values = plain(present.to_numpy(object))
    else:
        values = plain(array)
    remaining = iter(values)
    return [next(remaining) if flag else None for flag in is_present.tolist()]


def _rows(frame: Any, positions: list[int], origin: str) -> Iterator[Sequence[Any]]:
    """Selects first, as DuckDB refuses a whole table for one column of a type that it lacks."""
    distinct = list(dict.fromkeys(positions))
    selected = frame.lazy().collect()[:, distinct] if _is_polars(frame) else frame.select(distinct)
    with duckdb_connection(origin) as connection:
        connection.register("source", selected)
        yield from fetch_rows(connection, "FROM source", map(distinct.index, positions))


def inputs_in(table: Table, header: Iterable[str]) -> dict[str, list[str]]:
    """The id and the embedded fields that a frame holds, each with its columns. A group of columns
    may also come as one column of lists, as in a request."""
    names, found = set(map(plain_name, header)), {}
    for name in [*filter(None, [table.id]), *table.refs, *table.embedded]:
        group = table.embedded[name].column_group if name in table.embedded else None
        if group and names.intersection(map(plain_name, group)):
            found[name] = group
        elif plain_name(name) in names:
            found[name] = [name]
    return found


def table_of(schema: Schema, candidates: Collection[str], header: list[str]) -> str:
    """The table that a frame holds. One whose columns are all among another's gives way to it,
    and so does one that the frame holds only in part."""
    tables = {name: schema.tables[name] for name in candidates}
    found = {name: inputs_in(table, header).keys() for name, table in tables.items()}
    best = [n for n in found if found[n] and not any(found[n] < other for other in found.values())]
    if not best:
        named = dict.fromkeys(show(c) for table in tables.values() for c in table.source_columns)
        raise BadInput(f"the frame has no column that the model reads, of {listed(named)}")
    whole = [name for name in best if found[name] >= {*tables[name].embedded, *tables[name].refs}]
    if len(best := whole or best) > 1:
        raise BadInput(f"say which `table` is meant: {listed(best)}", "table")
    return best[0]
