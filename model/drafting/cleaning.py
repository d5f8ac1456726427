"""What spreadsheets leave in an export: rows of totals and of units, and rounded codes."""

import re

from feat2vec.model.drafting.draft import Draft
from feat2vec.model.drafting.names import CODE_WORDS, ends_in
from feat2vec.model.drafting.selection import LINE, Selection
from feat2vec.model.errors import show
from feat2vec.model.fields.base import is_gap
from feat2vec.model.sources.quoting import sql_text

ROWS_COMPARED = 50
_NUMBER = re.compile(r"\W?\d[\d.,' ]*")


def without_other_rows(rows: Selection, draft: Draft) -> Selection:
    for condition in dict.fromkeys(totals.condition for totals in rows.staged.totals):
        rows = draft.keep(rows, condition, "totals")
    return rows if rows.staged.separator is None else _without_units(rows, draft)


def _without_units(rows: Selection, draft: Draft) -> Selection:
    """Such a row has words above columns of numbers, and in the others nothing, unless
    there are several such words."""
    columns = list(rows.columns.values())
    top = rows.fetch([*(column.text for column in columns), LINE], f"limit {ROWS_COMPARED}")
    if len(top) < 3:
        return rows
    units, others = {}, []
    for column, (first, *below) in zip(columns, zip(*top)):
        is_numbers = any(below) and all(_NUMBER.fullmatch(cell) for cell in below if cell)
        if is_numbers and first and _NUMBER.match(first):
            return rows
        if is_numbers and first:
            units[column] = first
        elif first and first != "-":
            others.append(first)
    if not units or (others and len({unit for unit in units.values() if not is_gap(unit)}) < 2):
        return rows
    column, unit = next(iter(units.items()))
    condition = f"({LINE} <> {top[0][-1]} or {column.sql} is distinct from {sql_text(unit)})"
    return draft.keep(rows, condition, f"units, such as {show(unit)} for {show(column.name)}")


def note_rounded_codes(rows: Selection, draft: Draft) -> None:
    for column in rows.columns.values():
        if ends_in(column.name, CODE_WORDS) and str(column.type) == "VARCHAR":
            condition = rf"regexp_full_match({column.sql}, '\d[.,]\d+E\+\d\d')"
            if place := rows.place(condition):
                draft.notices.append(
                    f"{place}: a spreadsheet has rounded the codes in {show(column.name)} to the "
                    "form 1.2E+12, so that some may be lost or alike; export them again as text"
                )
