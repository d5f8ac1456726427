"""Data frames of pandas, Polars and Arrow, read through DuckDB."""

from collections.abc import Collection, Iterable
from typing import Any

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
    distinct = list(dict.fromkeys(positions))
    with duckdb_connection(origin) as connection:
        # DuckDB refuses a whole frame for one column of a type that it lacks.
        connection.register("source", _columns_at(frame, distinct))
        rows = fetch_rows(connection, "FROM source", map(distinct.index, positions))
        cells.add(f"{origin}, row", enumerate(rows, 1))
    return cells


def column_names(frame: Any) -> list[str]:
    """In pandas, the named levels of the index follow the columns."""
    if _is_pandas(frame):
        return list(map(str, [*frame.columns, *_index_levels(frame)]))
    if hasattr(frame, "collect_schema"):  # Polars
        return list(frame.collect_schema())
    if hasattr(frame, "column_names"):  # Arrow
        return list(frame.column_names)
    kind = type(frame).__name__
    raise BadInput(f"expected a list of dicts, or a pandas, Polars or Arrow table, not {kind}")


def _is_pandas(frame: Any) -> bool:
    return hasattr(frame, "iloc") and frame.ndim == 2


def _index_levels(frame: Any) -> list[Any]:
    return [name for name in frame.index.names if name is not None and name not in frame.columns]


def _columns_at(frame: Any, positions: list[int]) -> Any:
    if _is_pandas(frame):
        whole = frame.copy(deep=False)
        for name in _index_levels(frame):
            whole[name] = frame.index.get_level_values(name)
        return whole.iloc[:, positions].set_axis(list(map(str, positions)), axis=1)
    if hasattr(frame, "collect_schema"):
        return frame.lazy().collect()[:, positions]
    return frame.select(positions)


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
