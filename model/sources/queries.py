"""Sources with typed columns: Parquet and data frames through DuckDB, and SQL databases."""

import glob
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Any
from uuid import UUID

from feat2vec.model.errors import BadInput
from feat2vec.model.sources.cells import Cells, find_columns
from feat2vec.model.sources.documents import add_objects

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection, DuckDBPyRelation


def read_parquet(path: Path, cells: Cells) -> None:
    with duck(str(path)) as connection:
        _add_relation(connection.read_parquet(glob.escape(str(path))), str(path), cells)


def parquet_columns(path: Path) -> list[str]:
    with duck(str(path)) as connection:
        return connection.read_parquet(glob.escape(str(path))).columns


def read_frame(name: str, frame: Any, wanted: list[str]) -> Cells:
    """A pandas, Polars or Arrow table, or a list of dicts."""
    cells, origin = Cells(wanted), f"the data of {name}"
    if isinstance(frame, list):
        add_objects(enumerate(map(plain, frame), 1), origin, "row", cells)
        cells.check_keys(origin)
    else:
        with duck(origin) as connection:
            _add_relation(connection.register("frame", frame).table("frame"), origin, cells)
    return cells


def read_query(name: str, source: str, query: str | None, wanted: list[str]) -> Cells:
    import sqlalchemy  # slow to import, and most runs read files

    variable, origin = source.removeprefix("env:"), f"the query of {name}"
    if variable == source or query is None:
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
    """PostgreSQL's own spellings of a URL, with the driver that is installed."""
    scheme, _, rest = url.partition("://")
    return f"postgresql+psycopg://{rest}" if scheme in ("postgres", "postgresql") else url


def plain(value: Any) -> Any:
    """A typed value as JSON would bring it."""
    if value is None or type(value) in (str, int, float, bool):
        return value
    if isinstance(value, list | tuple):
        return [plain(element) for element in value]
    if isinstance(value, dict):
        return {key: plain(element) for key, element in value.items()}
    if isinstance(value, Decimal):
        return int(value) if value.is_finite() and value == int(value) else float(value)
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, UUID):
        return str(value)
    return plain(value.tolist()) if hasattr(value, "tolist") else value


@contextmanager
def duck(origin: str) -> Iterator["DuckDBPyConnection"]:
    import duckdb

    try:
        with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
            connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
            yield connection
    except duckdb.Error as error:
        raise BadInput(f"{origin}: {str(error).splitlines()[0]}") from error


def relation_rows(relation: "DuckDBPyRelation", positions: Iterable[int]) -> list[Any]:
    # As plain timestamps in UTC: DuckDB needs one more package to hand over time zones.
    picked = (
        f"#{at + 1}" + "::TIMESTAMP" * ("TIME ZONE" in str(relation.types[at])) for at in positions
    )
    return relation.project(", ".join(picked)).fetchall()


def relation_records(relation: "DuckDBPyRelation") -> list[dict[str, Any]]:
    rows = relation_rows(relation, range(len(relation.columns)))
    return [dict(zip(relation.columns, plain(row))) for row in rows]


def frame_records(frame: Any) -> list[dict[str, Any]]:
    with duck("the records") as connection:
        return relation_records(connection.register("frame", frame).table("frame"))


def _add_relation(relation: "DuckDBPyRelation", origin: str, cells: Cells) -> None:
    rows = relation_rows(relation, find_columns(cells.columns, relation.columns, origin))
    cells.add(f"{origin}, row", enumerate(map(plain, rows), 1))
