"""One table of the config that `init` writes."""

from dataclasses import dataclass, field, replace
from typing import Any

from feat2vec.model.drafting.columns import Guess, guess_column
from feat2vec.model.drafting.inputs import Input
from feat2vec.model.drafting.selection import Profile, Selection


@dataclass
class Draft:
    name: str
    source: Input | None = None
    query: str | None = None
    keys: dict[str, Any] = field(default_factory=dict)
    """The columns named by `id`, `weight` and `time`."""
    refs: dict[str, str] = field(default_factory=dict)
    columns: dict[str, Guess] = field(default_factory=dict)
    choices: list[str] = field(default_factory=list)
    """Comments that explain the query."""
    notices: list[str] = field(default_factory=list)
    """Comments that are also printed, as they tell of rows that are left out or merged."""
    details: set[str] = field(default_factory=set)
    """The columns made of lists of objects that are not their names, such as reviews' dates."""
    _guesses: dict[Profile, Guess] = field(default_factory=dict)

    @property
    def is_used(self) -> bool:
        return bool(self.refs) or any(guess.is_used for guess in self.columns.values())

    def guess(self, column: Profile) -> Guess:
        assert self.source
        if column not in self._guesses:
            beside = self.source.files[0].path.parent
            guess = guess_column(column, beside, self.source.config_folder)
            if guess.is_used and column.name in self.details:
                guess = replace(guess, is_used=False, note="it is a detail in a list of objects")
            self._guesses[column] = guess
        return self._guesses[column]

    def keep(self, rows: Selection, condition: str, reason: str) -> Selection:
        """The rows that meet a condition. The others are counted in a notice."""
        kept = rows.where(condition)
        if count := rows.size - kept.size:
            first = rows.place(f"({condition}) is not true")
            self.notices.append(f"{count_of(count, 'row')} left out: {reason} (first at {first})")
        return kept


def count_of(count: int, noun: str) -> str:
    return f"1 {noun} is" if count == 1 else f"{count:,} {noun}s are"
