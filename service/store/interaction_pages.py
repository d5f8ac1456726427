"""One record's interactions, newest first, a page at a time."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Mapping
from typing import Any, NamedTuple

import orjson
import sqlalchemy as sa

from feat2vec.model.errors import BadInput
from feat2vec.model.records import KEY_JOINT, Record
from feat2vec.model.schema import Table
from feat2vec.service.store.rows import AFTER_JOINT
from feat2vec.service.store.staging import current

_AFTER_REFS = f"substr(key, instr(key, '{KEY_JOINT}') + length(second_ref) + 2)"
_TIME_TEXT = {
    "sqlite": f"substr({_AFTER_REFS}, 1, instr({_AFTER_REFS} || '{KEY_JOINT}', '{KEY_JOINT}') - 1)",
    "postgresql": f"split_part(key, '{KEY_JOINT}', 3)",
}
_SECONDS = {
    # SQLite's own date functions round to milliseconds, so the fraction is added apart.
    "sqlite": "strftime('%s', substr(moment, 1, 19)) + CAST(substr(moment, 20) AS real)",
    "postgresql": "date_part('epoch', CAST(moment AS timestamp))",
}
_OLDEST = "-1e308"


class Page(NamedTuple):
    records: list[Record]
    next: str | None
    """The `after` of the following page, if there is one."""


def read_page(
    connection: sa.Connection,
    name: str,
    table: Table,
    refs: Mapping[str, str],
    limit: int,
    after: str | None,
) -> Page:
    """No index holds the time, so the database scans the record's rows and keeps the newest. A
    cursor is a place in that order, and stays valid while rows come and go."""
    c, dialect = current.c, connection.dialect.name
    moment: sa.Label[str] = sa.literal_column(_TIME_TEXT[dialect]).label("moment")
    conditions = (_naming(table, ref, key) for ref, key in refs.items())
    own = sa.select(c.key, c.data, c.written_at, moment)
    own = own.where(c.table_name == name, c.data.is_not(None), *conditions)
    # An OFFSET keeps a subquery from being inlined, which would compute its columns at each use.
    timed = own.offset(0).subquery()
    tier, time = _order(table, dialect)
    rows = sa.select(tier, time, timed.c.key, timed.c.data).offset(0).subquery()
    place = rows.c.tier, rows.c.time, rows.c.key
    query = sa.select(*place, rows.c.data).order_by(*map(sa.desc, place)).limit(limit + 1)
    if after is not None:
        query = query.where(sa.tuple_(*place) < _read_cursor(after))
    found = connection.execute(query).all()
    cursor = _cursor(*found[limit - 1][:3]) if len(found) > limit else None
    return Page([orjson.loads(row.data) for row in found[:limit]], cursor)


def _naming(table: Table, ref: str, key: str) -> sa.ColumnElement[bool]:
    """The condition on rows whose field `ref` holds `key`, in a form that an index answers."""
    if ref == next(iter(table.refs)):
        return (current.c.key > key + KEY_JOINT) & (current.c.key < key + AFTER_JOINT)
    return current.c.second_ref == key


def _order(table: Table, dialect: str) -> tuple[sa.Label[Any], sa.Label[Any]]:
    """Rows sort by tier, then time. A row written without a time takes that of its writing, which
    compares with dates but not with counters: there it goes into a higher tier."""
    has_none = "(moment = '' OR substr(moment, 1, 1) = '#')"
    tier = "0" if table.is_dated else f"CAST({has_none} AND written_at IS NOT NULL AS integer)"
    time = (
        f"CASE WHEN moment LIKE '____-__-__%' THEN {_SECONDS[dialect]} "
        f"WHEN {has_none} THEN coalesce(written_at, {_OLDEST}) "
        "ELSE CAST(moment AS double precision) END"
    )
    return sa.literal_column(tier).label("tier"), sa.literal_column(time).label("time")


def _cursor(tier: int, time: float, key: str) -> str:
    return urlsafe_b64encode(orjson.dumps([tier, float(time), key])).decode().rstrip("=")


def _read_cursor(text: str) -> tuple[int, float, str]:
    try:
        place = orjson.loads(urlsafe_b64decode(text + "=="))
    except ValueError:
        place = None
    match place:
        case [0 | 1 as tier, float(time), str(key)] if "\0" not in key:
            return int(tier), time, key
    raise BadInput("`after` must be the `next` of an earlier page", "after")
