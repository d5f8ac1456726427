"""Which sources are catalogues and which are logs, and the tables that they make together."""

import re
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import NamedTuple

from feat2vec.model.drafting.catalogues import draft_catalogue
from feat2vec.model.drafting.cleaning import note_rounded_codes, without_other_rows
from feat2vec.model.drafting.draft import Draft
from feat2vec.model.drafting.flattening import flatten
from feat2vec.model.drafting.inputs import Input
from feat2vec.model.drafting.logs import Log
from feat2vec.model.drafting.roles import Roles, find_roles
from feat2vec.model.drafting.selection import Profile, Selection
from feat2vec.model.errors import BadInput, show
from feat2vec.model.fields.unicode import normalize
from feat2vec.model.sources.staging import stage


class Opened(NamedTuple):
    draft: Draft
    rows: Selection

    def as_catalogue(self, referred: Sequence[Profile]) -> tuple[Draft, Profile | None]:
        """On a copy of the draft, as the source may yet turn out to be a log."""
        draft = replace(
            self.draft, keys={}, choices=[*self.draft.choices], notices=[*self.draft.notices]
        )
        return draft, draft_catalogue(draft, self.rows, referred)


def draft_tables(inputs: Sequence[Input]) -> list[Draft]:
    with ExitStack() as stack:
        sources: dict[str, Opened] = {}
        for source in inputs:
            name = _unused(source.stem, list(sources))
            sources[name] = _open(Draft(name, source), source, stack)
        return _link(sources)


def _open(draft: Draft, source: Input, stack: ExitStack) -> Opened:
    staged = stack.enter_context(stage(source.files, source.options, source.pattern))
    if not (rows := Selection(staged)).size:
        raise BadInput(f"{source.files[0].path}: the file has no rows")
    draft.notices += [*source.notices, *staged.remarks[:3]]
    for name, written in staged.renamed.items():
        draft.notices.append(f"the name {show(written)} is taken, so one column is {show(name)}")
    for name, file in staged.lacking.items():
        draft.notices.append(f"the column {show(name)} is left out, as {file} lacks it")
    if len(source.files) > 1:
        draft.choices.append(
            f"{len(source.files):,} files now; later ones of such names count too."
        )
    note_rounded_codes(rows, draft)
    return Opened(draft, flatten(without_other_rows(rows, draft), draft))


def _link(sources: dict[str, Opened]) -> list[Draft]:
    """A log may show only by the ids that it shares with catalogues, so it takes two rounds."""
    by_names = {name: find_roles(source.rows, {}) for name, source in sources.items()}
    referred = [c for roles in by_names.values() if roles for c in (roles.actor, roles.item)]
    catalogues = {n: s.as_catalogue(referred) for n, s in sources.items() if not by_names[n]}
    keys = {name: key for name, (draft, key) in catalogues.items() if key and draft.is_used}

    def roles_of(name: str) -> Roles | None:
        others = {other: key for other, key in keys.items() if other != name}
        return find_roles(sources[name].rows, others) if others else by_names[name]

    for name in [name for name in keys if roles_of(name)]:
        del keys[name]
    logs = {n: roles for n in sources if n not in keys and (roles := roles_of(n) or by_names[n])}
    drafts = [sources[name].draft if name in logs else catalogues[name][0] for name in sources]
    made: dict[str, Draft] = {}

    def table_for(noun: str) -> Draft:
        if noun not in made:
            taken = [draft.name for draft in (*drafts, *made.values())]
            plural = f"{noun}es" if noun.endswith("s") else f"{noun}s"
            made[noun] = Draft(_unused(f"{noun}_ids" if plural in taken else plural, taken))
        return made[noun]

    for name, roles in logs.items():
        Log(*sources[name], roles).draft(table_for, is_only_log=len(logs) == 1)
    return [*drafts, *made.values()]


def _unused(stem: str, taken: Sequence[str]) -> str:
    name = re.sub(r"\W+", "_", normalize("NFC", stem)).strip("_")[:50] or "records"
    while name in taken:
        name += "_"
    return name
