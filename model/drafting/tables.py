"""Which files are catalogues and which interactions, and the refs between them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from feat2vec.model.drafting.columns import CODE_WORDS, ID_WORDS, Guess, guess_column, name_words
from feat2vec.model.errors import BadInput, Feat2VecError
from feat2vec.model.fields.ref import parse_id
from feat2vec.model.fields.unicode import normalize
from feat2vec.model.sources.files import column_names, find_files, read_files

ACTOR_WORDS = {"user", "customer", "member", "visitor", "reviewer", "buyer", "account", "session"}
WEIGHT_WORDS = {
    "rating",
    "stars",
    "overall",
    "score",
    "weight",
    "count",
    "quantity",
    "qty",
    "plays",
}


@dataclass
class Draft:
    name: str
    path: Path | None = None
    cells: dict[str, list[Any]] = field(default_factory=dict)
    ids: dict[str, set[str]] = field(default_factory=dict)
    """The distinct values of each column whose every value could be an id."""
    columns: dict[str, Guess] = field(default_factory=dict)
    keys: dict[str, str] = field(default_factory=dict)
    """The columns named by `id`, `weight` and `time`."""
    refs: dict[str, str] = field(default_factory=dict)

    @property
    def is_used(self) -> bool:
        return bool(self.refs) or any(guess.is_used for guess in self.columns.values())

    def is_unique(self, column: str) -> bool:
        return len(self.ids[column]) == len(self.cells[column])

    def claim(self, key: str, column: str | None) -> None:
        if column is not None:
            self.keys[key] = column
            del self.columns[column]


def draft_tables(files: Sequence[Path], config_folder: Path) -> list[Draft]:
    drafts: list[Draft] = []
    for path in (found for file in files for found in find_files(Path(), str(file))):
        drafts.append(_read(_unused(path.name.partition(".")[0], drafts), path, config_folder))
    for draft in drafts:
        draft.claim("id", _id_column(draft))
    catalogues = [draft for draft in drafts if "id" in draft.keys and draft.is_used]
    for draft in list(drafts):
        _link(draft, catalogues, drafts)
    return drafts


def _read(name: str, path: Path, config_folder: Path) -> Draft:
    cells, _ = read_files(path.parent, path.name, column_names(path))
    draft = Draft(name, path, {column: list(raw) for column, raw in cells.columns.items()})
    for column, values in draft.cells.items():
        if not values:
            raise BadInput(f"{path}: the file has no rows")
        draft.columns[column] = guess_column(
            column, values, cells.separator, path.parent, config_folder
        )
        try:
            draft.ids[column] = set(map(parse_id, set(values)))
        except (Feat2VecError, TypeError):
            continue
    return draft


def _id_column(draft: Draft) -> str | None:
    def likelihood(column: str) -> int:
        named, guess = name_words(column), draft.columns[column]
        if set(named[-1:]) & CODE_WORDS:
            return 4 + (len(named) == 1) + (named[-1] in ID_WORDS)
        is_first = column == next(iter(draft.columns))
        if guess.type in (None, "text"):
            return 2 + (is_first or guess.type is None)
        return int(is_first and all(key.isdigit() for key in draft.ids[column]))

    best = max(filter(draft.is_unique, draft.ids), key=likelihood, default=None)
    # A log's times or texts can all differ by chance.
    if best is None or likelihood(best) < (4 if len(_id_like(draft)) >= 2 else 1):
        return None
    return best


def _id_like(draft: Draft) -> list[str]:
    return [
        column
        for column in draft.ids
        if set(name_words(column)[-1:]) & (ID_WORDS | ACTOR_WORDS | {"item", "product"})
        and not draft.is_unique(column)
    ]


def _link(draft: Draft, catalogues: list[Draft], drafts: list[Draft]) -> None:
    """Marks a file as an interactions table if two of its columns hold record ids."""
    targets = {
        column: other.name
        for column in draft.ids
        for other in catalogues
        if other is not draft
        and not other.refs
        and column in draft.columns
        and _refers_to(draft, column, other)
    }
    ends = list(dict.fromkeys([*targets, *_id_like(draft)]))
    actors = [column for column in ends if ACTOR_WORDS.intersection(name_words(column))]
    # With an id of its own it could as well be a catalogue, with a brand_id and a shop_id.
    if len(ends) < 2 or ("id" in draft.keys and not (targets and actors)):
        return
    actor = next(iter(actors), None) or next((c for c in ends[:2] if c not in targets), ends[0])
    draft.keys.pop("id", None)
    for column in (actor, next(column for column in ends if column != actor)):
        draft.refs[column] = targets.get(column) or _bare_table(column, drafts)
        del draft.columns[column]
    draft.claim(
        "time", next((c for c, guess in draft.columns.items() if guess.type == "date"), None)
    )
    draft.claim(
        "weight", next((column for column in draft.columns if _is_weight(draft, column)), None)
    )
    for column, guess in draft.columns.items():
        if guess.is_used:
            draft.columns[column] = replace(
                guess, is_used=False, note="name it to use it as context"
            )


def _refers_to(draft: Draft, column: str, other: Draft) -> bool:
    own, theirs = draft.ids[column], other.ids[other.keys["id"]]
    if len(own & theirs) < 0.5 * len(own):
        return False
    stem = set(name_words(column)) - ID_WORDS
    their_words = {*name_words(other.keys["id"]), *name_words(other.name)}
    is_named_alike = any(word.startswith(part) for part in stem for word in their_words)
    is_item = bool(stem & {"item", "product"}) and not any(
        w.rstrip("s") in ACTOR_WORDS for w in their_words
    )
    # All-digit ids overlap by chance, so the column's name must also suggest the table.
    return is_named_alike or is_item or column == other.keys["id"] or not all(map(str.isdigit, own))


def _is_weight(draft: Draft, column: str) -> bool:
    if draft.columns[column].type != "number" or not WEIGHT_WORDS.intersection(name_words(column)):
        return False
    return not any(str(cell).startswith(("-", "−")) for cell in draft.cells[column])


def _bare_table(column: str, drafts: list[Draft]) -> str:
    name = "_".join(word for word in name_words(column) if word not in ID_WORDS) or "item"
    if not any(draft.name == f"{name}s" and draft.path is None for draft in drafts):
        drafts.append(Draft(_unused(f"{name}s", drafts)))
        return drafts[-1].name
    return f"{name}s"


def _unused(stem: str, drafts: list[Draft]) -> str:
    name = re.sub(r"\W+", "_", normalize("NFC", stem)).strip("_")[:50] or "records"
    while any(draft.name == name for draft in drafts):
        name += "_"
    return name
