"""Sources with typed columns: Parquet through DuckDB, and SQL databases."""

import glob
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import date
from decimal import Decimal
from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Any
from uuid import UUID

import numpy as np
import orjson

from feat2vec.model.arrays.columns import CHUNK
from feat2vec.model.errors import BadInput
from feat2vec.model.sources.cells import Cells, find_columns
from feat2vec.model.sources.quoting import sql_text

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_PLAIN_TYPES = {"VARCHAR", "BIGINT", "INTEGER", "DOUBLE", "BOOLEAN", "VARCHAR[]", "DOUBLE[]"}


def read_parquet(path: Path, cells: Cells) -> None:
    with duckdb_connection(str(path)) as connection:
        sql = parquet_sql(path)
        positions, constants = cells.locate(connection.sql(sql).columns, str(path))
        cells.add(f"{path}, row", enumerate(fetch_rows(connection, sql, positions), 1), constants)


def parquet_columns(path: Path) -> list[str]:
    with duckdb_connection(str(path)) as connection:
        return connection.sql(parquet_sql(path)).columns


def parquet_sql(path: Path) -> str:
    # DuckDB's own partitions would turn `007` into 7, and replace a column of the file.
    return f"FROM read_parquet({sql_text(glob.escape(str(path)))}, hive_partitioning = false)"


def read_query(name: str, source: str, query: str | None, wanted: list[str]) -> Cells:
    import sqlalchemy  # slow to import, and most runs read files

    variable, origin = source.removeprefix("env:"), f"the query of {name}"
    if query is None:
        raise BadInput(f'{name}: a database needs both source = "env:NAME" and a `query`')
    if variable not in os.environ:
        raise BadInput(f"{name}: the environment variable {variable} is not set")
    cells = Cells(wanted)
    try:
        engine = sqlalchemy.create_engine(
            database_url(os.environ[variable]), poolclass=sqlalchemy.NullPool
        )
        options = {"stream_results": True, "no_parameters": True}
        with engine.connect() as connection:
            result = connection.exec_driver_sql(query, execution_options=options)
            positions = find_columns(cells.columns, list(result.keys()), origin)
            rows = ([plain(row[at]) for at in positions] for row in result)
            cells.add(f"{origin}, row", enumerate(rows, 1))
    except sqlalchemy.exc.DBAPIError as error:
        raise BadInput(f"{origin} failed: {str(error.orig).splitlines()[0]}") from None
    except (sqlalchemy.exc.SQLAlchemyError, ImportError, ValueError):
        raise BadInput(f"{name}: {variable} holds no usable database URL") from None
    return cells


def database_url(url: str) -> str:
    """Rewrites `postgres://` and `postgresql://` URLs so that SQLAlchemy uses psycopg."""
    scheme, _, rest = url.partition("://")
    return f"postgresql+psycopg://{rest}" if scheme in ("postgres", "postgresql") else url


def plain(value: Any) -> Any:
    """Converts a value from a database or data frame to JSON types."""
    if value is None or type(value) in (str, int, float, bool):
        return value
    if isinstance(value, list | tuple):
        return [plain(element) for element in value]
    if isinstance(value, set | frozenset):
        return sorted(map(plain, value), key=repr)
    if isinstance(value, dict):
        return {plain(key): plain(element) for key, element in value.items()}
    if type(value).__name__ in ("NAType", "NaTType"):  # pandas' missing values
        return None
    if isinstance(value, Decimal):
        return int(value) if value.is_finite() and value == int(value) else float(value)
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, UUID) or type(value).__name__ in ("Interval", "Period"):  # of pandas
        return str(value)
    if hasattr(value, "tolist"):
        if str(getattr(value, "dtype", "")) in ("float32", "float16"):  # see `_selected`
            value = np.asarray(value).astype(str).astype(float)
        return plain(value.tolist())
    if isinstance(value, Enum):
        return plain(value.value)
    for kind in (str, int, float):
        if isinstance(value, kind):
            return kind(value)
    return {type(value).__name__: str(value)}  # fields reject a dict, and show this type name


@contextmanager
def duckdb_connection(origin: str) -> Iterator["DuckDBPyConnection"]:
    import duckdb

    config: dict[str, Any] = {"autoinstall_known_extensions": False}
    with duckdb_errors(origin), duckdb.connect(config=config) as connection:
        connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
        yield connection


@contextmanager
def duckdb_errors(origin: str) -> Iterator[None]:
    import duckdb

    try:
        yield
    except duckdb.Error as error:  # what follows the cause repeats the SQL
        cause = str(error).partition("\n\n")[0].splitlines()[:2]
        raise BadInput(f"{origin}: {' '.join(cause)}") from error


def fetch_rows(
    connection: "DuckDBPyConnection", sql: str, positions: Iterable[int] | None = None
) -> Iterator[Sequence[Any]]:
    """A query's rows, with all or some columns, as JSON types."""
    types = list(map(str, connection.sql(sql).types))
    kinds = [(at, types[at]) for at in (range(len(types)) if positions is None else positions)]
    picked = ", ".join(_selected(f"#{at + 1}", kind) for at, kind in kinds)
    result = connection.execute(f"SELECT {picked} FROM ({sql})")
    converters = [_converter(kind) for _, kind in kinds]
    while rows := result.fetchmany(CHUNK):
        if any(converters):
            yield from zip(
                *(map(c, part) if c else part for c, part in zip(converters, zip(*rows)))
            )
        else:
            yield from rows


def _converter(kind: str) -> Callable[[Any], Any] | None:
    if _holds_json(kind):
        return lambda text: text and orjson.loads(text)
    return None if kind in _PLAIN_TYPES else plain


def _holds_json(kind: str) -> bool:
    return kind.partition("[")[0] == "JSON"


def _selected(column: str, kind: str) -> str:
    if _holds_json(kind):
        return f"to_json({column})"
    if "TIME ZONE" in kind:  # in UTC, as DuckDB needs one more package to hand over time zones
        return f"{column}::{kind.replace(' WITH TIME ZONE', '')}"
    if kind.partition("[")[0] == "FLOAT":
        # By way of its shortest text, a float32 19.99 stays 19.99, and is not 19.989999771118164.
        lists = "[]" * kind.count("[")
        return f"{column}::VARCHAR{lists}::DOUBLE{lists}"
    return column
