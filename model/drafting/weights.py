"""How much each row of a log counts: by its kind of event, its rating or its quantity."""

from typing import NamedTuple

from feat2vec.model.drafting.attributes import is_fixed_by_item
from feat2vec.model.drafting.draft import Draft
from feat2vec.model.drafting.names import ends_in, has_word, name_words, word_set
from feat2vec.model.drafting.selection import Profile, Selection
from feat2vec.model.errors import show
from feat2vec.model.fields.boolean import SPELLINGS
from feat2vec.model.sources.quoting import sql_list, sql_text

QUANTITY_WORDS = word_set("quantity qty units ordered menge anzahl quantité qté cantidad aantal")
RATING_WORDS = word_set("rating stars star overall score liked like vote thumbs recommended")
COUNT_WORDS = word_set("weight count plays playcount clicks views clicked purchased bought")
_OF_OTHERS = word_set("total average avg stock inventory refunded helpful shipping risk")
"""Words in the name of a number that is about something else than this row's choice."""
MAX_KINDS = 30

# The first entry that has a word of the event's name applies. Zero leaves the event out.
_EVENT_WEIGHTS = (
    (-1, word_set("dislike disliked downvote hide down")),
    (0, word_set("remove removed removefromcart delete unlike unfavorite unfollow unsave skip")),
    (0, word_set("return returned refund refunded cancel cancelled canceled impression")),
    (10, word_set("purchase purchased buy bought order ordered transaction sale paid conversion")),
    (1, word_set("view viewed pageview pv detail click clicked open visit watch play read")),
    (5, word_set("checkout")),
    (3, word_set("cart add added addtocart basket bag like liked fav favorite favourite wishlist")),
    (3, word_set("save saved bookmark share follow upvote up comment")),
)
_EVENT_NAMES = word_set("event action type behavior behaviour interaction activity kind")
_UNDONE = word_set(
    "cancelled canceled refunded returned return refund failed voided void declined storniert "
    "annulé annulée remboursé remboursée cancelado devuelto geannuleerd"
)
_POLICY_WORDS = word_set("free eligible allowed accepted policy can by until due deadline")
"""Words in the name of a column that says whether a return is possible, not that one was made."""


class Weight(NamedTuple):
    column: Profile
    sql: str | None = None
    """None if the column's own values are the weights."""


def event_column(rows: Selection) -> Profile | None:
    for column in rows.columns.values():
        if (
            has_word(column.name, _EVENT_NAMES)
            and column.is_scalar
            and column.distinct <= MAX_KINDS
        ):
            known = [n for kind, n in column.counted if _event_weight(str(kind)) is not None]
            if 2 * sum(known) > column.filled and column.distinct > 1:
                return column
    return None


def _event_weight(kind: str) -> int | None:
    return next((weight for weight, words in _EVENT_WEIGHTS if has_word(kind, words)), None)


def status_columns(rows: Selection) -> dict[Profile, str]:
    """The columns that mark orders as cancelled or returned, each with the condition that a row
    is not."""
    found = {}
    for column in rows.columns.values():
        if not column.is_scalar or not column.filled:
            continue
        values = list(map(str, column.values)) if column.distinct <= MAX_KINDS else []
        undone = []
        is_mark = has_word(column.name, _UNDONE) and not has_word(column.name, _POLICY_WORDS)
        if is_mark and ends_in(column.name, word_set("at date on")):
            # Databases write NULL or 0000-00-00 for no date.
            found[column] = f"not regexp_matches(coalesce({column.text}, ''), '[1-9]')"
        elif is_mark and all(value.lower() in SPELLINGS for value in values):
            undone = [value for value in values if SPELLINGS[value.lower()]]
        elif ends_in(column.name, word_set("status state statut estado")):
            undone = [v for v in values if _is_undone(v)]
        if undone:
            texts = sorted({value.lower() for value in undone})
            found[column] = f"lower(coalesce({column.text}, '')) not in {sql_list(texts)}"
    return found


def _is_undone(status: str) -> bool:
    is_denied = not word_set("no not non nicht niet").isdisjoint(name_words(status)[:1])
    return has_word(status, _UNDONE) and not is_denied and "part" not in status.lower()


def weigh(
    draft: Draft, rows: Selection, free: list[Profile], item: str
) -> tuple[Selection, Weight | None]:
    """The rows that count, and their weight. `free` are the columns without another role,
    and `item` is SQL for the item's id."""

    def kind_of(column: Profile) -> str | None:
        guessed = draft.guess(column).options.get("type")
        return "number" if column.is_numeric and guessed is None else guessed

    def named(words: frozenset[str]) -> Profile | None:
        found = [c for c in free if ends_in(c.name, words) and not has_word(c.name, _OF_OTHERS)]
        found = [column for column in found if kind_of(column) in ("number", "boolean")]
        if words is not QUANTITY_WORDS:
            found = [column for column in found if not is_fixed_by_item(column, item)]
        return min(found, key=lambda column: len(name_words(column.name)), default=None)

    quantity, rating, count = named(QUANTITY_WORDS), named(RATING_WORDS), named(COUNT_WORDS)
    quantity = quantity or (count if count and has_word(count.name, QUANTITY_WORDS) else None)
    if (events := event_column(rows)) and any(column.name == events.name for column in free):
        rows, by_event = _by_event(draft, rows, events)
        if quantity:  # a view has a quantity of 0, so only negative ones go
            reason = f"returns, whose {show(quantity.name)} is negative"
            if rows.where(f"not ({_not_negative(quantity)})").size:
                rows = draft.keep(rows, _not_negative(quantity), reason)
        return rows, by_event
    if quantity:
        rows = _without_returns(draft, rows, quantity)
    is_rated = rating and (not quantity or rating.filled == rating.rows.size)
    if rating and is_rated and (weight := _by_rating(draft, rating)):
        return rows, weight
    if (column := quantity or count) and kind_of(column) == "number":
        return rows, Weight(column)
    if count and not quantity and draft.guess(count).type == "boolean":
        yes = [str(value).lower() for value in count.values if SPELLINGS.get(str(value).lower())]
        condition = f"lower({count.text}) in {sql_list(yes)}"
        return draft.keep(rows, condition, f"{show(count.name)} says no"), None
    return rows, None


def _by_event(draft: Draft, rows: Selection, events: Profile) -> tuple[Selection, Weight]:
    weights = {str(kind): _event_weight(str(kind)) for kind in events.values}
    if ignored := sorted(kind for kind, weight in weights.items() if weight == 0):
        condition = f"coalesce({events.text}, '') not in {sql_list(ignored)}"
        rows = draft.keep(rows, condition, f"{', '.join(map(show, ignored))} is no sign of liking")
    cases = [f"when {sql_text(kind)} then {weight}" for kind, weight in weights.items() if weight]
    draft.choices.append(f"Each kind of {show(events.name)} has a weight. Below 0 is a dislike.")
    if unknown := [show(kind) for kind, weight in weights.items() if weight is None]:
        draft.notices.append(f"{', '.join(unknown)} in {show(events.name)} weigh 1, as a view does")
    return rows, Weight(
        events, f"case {events.text} {' '.join(cases)} else 1 end" if cases else "1"
    )


def _not_negative(quantity: Profile) -> str:
    """Accountants also write (2) and 2-."""
    return f"not regexp_matches(coalesce({quantity.text}, ''), '^[-−(]|-$')"


def _without_returns(draft: Draft, rows: Selection, quantity: Profile) -> Selection:
    if not quantity.is_numeric:
        condition = _not_negative(quantity)
    elif quantity.filled < quantity.rows.size:
        condition = f"coalesce({quantity.number}, 1) > 0"
    else:
        condition = f"{quantity.number} > 0"
    draft.choices.append(f"A negative {show(quantity.name)} is a return, and no purchase.")
    return draft.keep(rows, condition, f"returns, whose {show(quantity.name)} is not above 0")


def _by_rating(draft: Draft, rating: Profile) -> Weight | None:
    texts = [str(value).lower() for value in rating.values]
    if len(texts) > 1 and all(text in SPELLINGS for text in texts):
        no = [text for text in texts if not SPELLINGS[text]]
        draft.choices.append(f"A {show(rating.name)} of {show(no[0] if no else '')} is a dislike.")
        return Weight(
            rating, f"case when lower({rating.text}) in {sql_list(no or [''])} then -1 else 1 end"
        )
    low, high = rating.rows.fetch([f"min({rating.number})", f"max({rating.number})"])[0]
    if low is None:
        return None
    top = next((top for top in (5, 10, 100) if high <= top), None)
    is_score = name_words(rating.name) == ["score"] and (top == 100 or rating.distinct > 10)
    is_minus_unrated = low == -1 and high > 2 and name_words(rating.name)[-1] != "score"
    if (low < 0 and not is_minus_unrated) or high <= 2 or top is None or is_score:
        draft.choices.append(f"{show(rating.name)} is the weight. Below 0 is a dislike.")
        return Weight(rating)
    neutral = {5: 2.75, 10: 5.5, 100: 54.5}[
        top
    ]  # between two marks, as weight 0 counts for nothing
    number = rating.number
    if is_minus_unrated:
        number = f"nullif({number}, -1)"
        draft.choices.append(f"A {show(rating.name)} of -1 means unrated, and weighs 1.")
    elif low == 0 and rating.rows.value(f"mode({number})") == 0:
        number = f"nullif({number}, 0)"
        draft.choices.append(f"The commonest {show(rating.name)}, 0, means unrated, and weighs 1.")
    draft.choices.append(f"A {show(rating.name)} below {neutral} of {top} is a dislike.")
    return Weight(rating, f"{number} - {neutral}")
