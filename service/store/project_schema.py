"""A project's own schema in PostgreSQL: creating it, and moving release 0.1's tables into it."""

import re
from collections.abc import Collection

import sqlalchemy as sa

from feat2vec.model.errors import BadInput, show
from feat2vec.service.store.tables import metadata

DEFAULT = "feat2vec"

_VERSION_TABLE = "alembic_version"
_OLD_WRITE_LOCK = 0xFEA72
_OLD_TABLES = {
    "state": {"id", "revision", "import_id", "schema", "served"},
    "records": {"table_name", "key", "data", "second_ref", "source_digest", "revision"}
    | {"written_at", "erased_revision", "erased_at"},
    "models": {"version", "created", "scores", "promotion"},
}
"""Release 0.1 made these in the connection's default schema. Other applications use such names
too, so only all three with exactly these columns are taken for them."""

_COLUMNS = sa.text(
    "SELECT table_schema::text, table_name::text, column_name::text FROM information_schema.columns"
    " WHERE table_schema::text = ANY(:names)"
)
_Tables = dict[str, set[str]]
"""The column names of each table in a schema."""


def checked_name(name: str) -> str:
    if not re.fullmatch(r"(?!pg_)[\w-]{1,63}", name, re.ASCII):
        rule = "1 to 63 letters, digits, _ or -, and not start with pg_"
        raise BadInput(f"the database schema must be {rule}, not {show(name)}")
    return name


def is_ready(connection: sa.Connection, schema: str, local_models: Collection[str]) -> bool:
    """Whether `prepare` has nothing to do. Both leave the search path at the role's default."""
    schemas = _describe(connection, schema)
    return _has_project(schemas[schema]) and not _old_project(
        connection, schemas, schema, local_models
    )


def prepare(connection: sa.Connection, schema: str, local_models: Collection[str]) -> None:
    """Makes the schema ready for migrations."""
    schemas = _describe(connection, schema)
    old = _old_project(connection, schemas, schema, local_models)
    if _has_project(schemas[schema]):
        if old:
            raise BadInput(
                f"the schema {schema} holds a project, and {old} holds one of release 0.1: "
                f"pass --database-schema {old} to use the latter, or drop one of them"
            )
        return
    if taken := sorted(schemas[schema].keys() & {*metadata.tables, _VERSION_TABLE}):
        raise BadInput(
            f"the schema {schema} holds another application's table {taken[0]}: "
            "choose another --database-schema"
        )
    _create(connection, schema)
    if old:
        _move(connection, old, schemas[old], schema)


def _describe(connection: sa.Connection, schema: str) -> dict[str, _Tables]:
    """This schema, and those on the role's default search path, in its order."""
    connection.exec_driver_sql("SET LOCAL search_path TO DEFAULT")
    names = [schema, *connection.scalar(sa.text("SELECT current_schemas(false)::text[]"))]
    schemas: dict[str, _Tables] = {name: {} for name in names}
    for name, table, column in connection.execute(_COLUMNS, {"names": names}):
        schemas[name].setdefault(table, set()).add(column)
    return schemas


def _has_project(tables: _Tables) -> bool:
    return tables.get("state", set()) >= _OLD_TABLES["state"]


def _old_project(
    connection: sa.Connection,
    schemas: dict[str, _Tables],
    schema: str,
    local_models: Collection[str],
) -> str | None:
    """The other schema in which release 0.1 stored this project, if any. A `schema` other than
    `DEFAULT` may be for a second project, so the tables must then list a model of the home."""
    for name, tables in schemas.items():
        if name != schema and all(tables.get(old) == _OLD_TABLES[old] for old in _OLD_TABLES):
            models = set(connection.scalars(sa.select(_table(name, "models", "version"))))
            if models and (schema == DEFAULT or not models.isdisjoint(local_models)):
                return name
    return None


def _create(connection: sa.Connection, schema: str) -> None:
    """`IF NOT EXISTS` would ask for the right to create even if the schema exists."""
    if sa.inspect(connection).has_schema(schema):
        return
    if not connection.scalar(
        sa.text("SELECT has_database_privilege(current_database(), 'CREATE')")
    ):
        raise BadInput(
            f"this role may not create the schema {schema}: have it created with "
            f'`CREATE SCHEMA "{schema}" AUTHORIZATION role`, or name one with --database-schema'
        )
    connection.execute(sa.schema.CreateSchema(schema))


def _move(connection: sa.Connection, source: str, tables: _Tables, target: str) -> None:
    """Alembic's table is made anew, as the old one may be another application's with our row."""
    quote = connection.dialect.identifier_preparer.quote_identifier
    old, new = quote(source), quote(target)
    statements = [
        f"SELECT pg_advisory_xact_lock({_OLD_WRITE_LOCK})",
        *(f"ALTER TABLE {old}.{name} SET SCHEMA {new}" for name in _OLD_TABLES),
        f"CREATE TABLE {new}.{_VERSION_TABLE} (version_num varchar(32) PRIMARY KEY)",
        f"INSERT INTO {new}.{_VERSION_TABLE} VALUES ('1')",
    ]
    if _VERSION_TABLE in tables:
        rows = set(connection.scalars(sa.select(_table(source, _VERSION_TABLE, "version_num"))))
        if rows == {"1"} and tables.keys() == {*_OLD_TABLES, _VERSION_TABLE}:
            statements.append(f"DROP TABLE {old}.{_VERSION_TABLE}")
        elif "1" in rows:
            statements.append(f"DELETE FROM {old}.{_VERSION_TABLE} WHERE version_num = '1'")
    for statement in statements:
        connection.exec_driver_sql(statement)


def _table(schema: str, name: str, column: str) -> sa.TableClause:
    return sa.table(name, sa.column(column), schema=schema)
