"""What becomes of writes and deletions when the config changes."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import sqlalchemy as sa

from feat2vec.model.errors import BadInput, listed
from feat2vec.model.records import KEY_JOINT, Record, keys_of, reread
from feat2vec.model.schema import Schema, Table
from feat2vec.service.store.interactions import MARKER_SUFFIX, pair_of, without_repeat
from feat2vec.service.store.rows import Row, owner_of, select_rows
from feat2vec.service.store.tables import records


class Former(NamedTuple):
    """A table of interactions as the last import had it, perhaps under other names."""

    name: str
    table: Table

    @classmethod
    def of(cls, before: Schema, schema: Schema, name: str) -> "Former":
        """For a new table, one that was removed and linked the same tables."""
        table = schema.tables[name]
        for other in (name, *(other for other in before.tables if other not in schema.tables)):
            old = before.tables.get(other)
            if old and old.refs and (other == name or _targets(old) == _targets(table)):
                return cls(other, old)
        return cls(name, table)

    def has_other_time(self, table: Table) -> bool:
        return self.table.time != table.time or _is_changed(self.table, table, table.time)

    def keys_of(self, table: Table, keys: Iterable[str]) -> Iterator[str]:
        """The present table's keys in their former form, without the numbers of repeats. Refs
        stand in the order of their names, which a renaming may have reversed."""
        old_refs = list(self.table.refs)

        def likeness(refs: list[str]) -> tuple[int, int, bool]:
            targets = sum(self.table.refs[a] == table.refs[b] for a, b in zip(old_refs, refs))
            names = sum(a == b for a, b in zip(old_refs, refs))
            return targets, names, old_refs.index(self.table.roles[0]) == refs.index(table.roles[0])

        is_reversed = likeness([*reversed(table.refs)]) > likeness([*table.refs])
        for key in map(without_repeat if self.table.time else pair_of, keys):
            first, second, *time = key.split(KEY_JOINT)
            yield KEY_JOINT.join([second, first, *time]) if is_reversed else key


def is_rekeyed(old: Table, table: Table) -> bool:
    return (old.id is None, old.refs) != (table.id is None, table.refs)


def _targets(table: Table) -> list[str]:
    return sorted(table.refs.values())


def losses(connection: sa.Connection, before: Schema, schema: Schema) -> list[str]:
    """What the new schema removes or retypes, and the writes and deletions that go with that."""
    if not before.tables.keys() & schema.tables.keys():
        raise BadInput(
            f"the database holds another project, with the tables {listed(before.tables)}: give "
            "this one its own --home, and in PostgreSQL its own --database-schema"
        )
    found, c = schema.breaking_changes_from(before), records.c
    written = connection.scalars(sa.select(c.table_name).where(c.revision > 0).distinct())
    for name in sorted(name for name in written if name == owner_of(name)):
        old, table = before.tables.get(name), schema.tables.get(name)
        if old is None and table is None:  # written while an older model was served
            found.append(f"the table {name} is removed")
        elif old is None or (table is not None and old.model_dump() == table.model_dump()):
            continue
        rows = select_rows(connection, records, name, c.revision > 0)
        writes, deletions = _count_lost(old, table, rows)
        if writes or deletions:
            found.append(
                f"{name} loses {_counted(writes, 'write')} and "
                f"{_counted(deletions, 'deletion')} made over HTTP"
            )
    return found


def carry_over(old: Table, table: Table, rows: Iterable[Row]) -> dict[str, Row]:
    """Written rows as the new table has them, by their new keys. The last write of a key wins."""
    carried = (_carried(old, table, row) for row in sorted(rows, key=lambda row: row.time))
    return {row.key: row for row in carried if row is not None}


def _carried(old: Table, table: Table, row: Row) -> Row | None:
    if is_rekeyed(old, table):
        return None
    if (stored := row.stored(old)) is None:
        return row
    if dropped := _dropped_fields(old, table, stored.values):
        values = {field: v for field, v in (stored.values or {}).items() if field not in dropped}
        writes = {field: w for field, w in stored.writes.items() if field not in dropped}
        row = row.holding(stored._replace(values=values, writes=writes))
    if not table.refs:
        return row
    if (key := _interaction_key(old, table, row, stored.values)) is None:
        return None
    if key == row.key:
        return row
    return row._replace(key=key, source_digest=None, source_file=None, writes=None)


def _is_changed(old: Table, table: Table, name: str | None) -> bool:
    """Whether a field is removed or retyped."""
    if name is None or name not in old.stored:
        return False
    return name not in table.stored or table.stored[name].shape != old.stored[name].shape


def _dropped_fields(old: Table, table: Table, values: Record | None) -> set[str]:
    """The fields that are removed, or whose new type cannot read the value."""
    changed = {name for name in values or () if _is_changed(old, table, name)}
    return changed - reread(table, values).keys() if values and changed else changed


def _interaction_key(old: Table, table: Table, row: Row, values: Record | None) -> str | None:
    """A server that has not yet seen an import still writes by the old config, so the key's form
    is checked even where the config is unchanged."""
    if KEY_JOINT not in row.key or (values is not None and table.refs.keys() - values.keys()):
        return None
    pair, first = pair_of(row.key), without_repeat(row.key)
    is_same = old.time == table.time and not _is_changed(old, table, table.time)
    if (is_same and (first != pair) == bool(table.time)) or row.key.endswith(MARKER_SUFFIX):
        return row.key
    if values is not None:
        record = reread(table, values)
        return next(iter(keys_of(table, {name: [record.get(name)] for name in table.stored}, str)))
    if row.key in (pair, pair + KEY_JOINT):
        return pair + KEY_JOINT if table.time else pair
    return None


def _count_lost(old: Table | None, table: Table | None, rows: list[Row]) -> tuple[int, int]:
    """A deletion counts once, however many repeats it covers."""
    rows = [
        row
        for row in rows
        if not row.key.endswith(MARKER_SUFFIX) and without_repeat(row.key) == row.key
    ]
    live, dead = [row for row in rows if row.data], [row for row in rows if not row.data]
    if old is None or table is None:
        return len(live), len(dead)
    whole = [row for row in live if not _loses_written_value(old, table, row)]
    return (
        len(live) - len(carry_over(old, table, whole)),
        len(dead) - len(carry_over(old, table, dead)),
    )


def _loses_written_value(old: Table, table: Table, row: Row) -> bool:
    stored = row.stored(old)
    return bool(stored and _dropped_fields(old, table, stored.values) & stored.writes.keys())


def _counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
