"""Whether a file is a log, and which of its columns say who chose what."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from feat2vec.model.drafting.catalogues import has_variants
from feat2vec.model.drafting.names import (
    ID_WORDS,
    TITLE_WORDS,
    Role,
    ends_in,
    has_word,
    meaning_of,
    mentions,
    name_words,
)
from feat2vec.model.drafting.selection import Profile, Selection
from feat2vec.model.drafting.weights import QUANTITY_WORDS, RATING_WORDS, event_column


class Roles(NamedTuple):
    actor: Profile
    """The user, or in a log without users the order or session."""
    item: Profile
    basket: Profile | None
    """The order or session, beside a user."""
    targets: dict[str, str]
    """For the columns that name the records of another file, its table."""


def find_roles(rows: Selection, catalogues: Mapping[str, Profile]) -> Roles | None:
    """`catalogues` holds each other table's column of ids."""
    columns = [column for column in rows.columns.values() if column.may_be_id]
    targets = {c.name: table for c in columns if (table := _target(c, catalogues))}
    user, basket, item = (_best(columns, role, targets) for role in ("user", "basket", "item"))
    basket = basket or next(filter(_holds_order_numbers, columns), None)
    ids = [column for column in columns if ends_in(column.name, ID_WORDS)]
    has_own_id = any(c.distinct == rows.size and c.name not in targets for c in ids)
    others = [c for c in columns if c.name in targets and not mentions(c.name, "user")]
    if not has_own_id:  # with one it could be a catalogue, with a brand_id and a shop_id
        others += [column for column in ids if not column.is_unique]
    others = [column for column in others if column not in (user, basket, item)]

    if actor := user or basket:
        item = item or next(iter(others), None) or _title(columns, rows)
        if item is None or (has_own_id and _is_vague(actor)):
            return None
        # A product may name its owner, and a customer their plan: in a log, both ends repeat.
        repeats = actor.distinct < rows.size or actor.name in targets
        repeats &= not item.is_unique or item.name in targets
        if not (repeats or (user and basket and not basket.is_unique) or _is_sale(rows, item)):
            return None
        return Roles(actor, item, basket if user else None, targets)
    ends = [c for c in columns if (c is item and not c.is_unique) or c in others]
    if has_own_id or len(ends) < 2 or (ends[0] is item and has_variants(item)):
        return None
    item = item if item in ends else next((c for c in ends[1::-1] if c.name in targets), ends[1])
    assert item
    return Roles(next(column for column in ends if column is not item), item, None, targets)


def _best(columns: list[Profile], role: Role, targets: Mapping[str, str]) -> Profile | None:
    ranks = {c: m.rank for c in columns if (m := meaning_of(c.name)) and m.role == role}
    fullest = max((column.filled for column in ranks), default=0)

    def likelihood(column: Profile) -> tuple[bool, bool, bool, int]:
        is_full = role != "item" or column.filled >= 0.9 * fullest
        return column.name in targets, not column.is_unique, is_full, ranks[column]

    return max(ranks, key=likelihood, default=None)


def _holds_order_numbers(column: Profile) -> bool:
    """Shops number their orders #1001, #1002, whatever they call the column."""
    numbers = (re.fullmatch(r"#[A-Z]*\d+", str(value)) for value in column.values)
    return not has_word(column.name, frozenset({"color", "colour"})) and all(numbers)


def _is_vague(actor: Profile) -> bool:
    """A catalogue's column `order` or `profile` is seldom an id."""
    meaning = meaning_of(actor.name)
    return bool(meaning and meaning.rank == 2 and meaning.noun not in ("user", "customer"))


def _is_sale(rows: Selection, item: Profile) -> bool:
    """Whether rows say what was done with an item, or how many were bought."""
    has_quantity = any(ends_in(name, QUANTITY_WORDS) for name in rows.columns)
    return (has_quantity and not item.is_unique) or event_column(rows) is not None


def _title(columns: list[Profile], rows: Selection) -> Profile | None:
    """A till's export may name what was sold only by its description."""
    if not any(ends_in(name, QUANTITY_WORDS | RATING_WORDS) for name in rows.columns):
        return None
    titles = (c for c in columns if name_words(c.name) in [[word] for word in TITLE_WORDS])
    return next((c for c in titles if not c.is_unique and not _holds_order_numbers(c)), None)


def _target(column: Profile, catalogues: Mapping[str, Profile]) -> str | None:
    fits = {table: _fit(column, table, key) for table, key in catalogues.items()}
    return max((table for table in fits if fits[table]), key=fits.__getitem__, default=None)


def _fit(column: Profile, table: str, key: Profile) -> int:
    """How well a column's values and name suit a table's ids, from 0 for not at all."""
    if 2 * len(column.ids & key.ids) < len(column.ids):
        return 0
    stem, theirs = set(name_words(column.name)) - ID_WORDS, f"{key.name} {table}"
    if any(word.startswith(part) for part in stem for word in name_words(theirs)):
        return 3
    if name_words(column.name) == name_words(key.name) != ["id"]:
        return 3
    is_of_items = not (mentions(theirs, "user") or mentions(theirs, "basket"))
    if mentions(column.name, "item") and is_of_items:
        return 2
    if mentions(column.name, "user") and mentions(theirs, "user"):
        return 2
    return int(not all(map(str.isdigit, column.ids)))  # digits overlap by chance
