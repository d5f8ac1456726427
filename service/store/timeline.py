"""Tells whether the database still holds a write, which a restore or a failover may have lost.

Revision numbers cannot tell, as they are then given out again. So each revision gets a stamp,
`REVISION_RANDOM`, and whatever is derived from the database remembers the newest stamp that it saw.
"""

import secrets

import sqlalchemy as sa

from feat2vec.model.errors import Unavailable
from feat2vec.service.store.tables import stamps, state

KEPT = 1_000_000
"""The size of the ring buffer of stamps. Older ones cannot be checked, and count as held."""

_ADD = sa.text(
    "INSERT INTO stamps (slot, stamp) VALUES (:slot, :stamp)"
    " ON CONFLICT (slot) DO UPDATE SET stamp = excluded.stamp"
)


class Diverged(Unavailable):
    """A restore or a failover has lost writes that the caller has seen."""


def _stamp_of(revision: sa.ColumnElement[int]) -> sa.ColumnElement[str]:
    """A revision from before there were stamps has its number for one."""
    stored = sa.select(stamps.c.stamp).where(stamps.c.slot == revision % KEPT)
    return sa.func.coalesce(stored.scalar_subquery(), sa.cast(revision, sa.Text))


STAMP = _stamp_of(state.c.revision)
"""The newest revision's stamp, as a column of the table `state`."""
_CHECK = sa.select(state.c.revision, STAMP, _stamp_of(sa.bindparam("old", type_=sa.BigInteger)))


def add_stamp(connection: sa.Connection, revision: int) -> None:
    connection.execute(
        _ADD, {"slot": revision % KEPT, "stamp": f"{revision}_{secrets.token_hex(4)}"}
    )


def successor(connection: sa.Connection, stamp: str) -> str | None:
    """The newest stamp, or None if the database has lost the write with the given one."""
    old = int(stamp.partition("_")[0])
    revision, newest, stored = connection.execute(_CHECK, {"old": old}).one()
    return newest if revision >= old + KEPT or (revision >= old and stored == stamp) else None
