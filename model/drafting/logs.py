"""An order or event log, as interactions and the tables of their users and items."""

import re
from collections.abc import Callable

from feat2vec.model.drafting.attributes import (
    describes_item,
    describes_user,
    draft_attributes,
    is_title,
)
from feat2vec.model.drafting.columns import Guess
from feat2vec.model.drafting.draft import Draft, count_of
from feat2vec.model.drafting.names import (
    ID_WORDS,
    TITLE_WORDS,
    ends_in,
    has_word,
    meaning_of,
    name_words,
    word_set,
)
from feat2vec.model.drafting.roles import Roles
from feat2vec.model.drafting.selection import PLACE_COLUMNS, Profile, Selection, aliased
from feat2vec.model.drafting.users import guest_ids, note_emails
from feat2vec.model.drafting.weights import QUANTITY_WORDS, Weight, status_columns, weigh
from feat2vec.model.errors import show
from feat2vec.model.sources.quoting import sql_list, sql_text, toml_value

OWN_TIME_WORDS = word_set("order invoice purchase created event transaction timestamp")
OTHER_TIME_WORDS = word_set(
    "ship shipped shipping delivery delivered fulfilled updated birth signup release due cancelled"
)
_CHARGE = (
    r"(\w+ )?(postage|fees?|charges|commission)|carriage|freight|discount|"
    r"(standard |express )?(shipping|delivery)( (costs?|charge))?|versand(kosten)?"
)

TableFor = Callable[[str], Draft]
"""The table without a file of its own for a noun such as `customer`, made on first use."""


class Log:
    """Fills in the draft of the interactions. Each step narrows `_rows`, and says why."""

    def __init__(self, draft: Draft, rows: Selection, roles: Roles) -> None:
        self._draft, self._rows, self._roles = draft, rows, roles
        taken = (roles.actor, roles.item, roles.basket)
        self._free = [column for column in rows.columns.values() if column not in taken]
        self._actor = roles.actor.id_without(guest_ids(draft, roles.actor))
        self._item = roles.item.id_without(roles.item.gaps)

    def draft(self, table_for: TableFor, is_only_log: bool) -> None:
        actor, item, _, targets = self._roles
        time = self._time_column()
        self._drop_undone_orders(time)
        self._require(item, self._item)
        self._rows, weight = weigh(self._draft, self._rows, self._free, self._item)
        self._free = [column for column in self._free if not weight or column is not weight.column]
        tables = {c: table_for(_noun(c)) for c in (actor, item) if c.name not in targets}
        self._draft.refs = {c.name: targets.get(c.name) or tables[c].name for c in (actor, item)}
        # A table that another log or ref also leads to would lack some of its ids.
        is_own = is_only_log and tables.get(actor) is not tables.get(item)
        self._draft_items(tables.get(item) if is_own else None)
        self._draft_users(tables.get(actor) if is_own else None)
        self._write_query(time, weight)
        self._leave_out_rest()

    def _draft_items(self, table: Draft | None) -> None:
        item = self._roles.item
        columns = self._take(describes_item, self._item) if table else []
        if title := next((c for c in [*columns, item] if ends_in(c.name, TITLE_WORDS)), None):
            self._drop_charges(title)
            self._join_cases(title)
        if table and (columns or is_title(item)):
            self._describe(table, item, self._item, columns)

    def _draft_users(self, table: Draft | None) -> None:
        columns = self._take(describes_user, self._actor) if table else []
        self._place_guests()
        if table and columns:
            self._describe(table, self._roles.actor, self._actor, columns)

    def _write_query(self, time: Profile | None, weight: Weight | None) -> None:
        actor, item, *_ = self._roles
        selected = {actor.name: self._actor, item.name: self._item}
        is_as_saved = selected == {actor.name: actor.id, item.name: item.id}
        is_as_saved &= not (actor.is_email or item.is_email)
        note_emails(self._draft, actor)
        note_emails(self._draft, item)
        if time:
            selected[time.name] = time.sql
        if weight and weight.sql:
            self._draft.keys["weight"], selected["weight"] = "weight", weight.sql
            is_as_saved = False
        elif weight:
            column = weight.column
            self._draft.keys["weight"], selected[column.name] = column.name, column.sql
            self._declare(column)
        if self._rows.needs_query or not is_as_saved:
            self._draft.query = self._rows.sql([*aliased(selected), *PLACE_COLUMNS])

    def _describe(self, table: Draft, key: Profile, sql: str, columns: list[Profile]) -> None:
        table.source = self._draft.source
        draft_attributes(table, self._rows, key.name, sql, columns)
        if not table.is_used:
            table.source = None
            self._free += columns

    def _take(self, describes: Callable[[Profile, str], bool], key: str) -> list[Profile]:
        taken = [column for column in self._free if describes(column, key)]
        self._free = [column for column in self._free if column not in taken]
        return taken

    def _require(self, column: Profile, sql: str) -> None:
        if self._rows.where(f"{sql} is null").size:
            reason = f"{show(column.name)} is empty"
            self._rows = self._draft.keep(self._rows, f"{sql} is not null", reason)

    def _drop_undone_orders(self, time: Profile | None) -> None:
        statuses = status_columns(self._rows)
        self._fill_orders([self._roles.actor, *statuses, *filter(None, [time])])
        for column, condition in statuses.items():
            reason = f"cancelled or returned, by {show(column.name)}"
            self._rows = self._draft.keep(self._rows, condition, reason)
            self._free = [other for other in self._free if other is not column]

    def _fill_orders(self, columns: list[Profile]) -> None:
        """Some exports name the customer, status and date only on an order's first line."""
        basket = self._roles.basket or self._roles.actor
        meaning = meaning_of(basket.name)
        if meaning and meaning.role != "basket":
            return
        filled = {}
        for column in dict.fromkeys(columns):
            if column is basket or column.filled == self._rows.size:
                continue
            if has_word(column.name, word_set("lineitem line item returned return")):
                continue  # the status of one line says nothing of the others
            own = f"max({column.sql}) filter ({basket.sql} is not null)"
            sql = f"coalesce({column.sql}, {own} over (partition by {basket.sql}))"
            if self._rows.then("filled", [f"{sql} as v"]).value("count(v)") > column.filled:
                filled[column.name] = sql
        if filled:
            replaced = "* replace (\n  " + ",\n  ".join(aliased(filled)) + "\n)"
            self._rows = self._rows.then("filled", [replaced])
            self._draft.choices.append(
                f"Rows of one {show(basket.name)} share their {', '.join(map(show, filled))}."
            )

    def _is_date(self, column: Profile) -> bool:
        is_other = has_word(column.name, OTHER_TIME_WORDS)
        return not is_other and self._draft.guess(column).options.get("type") == "date"

    def _time_column(self) -> Profile | None:
        def likelihood(column: Profile) -> tuple[bool, int]:
            return has_word(column.name, OWN_TIME_WORDS), column.filled

        column = max(filter(self._is_date, self._free), key=likelihood, default=None)
        if column:
            self._free.remove(column)
            if self._declare(column):
                self._draft.keys["time"] = column.name
            else:
                line = f"time = {toml_value(column.name)}"
                self._draft.notices.append(f"once {show(column.name)} can be read, add {line}")
        return column

    def _declare(self, column: Profile) -> bool:
        """Lists the time or the weight as a field if it needs options. Says if it can be read."""
        guess = self._draft.guess(column)
        if len(guess.options) > 1 or guess.problem:
            self._draft.columns[column.name] = guess
        return guess.is_used or not guess.problem

    def _drop_charges(self, title: Profile) -> None:
        if not any(ends_in(name, QUANTITY_WORDS) for name in self._rows.columns):
            return
        charges = self._rows.where(f"regexp_full_match({title.text}, {sql_text(_CHARGE)}, 'i')")
        names = [name for (name,) in charges.fetch([f"distinct {title.text}"], "order by all")]
        if names and charges.size < self._rows.size / 2:
            condition = f"coalesce({title.text}, '') not in {sql_list(names)}"
            reason = f"charges such as {show(names[0])}, which are no products"
            self._rows = self._draft.keep(self._rows, condition, reason)

    def _join_cases(self, title: Profile) -> None:
        """Codes that were typed by hand may differ in case alone, and have the same title."""
        item = self._roles.item
        if title is item or item.name in self._roles.targets:
            return
        titled = self._rows.then(
            "titled", [f"{self._item} as id", f"mode({title.sql}) as title"], "group by 1"
        )
        clashes = titled.then(
            "clashes",
            ["count(distinct title) <= 1 as agree"],
            "group by upper(id)",
            "having count(*) > 1",
        )
        is_upper = self._rows.value(f"avg(({self._item} = upper({self._item}))::int)")
        if clashes.size and clashes.value("avg(agree::int)") > 0.8 and is_upper > 0.5:
            self._item = f"upper({self._item})"
            self._draft.notices.append(
                f"{count_of(clashes.size, 'id')} written in two cases in {show(item.name)}, "
                "and put in upper case"
            )

    def _place_guests(self) -> None:
        actor, _, basket, targets = self._roles
        guests = self._rows.where(f"{self._actor} is null")
        # An id that the users' own file lacks would never count.
        if guests.size and basket and actor.name not in targets:
            noun, order = _noun(basket), basket.id_without(basket.gaps)
            self._actor = f"coalesce({self._actor}, {sql_text(f'{noun} ')} || {order})"
            self._draft.notices.append(
                f"{count_of(guests.value(f'count({order})'), 'row')} without a {show(actor.name)}: "
                f"each {show(basket.name)} stands in for a guest"
            )
        elif basket:
            self._free.append(basket)
        self._require(actor, self._actor)

    def _leave_out_rest(self) -> None:
        where = "here and in the query" if self._draft.query else "here"
        for column in self._free:
            guess = self._draft.guess(column)
            note = f"name it {where} to use it as context" if guess.is_used else guess.note
            self._draft.columns[column.name] = Guess(note, guess.options)


def _noun(column: Profile) -> str:
    if meaning := meaning_of(column.name):
        return meaning.noun
    if re.fullmatch(r"#[A-Z]*\d+", str(column.values[0])):
        return "order"
    stem = [word for word in name_words(column.name) if word not in ID_WORDS | TITLE_WORDS]
    return "_".join(stem) or "item"
