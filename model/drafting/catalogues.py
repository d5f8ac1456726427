"""A file of records: its id, and what to do with rows that share one."""

import re
from collections.abc import Sequence

from feat2vec.model.drafting.draft import Draft, count_of
from feat2vec.model.drafting.names import (
    ARTICLE_CODES,
    CODE_WORDS,
    ID_WORDS,
    ends_in,
    has_word,
    meaning_of,
    name_words,
    word_set,
)
from feat2vec.model.drafting.selection import FILE, LINE, Profile, Selection, aliased
from feat2vec.model.drafting.users import note_emails
from feat2vec.model.errors import show

OPTION_WORDS = word_set("option option1 option2 option3 size color colour material")
VARIANT_WORDS = word_set("variant variation")


def draft_catalogue(draft: Draft, rows: Selection, referred: Sequence[Profile]) -> Profile | None:
    """Fills in the draft, and returns its column of ids. Logs name records in `referred`."""
    rows = _with_ids_filled_down(draft, rows)
    draft.columns = {name: draft.guess(column) for name, column in rows.columns.items()}
    key = _id_column(draft, rows, referred)
    if key is None:
        draft.notices.append("no column is unique: without an `id`, only fields' values are ranked")
        draft.query = rows.query()
        return None
    if key.is_email:
        note_emails(draft, key)
        rows = rows.then("lowered", [f"* replace ({key.id} as {key.sql})"])
        key = rows.columns[key.name]
    draft.keys["id"], kept = key.name, rows
    if key.filled < rows.size or "" in key.values:
        kept = draft.keep(rows, f"{key.text} <> ''", f"{show(key.name)} is empty")
    if not key.is_unique:
        kept = _group(draft, kept, key) if has_variants(key) else _latest(draft, kept, key)
    elif parent := _parent_column(rows):
        kept = _group_by_parent(draft, kept, key, *parent)
    if kept is not rows:
        for name, column in kept.columns.items():
            if not draft.columns[name].problem:  # which only the file's own rows can place
                draft.columns[name] = draft.guess(column)
    del draft.columns[key.name]
    draft.query = kept.query()
    return key


def _with_ids_filled_down(draft: Draft, rows: Selection) -> Selection:
    """Some exports give a product's id and title only on its first row, and variants below it."""
    key, title = next(iter(rows.columns.values())), _title(rows)
    if title is None or key.filled == rows.size or not _names_the_record(key, draft.name):
        return rows
    if not key.is_unique or rows.where(f"{key.sql} is null and {title.sql} is not null").size:
        return rows
    draft.choices.append(f"A row without a {show(key.name)} belongs to the one above.")
    last = f"last_value({key.sql} ignore nulls) over (partition by {FILE} order by {LINE})"
    return rows.then("filled", [f"* replace ({last} as {key.sql})"])


def _title(rows: Selection) -> Profile | None:
    titles = [c for c in rows.columns.values() if ends_in(c.name, word_set("name title"))]
    return min(titles, key=lambda column: len(name_words(column.name)), default=None)


def _id_column(draft: Draft, rows: Selection, referred: Sequence[Profile]) -> Profile | None:
    columns = [column for column in rows.columns.values() if column.may_be_id]
    named = [c for c in columns if ends_in(c.name, CODE_WORDS) and _is_mostly_filled(c)]

    def likelihood(column: Profile) -> tuple[bool, bool, int]:
        is_referred = any(2 * len(other.ids & column.ids) > len(other.ids) for other in referred)
        plainness = (len(name_words(column.name)) == 1) + ends_in(column.name, ID_WORDS)
        is_barcode = ends_in(column.name, word_set("barcode ean gtin upc"))
        return is_referred, column.filled == rows.size, 0 if is_barcode else plainness

    unique = max((column for column in named if column.is_unique), key=likelihood, default=None)
    shared = [c for c in named if not c.is_unique and _names_the_record(c, draft.name)]
    if unique is None:
        found = [c for c in shared if c.distinct >= 0.7 * c.filled or has_variants(c)]
        return max(found, key=likelihood) if found else _unnamed_id(draft, columns)
    if has_word(unique.name, ARTICLE_CODES | VARIANT_WORDS) and not likelihood(unique)[0]:
        products = (c for c in shared if not ends_in(c.name, ARTICLE_CODES) and has_variants(c))
        return next(products, unique)
    return unique


def _is_mostly_filled(column: Profile) -> bool:
    return column.rows.size - column.filled <= max(1, column.rows.size / 10)


def _names_the_record(column: Profile, table: str) -> bool:
    """Whether a column is the record's own id, and not that of its brand or its shop."""
    stem = set(name_words(column.name)) - CODE_WORDS
    if not stem:
        return ends_in(column.name, ID_WORDS)
    meaning = meaning_of(column.name)
    is_named_alike = any(word.startswith(part) for part in stem for word in name_words(table))
    return is_named_alike or (meaning is not None and meaning.role == "item")


def _unnamed_id(draft: Draft, columns: list[Profile]) -> Profile | None:
    def likelihood(column: Profile) -> int:
        kind, is_first = draft.columns[column.name].type, column.name == next(iter(draft.columns))
        if kind in (None, "text"):
            return 2 + (is_first or kind is None)
        return int(is_first and all(str(value).isdigit() for value in column.values))

    unique = [column for column in columns if column.distinct == column.rows.size]
    best = max(unique, key=likelihood, default=None)
    return best if best and likelihood(best) else None


def has_variants(key: Profile) -> bool:
    """Whether rows of one file that share this id differ, but agree on their title."""
    rows = key.rows
    whole = ", ".join(column.sql for column in rows.columns.values())
    if not rows.value(f"count(distinct (_file, {whole})) > count(distinct (_file, {key.sql}))"):
        return False
    if (title := _title(rows)) is None:
        return name_words(key.name) == ["handle"]
    groups = rows.then(
        "groups",
        [f"count(distinct {title.sql}) as n"],
        f"group by {key.sql}",
        "having count(*) > 1",
    )
    return bool(groups.value("avg((n <= 1)::int)") >= 0.8)


def _latest(draft: Draft, rows: Selection, key: Profile) -> Selection:
    def nth(order: str) -> str:
        return f"qualify row_number() over (partition by {key.id} order by {order})"

    first = rows.then("again", ["*"], f"{nth(f'{FILE}, {LINE}')} > 1").place()
    kept = rows.then(
        "latest", ["*"], f"{nth(f'{FILE} desc, {LINE} desc')} = 1", f"order by {FILE}, {LINE}"
    )
    draft.notices.append(
        f"{count_of(rows.size - kept.size, 'row')} left out: {show(key.name)} is repeated, and "
        f"the last row counts (first repeat at {first})"
    )
    return kept


def _group(draft: Draft, rows: Selection, key: Profile) -> Selection:
    draft.choices.append("A column takes its first value, or lists the variants' categories.")
    columns = _first_values(rows, key, LINE)
    for column in rows.columns.values():
        kind, is_option = draft.columns[column.name].type, has_word(column.name, OPTION_WORDS)
        if column.name != key.name and (kind == "category" or (is_option and kind == "text")):
            counts = rows.then(
                "groups", [f"count(distinct {column.sql}) as n"], f"group by {key.id}"
            )
            if counts.value("max(n)") > 1:
                values = f"list(distinct {column.sql} order by {column.sql})"
                columns[column.name] = f"{values} filter ({column.sql} is not null)"
    grouped = _merged(rows, columns, key.id)
    draft.notices.append(
        f"{rows.size:,} rows are variants of {grouped.size:,} records, by {show(key.name)}"
    )
    return grouped


def _parent_column(rows: Selection) -> tuple[Profile, Profile] | None:
    """The column in which rows marked as variants name their product, and the one it repeats."""
    columns = [column for column in rows.columns.values() if column.is_scalar]
    parents = [c for c in columns if "parent" in name_words(c.name) and c.may_be_id]
    is_marked = parents and any(
        re.match(r"varia(nt|tion)\b", str(value), re.IGNORECASE)
        for column in columns
        if column.distinct <= 20
        for value in column.values
    )
    for parent in parents if is_marked else ():
        for own in columns:
            if own is not parent and own.is_unique and own.may_be_id and parent.ids <= own.ids:
                return parent, own
    return None


def _group_by_parent(
    draft: Draft, rows: Selection, key: Profile, parent: Profile, own: Profile
) -> Selection:
    draft.choices.append("A column takes the product's value, or else its first variant's.")
    draft.notices.append(
        f"{count_of(parent.filled, 'variant')} merged into products, by {show(parent.name)}"
    )
    columns = _first_values(rows, key, f"{parent.sql} is not null, {LINE}")
    del columns[parent.name], draft.columns[parent.name]
    product = f"coalesce({', '.join(dict.fromkeys([parent.id, own.id, key.id]))})"
    return _merged(rows, columns, product)


def _first_values(rows: Selection, key: Profile, order: str) -> dict[str, str]:
    values = {name: column.sql for name, column in rows.columns.items() if column.filled}
    values[key.name] = key.id
    return {name: f"any_value({sql} order by {order})" for name, sql in values.items()}


def _merged(rows: Selection, columns: dict[str, str], product: str) -> Selection:
    selected = [*aliased(columns), f"min({LINE}) as {LINE}"]
    return rows.then("products", selected, f"group by {product}", f"order by min({LINE})")
