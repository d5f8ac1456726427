"""Promises 2 and 8 in plain dictionaries that keep whole values. It shares no product code.

An interaction is `(table, user, item, time)`, where the time is None if it has none.
"""

from itertools import count


class Promises:
    def __init__(self):
        self.clock = count(1)
        self.items = {}
        self.written_at = {}
        """By id and field."""
        self.put_at, self.restored_at, self.deleted = {}, {}, set()
        self.last_items = {}
        """The source at the last import."""
        self.forgotten_at = {}
        """The last DELETE of each id, known or not."""
        self.skipped_at = {}
        """The last of those that found nothing to delete. Exports from before it lose the id."""

        self.imported, self.written = set(), {}
        """The interactions that count: those of the source, and those of a PUT, with its time."""
        self.last_interactions = set()
        self.deleted_pairs, self.deleted_rows, self.erased_rows = set(), set(), set()

    @property
    def interactions(self):
        return self.imported | self.written.keys()

    def put(self, key, record):
        self.items[key] = {}
        self.patch(key, record)
        self.put_at[key] = next(self.clock)
        if key in self.deleted:
            self.deleted.remove(key)
            self.restored_at[key] = self.put_at[key]

    def patch(self, key, changes):
        self.items[key] |= changes
        self.written_at |= {(key, field): next(self.clock) for field in changes}

    def delete(self, key, is_known):
        """Of an item or a user. An unknown id is skipped, but older models forget it too."""
        self.forgotten_at[key] = next(self.clock)
        if not is_known:
            if key not in self.deleted:
                self.skipped_at[key] = self.forgotten_at[key]
            return
        self.items.pop(key, None)
        self.deleted.add(key)
        known = self.last_interactions & self.interactions | self.deleted_rows
        known |= {row for row in self.written if row[:3] in self.deleted_pairs}
        self.erased_rows |= {row for row in known if key in row}
        self._remove({row for row in self.interactions if key in row})
        self.deleted_rows = {row for row in self.deleted_rows if key not in row}
        self.deleted_pairs = {pair for pair in self.deleted_pairs if key not in pair}

    def unknown_to(self, trained_at):
        """The ids of which a model of that time may know nothing."""
        return {key for key, at in self.forgotten_at.items() if at > trained_at}

    def interact(self, row):
        if not self.deleted & set(row):
            self.written[row] = next(self.clock)
            self.deleted_rows.discard(row)

    def delete_pair(self, pair):
        if rows := {row for row in self.interactions if row[:3] == pair}:
            self._remove(rows)
            self.deleted_rows |= rows
            self.deleted_pairs.add(pair)

    def import_items(self, source, exported, source_wins):
        for key in source.keys() - self.deleted:
            record = self.items.setdefault(key, {})
            for field, value in source[key].items():
                is_changed = key not in self.last_items or self.last_items[key][field] != value
                if (is_changed or source_wins) and self.written_at.get((key, field), 0) < exported:
                    record[field] = value
                    self.written_at.pop((key, field), None)
        for key in self.last_items.keys() - source.keys() - self.deleted:
            if self.put_at.get(key, 0) < exported:
                del self.items[key]
                self.written_at = {at: t for at, t in self.written_at.items() if at[0] != key}
        self.last_items = source

    def import_interactions(self, source, likes_exported, erased_before):
        """`source` holds the time of each row's export. All rows' dates precede every write. An
        import forgets the erased rows that have left the source, if they were erased before it."""
        self.erased_rows = (self.erased_rows - erased_before) | {
            row
            for row, exported in source.items()
            if row in self.erased_rows
            or any(key in self.deleted or exported < self.restored_at.get(key, 0) for key in row)
        }
        rows = source.keys() - self.erased_rows
        self.deleted_rows |= {
            row for row in rows - self.written.keys() if row[:3] in self.deleted_pairs
        }
        self.imported = {row for row in rows if row[:3] not in self.deleted_pairs}
        for row, at in list(self.written.items()):
            has_left = row in self.last_interactions and row not in source
            is_exported = row[0] == "views" and any(
                other[:3] == row[:3] and source[other] > at for other in self.imported
            )
            if is_exported or (
                has_left and at < likes_exported and row[:3] not in self.deleted_pairs
            ):
                del self.written[row]
        self.last_interactions = self.imported

    def _remove(self, rows):
        self.imported = self.imported - rows
        self.written = {row: at for row, at in self.written.items() if row not in rows}
