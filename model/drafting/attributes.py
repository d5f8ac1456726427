"""The columns of a log that describe its items or its users, and the tables made of them."""

from feat2vec.model.drafting.columns import Guess
from feat2vec.model.drafting.draft import Draft
from feat2vec.model.drafting.names import (
    PRICE_WORDS,
    TITLE_WORDS,
    ends_in,
    has_word,
    mentions,
    word_set,
)
from feat2vec.model.drafting.selection import Profile, Selection, aliased

ITEM_WORDS = (
    TITLE_WORDS
    | PRICE_WORDS
    | word_set(
        "category subcategory brand vendor department genre genres author color colour "
        "bezeichnung désignation descripción omschrijving"
    )
)
USER_WORDS = word_set("country region state province city segment gender sex age occupation land")
PERSONAL_WORDS = word_set("name email mail phone street address address1 address2 zip note notes")
ORDER_WORDS = word_set("billing shipping payment tax total discount event status")
MIN_EVIDENCE = 20
"""How many repeats of ids show that a column belongs to them, if its name does not."""


def describes_item(column: Profile, key: str) -> bool:
    name = column.name
    if mentions(name, "user") or has_word(name, ORDER_WORDS):
        return False
    disagreement, repeats = _disagreement(column, key)
    if has_word(name, ITEM_WORDS) or mentions(name, "item"):
        return disagreement < 0.6
    return disagreement < 0.1 and repeats >= MIN_EVIDENCE


def is_fixed_by_item(column: Profile, key: str) -> bool:
    """As a product's mean rating or its weight in grams, which say nothing of one choice."""
    disagreement, repeats = _disagreement(column, key)
    return disagreement < 0.1 and repeats >= (3 if mentions(column.name, "item") else MIN_EVIDENCE)


def describes_user(column: Profile, key: str) -> bool:
    """Only by name, as whatever belongs to an order also seems to belong to a one-time buyer."""
    name = column.name
    is_named = has_word(name, USER_WORDS) or mentions(name, "user")
    return is_named and not has_word(name, PERSONAL_WORDS) and _disagreement(column, key)[0] < 0.3


def _disagreement(column: Profile, key: str) -> tuple[float, int]:
    """How often rows with one id differ in the column, relative to how often any rows do. And how
    many rows repeat an id."""
    if column.distinct < 2:
        return 1, 0
    both = column.rows.where(f"{column.sql} is not null and {key} is not null")
    pairs = both.then("pairs", [f"{key} as id", "count(*) as n"], f"group by 1, {column.sql}")
    ids = pairs.then("ids", ["sum(n) - max(n) as odd", "sum(n) - 1 as repeats"], "group by id")
    odd, repeats = ids.fetch(["sum(odd)", "sum(repeats)"])[0]
    overall = 1 - max(count for _, count in column.counted) / column.filled
    return (odd / repeats / overall, repeats) if repeats else (0, 0)


def is_title(key: Profile) -> bool:
    """Whether a log names its items in words, which also tell what they are like."""
    is_named = ends_in(key.name, TITLE_WORDS) and not mentions(key.name, "user")
    return is_named and any(" " in str(value) for value in key.values)


def draft_attributes(
    draft: Draft, rows: Selection, name: str, key: str, columns: list[Profile]
) -> None:
    """Makes the draft a table with a record for each value of the SQL expression `key`."""
    selected = {name: key} | {column.name: f"mode({column.sql})" for column in columns}
    if is_titled := is_title(rows.columns[name]) and "text" not in selected:
        selected["text"] = key
    grouped = rows.then("grouped", aliased(selected), "group by 1", "order by 1")
    for column in columns:
        guess = draft.guess(column)  # only the log's own rows can place a problem
        draft.columns[column.name] = (
            guess if guess.problem else draft.guess(grouped.columns[column.name])
        )
    if is_titled:
        draft.columns["text"] = Guess("the words of the id", {"type": "text"}, True)
    draft.keys["id"], draft.query = name, grouped.query()
    draft.choices.append("Each record takes the commonest value among its rows in the log.")
