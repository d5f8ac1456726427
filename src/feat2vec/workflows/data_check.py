"""The data check: stops an import that looks like a broken export, before any training.

It compares each table as the import would leave it with a sample of what is stored. Growth, new
values and a change of range pass. Signs that cannot be told from those are left to the model check.
"""

import heapq
import math
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import combinations

import numpy as np
import orjson

from feat2vec.model.arrays.columns import hashes
from feat2vec.model.errors import show
from feat2vec.model.fields import Field
from feat2vec.model.records import Record
from feat2vec.model.schema import Schema, Table
from feat2vec.service.store.catalogue import Catalogue
from feat2vec.service.store.imports import Import
from feat2vec.service.store.table_import import WHOLE_SOURCE
from feat2vec.workflows.errors import Refused

SAMPLE_SIZE = 2000
MIN_RECORDS = 10
"""Except for a loss of rows, a sign counts only if it shows in this many records."""
MAX_SHRINKAGE = 0.1
"""Of a source's rows, net of new ones. One file of several may lose up to half."""
NEARLY_ALL = 0.9


def check_data(catalogue: Catalogue, plan: Import, allow_shrink: bool) -> None:
    """Raises `Refused`, naming every sign of a broken export."""
    earlier, losses, damage = catalogue.schema(), list[str](), list[str]()
    for name, table in plan.schema.tables.items():
        old = earlier.tables.get(name) if earlier else None
        if old and table.stored and (old.id is None, old.refs) == (table.id is None, table.refs):
            comparison = _Comparison(catalogue, plan, name, old)
            losses += [] if allow_shrink else comparison.losses()
            damage += comparison.damage()
    if losses or damage:
        raise Refused(
            f"the data check refused the import, and nothing was changed: "
            f"{'; '.join(losses + damage)}. Mend the export, or pass "
            f"{'--force' if damage else '--allow-shrink'} if this is meant"
        )


class _Comparison:
    """One table before and after the import."""

    def __init__(self, catalogue: Catalogue, plan: Import, name: str, old: Table) -> None:
        self._name, self._table, self._plan = name, plan.schema.tables[name], plan.tables[name]
        self._dataset = plan.dataset
        self._users = _tables_of_users(plan.schema)
        self._fields = {
            key: field
            for key, field in self._table.stored.items()
            if key in old.stored and old.stored[key].shape == field.shape and key not in old.refs
        }
        self._before = _sample(catalogue.scan(name))
        rows = self._plan.rows
        after = rows.where(np.isin(rows.keys.hashes, hashes(self._before))).keyed()
        self._pairs = [(self._before[key], record) for key, record in after]
        """The sampled records that stay, as they were and as they will be."""

    def losses(self) -> Iterator[str]:
        """A file that left a glob is no loss, and neither are rows that moved to another file."""
        files, sizes, deleted = self._plan.files, self._plan.file_sizes, self._plan.counts.deleted
        if WHOLE_SOURCE in files and sizes.is_known:  # its query keeps no `_file`
            remaining, left = sizes.remaining, round(sizes.share_left * files[WHOLE_SOURCE][0])
            if deleted and (shorter := list(self._shrinkage(remaining, math.inf))):
                yield from shorter
                return
        else:
            remaining, left = files, 0 if WHOLE_SOURCE in files else self._plan.left_with_files
        stored = len(self._plan.rows) + deleted - self._plan.counts.added
        if not remaining and self._table.id is not None:  # each night's file has a new name
            files, left = {WHOLE_SOURCE: (stored, len(self._plan.rows))}, 0
        if WHOLE_SOURCE in files:
            before, now = files[WHOLE_SOURCE]
            files = {WHOLE_SOURCE: (before - left, now)}
        if shorter := list(self._shrinkage(files, deleted - left)):
            yield from shorter
        elif self._table.id is not None and self._before:
            gone = len(self._before) - len(self._pairs)
            if _is_share(gone - left / stored * len(self._before), len(self._before), NEARLY_ALL):
                yield f"{gone / len(self._before):.0%} of the ids of {self._name} are replaced"

    def _shrinkage(self, files: dict[str, tuple[int, int]], deleted: float) -> Iterator[str]:
        """`files` holds their rows then and now. No more than `deleted` of those are lost."""
        before, now = (sum(counts[side] for counts in files.values()) for side in (0, 1))
        if min(before - now, deleted) > MAX_SHRINKAGE * before:
            yield f"the source of {self._name} shrank from {before:,} to {now:,} rows"
            return
        for file, (before, now) in files.items():
            if _is_share(min(before - now, deleted), before, 0.5):
                yield f"{file} shrank from {before:,} to {now:,} rows"

    def damage(self) -> Iterator[str]:
        yield from self._blank_fields()
        if self._table.id is None:
            yield from self._blank_in_new_rows()
            yield from self._unknown_ids()
        else:
            yield from self._blank_records()
            yield from self._placeholders()
            yield from self._swapped_columns()
            yield from self._shifted_ids()

    def _blank_fields(self) -> Iterator[str]:
        """A field loses over half of its values. Net, as a discount may move between records.
        One that most records lack may rightly empty, as a sale price does, unless it holds each
        record's own text or image."""
        total = len(self._pairs)
        for key, field in self._fields.items():
            before, now = (sum(key in pair[side] for pair in self._pairs) for side in (0, 1))
            lost = before - now
            is_emptied = _is_share(lost, before, 0.5) and lost > MAX_SHRINKAGE * total
            if is_emptied and (before > total / 2 or self._identifies(key, field)):
                yield _blank(f"{self._name}.{key}", now / total, "records", before / total)

    def _blank_records(self) -> Iterator[str]:
        """New users do not count, as many sign up with nothing but an id."""
        rows, stored = self._plan.rows, list(self._before.values())
        if self._name in self._users:
            stored, is_filled = [old for old, _ in self._pairs], [bool(r) for _, r in self._pairs]
        else:
            is_filled = np.any([column.present for column in rows.columns.values()], axis=0)
        if stored and (total := len(is_filled)):
            before, now = np.mean([not record for record in stored]), 1 - np.mean(is_filled)
            if _is_share(float(now - before) * total, total, 0.2):
                yield f"{now:.0%} of {self._name} hold nothing but an id, up from {before:.0%}"

    def _blank_in_new_rows(self) -> Iterator[str]:
        """Not for tables with ids, where a new product may well lack a rating."""
        added, stored = self._plan.added, self._before.values()
        for key in self._fields:
            before, now = sum(key in row for row in stored), added.columns[key].present.sum()
            if _is_share(before, len(stored), NEARLY_ALL) and _is_share(
                len(added) - now, len(added), 0.5
            ):
                field = f"{self._name}.{key}"
                yield _blank(field, now / len(added), "new rows", before / len(stored))

    def _unknown_ids(self) -> Iterator[str]:
        """Most of the new interactions name ids that have no record, and the older ones did not.
        For users it takes nearly all, as a campaign brings many visitors who have none."""
        added = self._plan.added
        for ref, target in self._table.refs.items():
            if not (self._before and len(added)):
                return
            known = self._dataset[target].keys.hashes
            is_unknown = ~np.isin(added.columns[ref].hashes, known)
            stored = hashes(str(row.get(ref)) for row in self._before.values())
            before = 1 - np.isin(stored, known).mean()
            share = NEARLY_ALL if target in self._users else 0.5
            if _is_share(is_unknown.sum(), len(added), before + share * (1 - before)):
                example = show(added.columns[ref][int(is_unknown.argmax())])
                yield (
                    f"{is_unknown.mean():.0%} of the new rows of {self._name} name an id that "
                    f"{target} lacks, such as {example}, against {before:.0%} of the older rows"
                )

    def _placeholders(self) -> Iterator[str]:
        """Varied values all become one. Of numbers only zero counts: prices may be levelled."""
        for key, field in self._fields.items():
            new = Counter(orjson.dumps(after[key]) for _, after in self._pairs if key in after)
            for value, count in new.most_common(1):
                was_varied = len(old := self._old_values[key]) >= MIN_RECORDS and (
                    max(old.values()) < old.total() / 2
                )
                is_suspect = not field.ordered or orjson.loads(value) == 0
                if was_varied and is_suspect and _is_share(count, new.total(), NEARLY_ALL):
                    yield f"nearly every {self._name}.{key} has become {show(orjson.loads(value))}"

    def _swapped_columns(self) -> Iterator[str]:
        for one, other in combinations(self._fields, 2):
            swapped = sum(
                new.get(one) == old.get(other) != old.get(one) == new.get(other)
                for old, new in self._pairs
            )
            if _is_share(swapped, len(self._pairs), 0.5):
                yield f"{self._name}.{one} and {self._name}.{other} have swapped their values"

    def _shifted_ids(self) -> Iterator[str]:
        """Values have moved to other ids: texts that tell records apart, or else all categories,
        nearly as often as a shuffle would move them. Ranks and stock levels move every day."""
        varied = {
            key: f for key, f in self._fields.items() if _variety(self._old_values[key]) > 0.2
        }
        moved = {key: self._moved_share(key) for key in varied}
        shuffled = {key for key in varied if moved[key] > 0.7 * _variety(self._old_values[key])}
        named = [key for key in varied if moved[key] > 0.25 and self._identifies(key, varied[key])]
        categories = [key for key, field in varied.items() if field.embed and not field.ordered]
        if not named and len(shuffled) > 1 and shuffled.issuperset(categories):
            named = categories
        for key in named[:1]:
            yield (
                f"the ids of {self._name} seem shifted against its other columns: the {key} of "
                f"{moved[key]:.0%} of the records has moved to another id"
            )

    def _identifies(self, key: str, field: Field) -> bool:
        values = self._old_values[key]
        return (field.is_text or field.is_image) and len(values) > values.total() / 2

    def _moved_share(self, key: str) -> float:
        """The share of records whose value is now another record's. Zero if values are new."""
        lost = [
            orjson.dumps(old[key])
            for old, new in self._pairs
            if old.get(key) not in (None, new.get(key))
        ]
        if len(lost) < MIN_RECORDS:
            return 0
        found = set(lost).intersection(map(orjson.dumps, self._plan.rows.columns[key]))
        moved = sum(value in found for value in lost)
        return moved / self._old_values[key].total() if moved >= NEARLY_ALL * len(lost) else 0

    @cached_property
    def _old_values(self) -> dict[str, Counter[bytes]]:
        return {
            key: Counter(orjson.dumps(old[key]) for old, _ in self._pairs if key in old)
            for key in self._fields
        }


def _sample(stored: Iterable[tuple[str, str]]) -> dict[str, Record]:
    chosen = heapq.nsmallest(SAMPLE_SIZE, stored, key=lambda row: zlib.crc32(row[0].encode()))
    return {key: orjson.loads(data) for key, data in chosen}


def _tables_of_users(schema: Schema) -> set[str]:
    """Those whose records choose, and are never chosen."""
    ends = [[t.refs[ref] for ref in t.roles] for t in schema.tables.values() if t.refs]
    return {actor for actor, _ in ends} - {chosen for _, chosen in ends}


def _is_share(count: float, total: int, share: float) -> bool:
    return bool(count >= MIN_RECORDS and count > share * total)


def _variety(counts: Counter[bytes]) -> float:
    """The chance that two values differ."""
    return 1 - sum(count**2 for count in counts.values()) / counts.total() ** 2 if counts else 0


def _blank(field: str, now: float, where: str, before: float) -> str:
    return f"{field} is filled in {now:.0%} of the {where}, down from {before:.0%}"
