"""A query that is being drafted, and the statistics of its columns, which DuckDB computes."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from feat2vec.model.drafting.names import name_words
from feat2vec.model.errors import Feat2VecError
from feat2vec.model.fields.ref import are_floats, parse_id
from feat2vec.model.sources.quoting import sql_list, sql_name, sql_text
from feat2vec.model.sources.staging import Staged
from feat2vec.model.sources.typed import fetch_rows

SAMPLE = 10_000
"""How many of a column's distinct values are looked at, beside one of each spelling."""
LINE_WIDTH = 100
FILE, LINE = PLACE_COLUMNS = (sql_name("_file"), sql_name("_line"))
_NOBODY = ("", "na", "n/a", "#n/a", "null", "none", "nan", "\\n", "-", "guest", "anonymous")


def indented(sql: str) -> str:
    """Line breaks inside names and texts stay as they are."""
    pattern = r"""("[^"]*"|'[^']*')|\n"""
    return "  " + re.sub(pattern, lambda found: found[1] or "\n  ", sql)


def aliased(columns: Mapping[str, str]) -> list[str]:
    """A select list, from each column's name and expression."""
    return [
        sql if sql == sql_name(name) else f"{sql} as {sql_name(name)}"
        for name, sql in columns.items()
    ]


@dataclass(frozen=True)
class Selection:
    """The table `rows` after some named steps, and conditions on the last of them."""

    staged: Staged
    steps: tuple[tuple[str, str], ...] = ()
    conditions: tuple[str, ...] = ()

    @property
    def needs_query(self) -> bool:
        return bool(self.steps or self.conditions or self.staged.renamed)

    def where(self, condition: str) -> "Selection":
        return replace(self, conditions=(*self.conditions, condition))

    def then(self, name: str, columns: Iterable[str], *clauses: str) -> "Selection":
        return Selection(self.staged, (*self.steps, (name, self._select(columns, clauses))))

    def sql(self, columns: Iterable[str], *clauses: str) -> str:
        return _with(self.steps, self._select(columns, clauses))

    def query(self) -> str | None:
        """The config's `query` for all these rows, if they need one."""
        if self.steps and not self.conditions:
            return _with(self.steps[:-1], self.steps[-1][1])
        return self.sql(["*"]) if self.needs_query else None

    def _select(self, columns: Iterable[str], clauses: Iterable[str]) -> str:
        parts = list(columns)
        line = f"select {', '.join(parts)}"
        lines = [line if len(line) <= LINE_WIDTH else "select\n" + indented(",\n".join(parts))]
        lines.append(f"from {self.steps[-1][0] if self.steps else 'rows'}")
        if self.conditions:
            lines.append("where " + "\n  and ".join(self.conditions))
        return "\n".join([*lines, *clauses])

    def fetch(self, columns: Iterable[str], *clauses: str) -> list[Any]:
        return list(fetch_rows(self.staged.connection, self.sql(columns, *clauses)))

    def value(self, aggregate: str) -> Any:
        return self.fetch([aggregate])[0][0]

    @cached_property
    def size(self) -> int:
        return int(self.value("count(*)"))

    @cached_property
    def _types(self) -> dict[str, Any]:
        relation = self.staged.connection.sql(self.sql(["*"]))
        return dict(zip(relation.columns, relation.types))

    @cached_property
    def columns(self) -> dict[str, "Profile"]:
        hidden = {"_file", "_line", *self.staged.lacking}
        return {n: Profile(self, n, kind) for n, kind in self._types.items() if n not in hidden}

    def place(self, condition: str = "true") -> str | None:
        """The file and line of the first row that meets a condition."""
        if "_file" not in self._types:
            return None
        found = self.where(condition).fetch(PLACE_COLUMNS, "order by all limit 1")
        return next((f"{self.staged.origins[file]} {line}" for file, line in found), None)


def _with(steps: Iterable[tuple[str, str]], select: str) -> str:
    named = ", ".join(f"{name} as (\n{indented(sql)}\n)" for name, sql in steps)
    return f"with {named}\n{select}" if named else select


class Profile:
    """One column of a selection. Each statistic costs a pass over it, on first use."""

    def __init__(self, rows: Selection, name: str, kind: Any) -> None:
        self.rows, self.name, self.sql = rows, name, sql_name(name)
        self.type = kind
        """Its DuckDB type."""

    @property
    def is_scalar(self) -> bool:
        return self.type.id not in ("list", "array", "struct", "map")

    @property
    def text(self) -> str:
        """SQL for its values as text."""
        forms = {"VARCHAR": self.sql, "JSON": f"({self.sql} ->> '$')"}
        return forms.get(str(self.type), f"{self.sql}::varchar")

    @cached_property
    def _sizes(self) -> list[int]:
        sizes: list[int] = self.rows.fetch([f"count({self.sql})", f"count(distinct {self.sql})"])[0]
        return sizes

    @property
    def filled(self) -> int:
        return self._sizes[0]

    @property
    def distinct(self) -> int:
        return self._sizes[1]

    @property
    def is_unique(self) -> bool:
        return self.distinct == self.filled

    @cached_property
    def counted(self) -> list[tuple[Any, int]]:
        """Distinct values in the order of the file, each with its number of rows. Of very many,
        a sample that holds the commonest, the longest, and each pattern of digits and signs."""
        numbered = self.rows.sql([f"{self.sql} as v", "row_number() over () as r"])
        sql = (
            f"select v, count(*) as n, min(r) as r from ({numbered}) where v is not null group by v"
        )
        if self.distinct > 2 * SAMPLE:
            picks = [f"order by hash(v) limit {SAMPLE}", "order by n desc limit 100"]
            if str(self.type) == "VARCHAR":
                shape = "regexp_replace(left(v, 40), '[0-9]+', '9', 'g')"
                firsts = f"select min(r) from counts group by {shape} limit {SAMPLE}"
                picks += [f"where r in ({firsts})", "order by strlen(v) desc limit 1"]
            union = " union ".join(f"(from counts {pick})" for pick in picks)
            sql = f"with counts as materialized ({sql}) {union}"
        found = fetch_rows(self.rows.staged.connection, f"select v, n from ({sql}) order by r")
        return [(value, count) for value, count in found]

    @cached_property
    def values(self) -> list[Any]:
        return [value for value, _ in self.counted]

    @cached_property
    def may_be_id(self) -> bool:
        if not self.is_scalar:
            return False
        try:
            texts = [parse_id(value) for value in self.values if value != ""]
        except Feat2VecError:
            return False
        fractions = sum(bool(re.fullmatch(r"-?\d*\.\d*[1-9]\d*", text)) for text in texts)
        # Analytics cookies give ids such as 1234567.1700000000.
        is_named_text = str(self.type) == "VARCHAR" and name_words(self.name)[-1:] == ["id"]
        return is_named_text or 2 * fractions < len(texts)

    @cached_property
    def gaps(self) -> list[str]:
        """The values that stand for nobody, in a column of ids."""
        rows = self.rows.where(f"lower({self.text}) in {sql_list(_NOBODY)}")
        return [text for (text,) in rows.fetch([f"distinct {self.id}"], "order by all")]

    @cached_property
    def is_email(self) -> bool:
        emails = sum(bool(re.fullmatch(r"\S+@\S+\.\w+", str(value))) for value in self.values)
        return 2 * emails > len(self.values)

    @cached_property
    def id(self) -> str:
        """SQL for its values as the ids that an import makes of them, with emails in lower case."""
        if self.is_email:
            return f"lower({self.text})"
        is_floats = are_floats(map(str, self.values))
        return rf"regexp_replace({self.text}, '^(\d+)\.0$', '\1')" if is_floats else self.text

    def id_without(self, gaps: Iterable[str]) -> str:
        sql = self.id
        for gap in gaps:
            sql = f"nullif({sql}, {sql_text(gap)})"
        return sql

    @cached_property
    def ids(self) -> set[str]:
        return {key for (key,) in self.rows.fetch([f"distinct {self.id}"]) if key}

    @cached_property
    def is_numeric(self) -> bool:
        """Whether SQL can cast every value to a number."""
        castable = f"count(try_cast({self.text} as double))"
        return self.is_scalar and 0 < self.filled == self.rows.value(castable)

    @property
    def number(self) -> str:
        """SQL for its values as numbers, also from `4,5` or `4 stars`."""
        if self.is_numeric:
            return f"{self.text if str(self.type) == 'JSON' else self.sql}::double"
        digits = rf"regexp_extract(replace({self.text}, '−', '-'), '-?\d+([.,]\d+)?')"
        return f"try_cast(replace({digits}, ',', '.') as double)"
