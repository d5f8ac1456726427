"""Files, SQL and data frames, read into parsed rows."""

import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

from feat2vec.model.arrays.columns import Column, ColumnWriter
from feat2vec.model.errors import BadInput, Feat2VecError, show
from feat2vec.model.fields import Field
from feat2vec.model.fields.ref import Ref, SavedAsFloats, are_floats
from feat2vec.model.progress import tracked
from feat2vec.model.records import REPEAT_JOINT, Record, Rows, check_unique, keys_of, repeats
from feat2vec.model.schema import Schema, Table
from feat2vec.model.sources.cells import Cells, Scalars
from feat2vec.model.sources.expiry import unexpired
from feat2vec.model.sources.exported import Exported
from feat2vec.model.sources.files import read_files
from feat2vec.model.sources.frames import column_names, inputs_in, read_frame
from feat2vec.model.sources.options import FileOptions
from feat2vec.model.sources.queries import FileQueries
from feat2vec.model.sources.quoting import query_line, sql_name
from feat2vec.model.sources.typed import read_query

__all__ = ["Exported", "Sources", "read_records", "read_sources", "read_table", "referenced_rows"]

MAX_CACHED_VALUES = 100_000


class Sources(NamedTuple):
    """The rows of every table's source, and the schema with inferred formats filled in."""

    schema: Schema
    rows: dict[str, Rows]
    exported: dict[str, Exported]

    def dataset(self) -> dict[str, Rows]:
        """The tables to train on, when there is no catalogue to merge them into."""
        kept = {name: unexpired(self.schema.tables[name], rows) for name, rows in self.rows.items()}
        bare = (name for name in self.schema.tables if name not in kept)
        return kept | {name: referenced_rows(self.schema, name, kept) for name in bare}


def read_sources(schema: Schema, folder: Path, imported: Schema | None = None) -> Sources:
    """`imported` is the schema of the last import, whose inferred formats may still hold."""
    tables, rows, exported = dict(schema.tables), {}, {}
    with ExitStack() as stack:
        queries = FileQueries(folder, list(schema.tables.values()), stack)
        for name, table in schema.tables.items():
            if table.source is not None:
                earlier = imported.tables.get(name) if imported else None
                cells, exported[name] = _read_cells(name, table, folder, queries)
                tables[name], rows[name] = _parse_table(name, table, cells, folder, earlier)
            elif table.stored and not table.refs:
                raise BadInput(f"the table {name!r} needs a `source`")
    return Sources(Schema(model=schema.model, tables=tables), rows, exported)


def referenced_rows(schema: Schema, name: str, dataset: dict[str, Rows]) -> Rows:
    """The records of a table without a source: whatever interactions refer to."""
    ids: set[str] = set()
    for other, rows in dataset.items():
        for field, target in schema.tables[other].refs.items():
            if target == name:
                ids.update(rows.columns[field])
    return Rows.of(schema.tables[name], ((key, {}) for key in sorted(ids)))


def read_table(name: str, table: Table, folder: Path) -> tuple[Table, Rows, Exported]:
    """The table with inferred formats filled in, its rows, and the source's export time."""
    with ExitStack() as stack:
        cells, exported = _read_cells(name, table, folder, FileQueries(folder, [table], stack))
    return *_parse_table(name, table, cells, folder, None), exported


def read_records(table: Table, frame: Any, folder: Path) -> list[Record]:
    """What a trained model reads of a frame's rows, in the formats that training inferred."""
    inputs, fields = inputs_in(table, column_names(frame)), _fields_with_id("", table)
    wanted = dict.fromkeys(column for columns in inputs.values() for column in columns)
    cells = read_frame("the records", frame, list(wanted))
    columns = {name: _parse_field(name, fields[name], cells, folder)[1] for name in inputs}
    return list(Rows(Column.of(range(cells.row_count)), columns).records())


def _read_cells(
    name: str, table: Table, folder: Path, queries: FileQueries
) -> tuple[Cells, Exported]:
    wanted, source = table.source_columns, table.source
    if not isinstance(source, str | Path):
        if table.query is not None:
            raise BadInput(f"{name}: a `query` reads files or a database, not data in memory")
        return read_frame(f"the data of {name}", source, wanted), Exported(time.time())
    if not table.reads_files:
        exported = Exported(time.time())
        return read_query(name, str(source), table.query, wanted), exported
    if table.query is not None:
        return queries.read(name, table)
    options = FileOptions(table.encoding, table.sheet, table.columns, frozenset(wanted))
    return read_files(folder, str(source), wanted, options)


def _parse_table(
    name: str, table: Table, cells: Cells, folder: Path, earlier: Table | None
) -> tuple[Table, Rows]:
    fields, columns = _fields_with_id(name, table), {}
    for key, field in fields.items():
        field = _with_format(key, field, cells, earlier.stored.get(key) if earlier else None)
        fields[key], columns[key] = _parse_field(key, field, cells, folder)
    keys = _keys(table, columns, cells)
    if table.id is not None:
        del fields[table.id], columns[table.id]
    return table.with_fields(fields), Rows(keys, columns)


def _fields_with_id(name: str, table: Table) -> dict[str, Field]:
    return table.stored | ({} if table.id is None else {table.id: Ref(table=name)})


def _parse_field(name: str, field: Field, cells: Cells, folder: Path) -> tuple[Field, Column]:
    if field.ref_table is None:
        return _parse_column(name, field, cells, folder)
    ids = SavedAsFloats if are_floats(Scalars([cells.columns[name]])) else Ref
    return field, _parse_column(name, ids(table=field.ref_table), cells, folder)[1]


def _keys(table: Table, columns: dict[str, Column], cells: Cells) -> Column:
    try:
        found = keys_of(table, columns, cells.place)
    except BadInput as error:
        if error.field == table.weight:
            raise
        clause = f"where {sql_name(str(error.field))}::varchar <> ''"
        raise _with_query(error, table, "to skip such rows", clause) from None
    if table.id is None:
        return _number_repeats(Column.of(found))
    try:
        check_unique(table, columns[table.id], cells.place)
    except BadInput as error:
        latest = f"partition by {sql_name(table.id)} order by _file desc, _line desc"
        clause = f"qualify row_number() over ({latest}) = 1"
        raise _with_query(error, table, "to keep the last", clause) from None
    return columns[table.id]


def _with_query(error: BadInput, table: Table, purpose: str, clause: str) -> BadInput:
    """The error, with the line of config that would mend it."""
    if not table.reads_files:
        return error
    cure = query_line(f"select * from rows {clause}")
    if table.query is not None:
        cure = f"to the query: {clause}"
    return BadInput(f"{error.message}; {purpose}, add {cure}", error.field)


def _columns_of(name: str, field: Field) -> list[str]:
    return field.column_group or [name]


def _with_format(name: str, field: Field, cells: Cells, earlier: Field | None) -> Field:
    values = Scalars([cells.columns[column] for column in _columns_of(name, field)])
    same = earlier if earlier and earlier.type == field.type else None
    try:
        return field.infer_format(values, cells.separator, same)
    except Feat2VecError as error:
        raise error.at(f"column {show(name)}", name) from None


def _parse_column(name: str, field: Field, cells: Cells, folder: Path) -> tuple[Field, Column]:
    is_group = bool(field.column_group) and cells.columns.keys() >= {*_columns_of(name, field)}
    parts = [cells.columns[column] for column in (_columns_of(name, field) if is_group else [name])]
    may_cache, has_value = not field.is_image, False
    column = ColumnWriter()
    known: dict[str, Any] = {}  # parsed values by text, as a lookup is faster than a parse
    first = tracked(name, parts[0].chunks(), cells.row_count)
    for chunks in zip(first, *(part.chunks() for part in parts[1:])):
        raws: Sequence[Any] = list(map(list, zip(*chunks))) if is_group else chunks[0]
        values: list[Any] = []
        try:
            for raw in raws:
                if type(raw) is not str:
                    value = field.parse(raw if raw == raw else None)  # NaN is a missing number
                elif (value := known.get(raw)) is None:
                    value = field.parse_cell(raw, folder)
                    if may_cache and len(raw) < 50 and len(known) < MAX_CACHED_VALUES:
                        known[raw] = value
                values.append(value)
                if not has_value and value is not None:
                    field, has_value = field.infer_from_value(value), True
        except Feat2VecError as error:
            place = cells.place(len(column) + len(values))
            raise error.at(f"{place}, column {show(name)}", name) from None
        column.extend(values)
    field.check_inferred(name)
    return field, column.finish()


def _number_repeats(keys: Column) -> Column:
    """Makes repeated keys unique with a counter, so that repeated interactions all count."""
    if not (earlier := repeats(keys.hashes)).any():
        return keys
    return Column.of(f"{key}{REPEAT_JOINT}{n}" if n else key for key, n in zip(keys, earlier.data))
