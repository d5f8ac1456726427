"""SQL that makes plain columns of nested JSON, of wrapped lists and of MongoDB's typed values."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from feat2vec.model.drafting.draft import Draft
from feat2vec.model.drafting.names import (
    PRICE_WORDS,
    ends_in,
    has_word,
    meaning_of,
    mentions,
    name_words,
    word_set,
)
from feat2vec.model.drafting.selection import PLACE_COLUMNS, Selection, aliased
from feat2vec.model.errors import show
from feat2vec.model.sources.quoting import sql_name

MONGO_KEYS = word_set("$oid $date $numberInt $numberLong $numberDouble $numberDecimal")
PAGING_WORDS = word_set("page pages total count limit offset skip next previous cursor status")
LINE_LISTS = word_set("items lines lineitems positions products details")
NAME_WORDS = word_set("name title label value values tag path")
OFFER_LISTS = word_set("variants variations offers prices skus")


class Leaf(NamedTuple):
    name: str
    sql: str
    type: Any
    """Its DuckDB type, or None for text."""

    @property
    def element(self) -> Any:
        """The type of a list's elements."""
        return (
            self.type.children[0][1] if self.type is not None and self.type.id == "list" else None
        )

    @property
    def holds_objects(self) -> bool:
        element = self.element
        return element is not None and element.id == "struct" and not _is_mongo_value(element)


def flatten(rows: Selection, draft: Draft) -> Selection:
    """One row for each record, or for each line of an order, with only values and their lists."""
    rows = _unwrap(rows, draft)
    leaves = _leaves_of(rows)
    if lines := _order_lines(leaves):
        draft.choices.append(f"Each element of {show(lines.name)} is a row.")
        rows = draft.keep(rows, f"len({lines.sql}) > 0", f"{show(lines.name)} is empty")
        name = lines.name if lines.holds_objects else lines.name.removesuffix("s")
        columns = {leaf.name: leaf.sql for leaf in leaves if leaf is not lines}
        rows = _step(rows, "lines", columns | {name: f"unnest({lines.sql})"})
        leaves = _leaves_of(rows)
    columns = {name: sql for leaf in leaves for name, sql in _columns(leaf, draft)}
    if all(sql == sql_name(name) for name, sql in columns.items()):
        return rows
    draft.choices.append("Nested values become columns.")
    return _step(rows, "flat", columns)


def _step(rows: Selection, name: str, columns: dict[str, str]) -> Selection:
    return rows.then(name, [*aliased(columns), *PLACE_COLUMNS])


def _leaves_of(rows: Selection) -> list[Leaf]:
    columns = rows.columns.values()
    leaves = [leaf for each in columns for leaf in _leaves(Leaf(each.name, each.sql, each.type))]
    return [_from_mixed(leaf, rows) if str(leaf.type) == "JSON" else leaf for leaf in leaves]


def _leaves(value: Leaf) -> Iterator[Leaf]:
    if value.type.id != "struct":
        yield value
    elif _is_mongo_value(value.type):
        yield _from_mongo(value, {key for key, _ in value.type.children})
    else:
        for child in _children(value):
            yield from _leaves(child)


def _children(value: Leaf) -> Iterator[Leaf]:
    for key, kind in value.type.children:
        yield Leaf(f"{value.name}.{key}", f"{value.sql}.{sql_name(key)}", kind)


def _is_mongo_value(kind: Any) -> bool:
    return MONGO_KEYS.issuperset(key for key, _ in kind.children)


def _from_mongo(leaf: Leaf, keys: set[str]) -> Leaf:
    """Reads every form of a date or number, as the next export may choose another."""
    if keys == {"$oid"} and leaf.type.id == "struct":
        return Leaf(leaf.name, f'{leaf.sql}."$oid"', None)
    value = f"to_json({leaf.sql})"
    forms = [f"list_any_value({value} ->> '$.*')", f"{value} ->> '$'"]
    if "$date" in keys:
        forms.insert(0, f"""{value} ->> '$."$date"."$numberLong"'""")
    return Leaf(leaf.name, f"coalesce({', '.join(forms)})", None)


def _from_mixed(leaf: Leaf, rows: Selection) -> Leaf:
    """MongoDB writes a number plainly if it can, so a column may hold both forms."""
    keys = {key for (key,) in rows.fetch([f"distinct unnest(json_keys({leaf.sql}))"], "limit 9")}
    return _from_mongo(leaf, keys) if keys and keys <= MONGO_KEYS else leaf


def _unwrap(rows: Selection, draft: Draft) -> Selection:
    """If each file is one object, or each row is a page of a list, the records are in that list."""
    leaves = _leaves_of(rows)
    lists = [leaf for leaf in leaves if leaf.holds_objects]
    is_record = any(name_words(leaf.name) in (["id"], ["sku"]) for leaf in leaves)
    if not lists or is_record or _order_lines(leaves):
        return rows
    content = [leaf for leaf in leaves if not has_word(leaf.name, PAGING_WORDS)]
    if len(content) > 1 and rows.size > len(rows.staged.files):
        return rows
    longest = max(lists, key=lambda leaf: rows.value(f"sum(len({leaf.sql}))") or 0)
    others = [show(leaf.name) for leaf in leaves if leaf is not longest]
    draft.notices.append(
        f"the records are those in {show(longest.name)}"
        + (f"; left out beside it: {', '.join(others)}" if others else "")
    )
    record = Leaf("", "record", longest.element)
    while len(record.type.children) == 1 and record.type.children[0][1].id == "struct":
        (record,) = _children(record)  # as GraphQL's `node`
    listed = rows.then("listed", [f"unnest({longest.sql}) as record", *PLACE_COLUMNS])
    keys = (key for key, _ in record.type.children)
    return _step(listed, "records", {key: f"{record.sql}.{sql_name(key)}" for key in keys})


def _order_lines(leaves: list[Leaf]) -> Leaf | None:
    """The list of an order's lines, or of a user's items."""
    meanings = [meaning_of(leaf.name) for leaf in leaves if leaf.element is None]
    roles = {meaning.role for meaning in meanings if meaning}
    if not roles & {"user", "basket"}:
        return None
    for leaf in (leaf for leaf in leaves if leaf.element is not None):
        names = [each.name for each in _leaves(Leaf(leaf.name, "x", leaf.element))]
        if not leaf.holds_objects:
            names = [leaf.name.removesuffix("s")]
        elif not (
            ends_in(leaf.name, LINE_LISTS) or "item" not in roles or mentions(leaf.name, "item")
        ):
            continue
        if any((meaning := meaning_of(name)) and meaning.role == "item" for name in names):
            return leaf
    return None


def _columns(leaf: Leaf, draft: Draft) -> Iterator[tuple[str, str]]:
    """A list of objects gives a list for each of their keys, but the first variant's price."""
    if leaf.element is None or leaf.element.id != "struct":
        yield leaf.name, leaf.sql
        return
    for part in _leaves(Leaf(leaf.name, "x", leaf.element)):
        values = f"[{part.sql} for x in {leaf.sql}]"
        is_price = ends_in(leaf.name, OFFER_LISTS) and has_word(part.name, PRICE_WORDS)
        if part.element is not None and not part.holds_objects:
            values = f"flatten({values})"
        is_name = part.name.rpartition(".")[2].lower() in NAME_WORDS and not ends_in(
            leaf.name, OFFER_LISTS
        )
        if leaf.holds_objects and not (is_price or is_name):
            draft.details.add(part.name)
        yield part.name, f"{values}[1]" if is_price else values
